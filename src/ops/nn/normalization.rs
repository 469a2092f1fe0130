//! Batch normalization, local response normalization and softmax.

use super::eager::{output_as, working_input};
use super::window::Layout::{self, ChannelsLast};
use crate::error::{Result, ensure};
use crate::kernels::epilogue::{self, Step};
use crate::kernels::math;
use crate::kernels::memory::with_scratch;
use crate::ops::math::cast_owned;
use crate::ops::{Call, Fact, Kernel, Setup, Site, Table, kernel, same_shape};
use crate::tensor::{DType, Tensor};

/// Elements that one task takes: enough to repay it, and few enough to stay in cache.
const CHUNK: usize = 4096;

macro_rules! batch_norm {
    ($start:literal) => {
        concat!(
            $start,
            ", epsilon: float = 1e-04, exponential_avg_factor: float = 1.0, ",
            r#"data_format: string = "NHWC", is_training: bool = true}"#
        )
    };
}

pub fn register(table: &mut Table) {
    for signature in [
        batch_norm!(
            "FusedBatchNorm(x: T, scale: T, offset: T, mean: T, variance: T) -> (y: T, batch_mean: T, \
             batch_variance: T, reserve_space_1: T, reserve_space_2: T) {T: type"
        ),
        batch_norm!(
            "FusedBatchNormV2(x: T, scale: U, offset: U, mean: U, variance: U) -> (y: T, batch_mean: U, \
             batch_variance: U, reserve_space_1: U, reserve_space_2: U) {T: type, U: type"
        ),
        batch_norm!(
            "FusedBatchNormV3(x: T, scale: U, offset: U, mean: U, variance: U) -> (y: T, batch_mean: U, \
             batch_variance: U, reserve_space_1: U, reserve_space_2: U, reserve_space_3: U) {T: type, U: type"
        ),
    ] {
        table.add(signature).infer(infer_batch_norm).prepare(prepare_batch_norm);
    }
    table
        .add(
            "LRN(input: T) -> (output: T) {depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, \
             beta: float = 0.5, T: type = f32}",
        )
        .costly()
        .infer(same_shape)
        .prepare(prepare_lrn);
    for signature in
        ["Softmax(logits: T) -> (softmax: T) {T: type}", "LogSoftmax(logits: T) -> (logsoftmax: T) {T: type}"]
    {
        table.add(signature).infer(same_shape).prepare(prepare_softmax);
    }
}

/// Copies float32 rows of `width`, and lets `change` work on a few at a time, while they are in cache.
pub(super) fn map_rows(
    call: &mut Call,
    input: Tensor,
    width: usize,
    change: &(dyn Fn(&mut [f32]) + Sync),
) -> Result<Tensor> {
    let (values, mut result) = (input.values::<f32>()?, call.pool.alloc(DType::F32, input.shape())?);
    let chunk_len = CHUNK.next_multiple_of(width.max(1));
    call.threads.for_work(values.len() * 8).for_chunks(result.values_mut()?, chunk_len, |index, chunk| {
        chunk.copy_from_slice(&values[index * chunk_len..][..chunk.len()]);
        change(chunk);
    });
    call.pool.recycle(input);
    Ok(result)
}

fn infer_batch_norm(site: &Site, outputs: &mut [Fact]) -> Option<()> {
    outputs[1..3].iter_mut().for_each(|statistic| statistic.set_shape([site.input(1).dim(0)]));
    same_shape(site, outputs)
}

/// Each channel's mean and biased variance.
fn moments(values: &[f32], channels: usize) -> [Vec<f64>; 2] {
    let count = (values.len() / channels.max(1)) as f64;
    let average = |term: &dyn Fn(usize, f64) -> f64| -> Vec<f64> {
        let mut sums = vec![0.0; channels];
        for pixel in values.chunks_exact(channels.max(1)) {
            sums.iter_mut().zip(pixel).enumerate().for_each(|(channel, (sum, &x))| *sum += term(channel, x.into()));
        }
        sums.into_iter().map(|sum| sum / count).collect()
    };
    let means = average(&|_, x| x);
    let variances = average(&|channel, x| (x - means[channel]).powi(2));
    [means, variances]
}

fn prepare_batch_norm(setup: &Setup) -> Result<Box<dyn Kernel>> {
    let (layout, dtype, is_training) = (Layout::of(setup)?, setup.attr("T")?, setup.attr::<bool>("is_training")?);
    let (epsilon, factor): (f32, f32) = (setup.attr("epsilon")?, setup.attr("exponential_avg_factor")?);
    let (outputs, reads_more) =
        (setup.output_count()?, (1..6).any(|output| output < setup.def.outputs.len() && setup.is_read(output)));
    kernel(move |call| {
        let [_, scale, offset, mean, variance] = call.first()?;
        let input = working_input(call, 0, layout)?;
        ensure!(matches!(input.rank(), 4 | 5), "the input must have rank 4 or 5, but its shape is {:?}", input.shape());
        let (channels, is_empty) = (input.shape()[input.rank() - 1], input.is_empty());
        let uses_statistics = !is_training || factor != 1.0;
        for (index, name) in ["the scale", "the offset", "the mean", "the variance"].into_iter().enumerate() {
            let [len] = call.input(index + 1)?.dims(name)?;
            ensure!(
                len == channels || (index > 1 && !uses_statistics),
                "{name} has {len} elements for {channels} channels"
            );
        }
        let narrow = |values: &[f64]| values.iter().map(|&value| value as f32).collect::<Vec<_>>();
        let batch = if is_training {
            moments(input.values()?, channels).map(|values| narrow(&values))
        } else {
            Default::default()
        };
        let stored: [&[f32]; 2] = [mean.values()?, variance.values()?];
        let [means, variances] = if is_training { [&batch[0][..], &batch[1]] } else { stored };
        let (scales, offsets, count) = (scale.values::<f32>()?, offset.values::<f32>()?, input.len() / channels.max(1));
        let result = with_scratch(2 * channels, |scratch: &mut [f32]| {
            let (shifts, factors) = scratch.split_at_mut(channels);
            for channel in 0..channels {
                shifts[channel] = -means[channel];
                factors[channel] = scales[channel] / (variances[channel] + epsilon).sqrt();
            }
            let steps = [Step::Add(shifts), Step::Scale(factors), Step::Add(offsets)];
            map_rows(call, input, channels, &|rows| epilogue::apply(&steps, rows, channels))
        })?;
        output_as(call, result, dtype, layout)?;
        if !reads_more {
            return (1..outputs).try_for_each(|_| call.output(crate::ops::Value::Dead));
        }
        let unbiased = count as f32 / (count.max(2) - 1) as f32;
        for (new, (old, correction)) in [means, variances].into_iter().zip(stored.into_iter().zip([1.0, unbiased])) {
            let running = |channel: usize| match (is_training, uses_statistics) {
                _ if is_empty => f32::NAN,
                (false, _) => old[channel],
                (true, false) => new[channel] * correction,
                (true, true) => (1.0 - factor) * old[channel] + factor * new[channel] * correction,
            };
            call.output(Tensor::vector(&(0..channels).map(running).collect::<Vec<_>>()))?;
        }
        [Tensor::vector(means), Tensor::vector(variances), Tensor::scalar(0f32)]
            .into_iter()
            .take(outputs - 3)
            .try_for_each(|reserve| call.output(reserve))
    })
}

fn prepare_lrn(setup: &Setup) -> Result<Box<dyn Kernel>> {
    let (radius, dtype): (usize, DType) = (setup.attr("depth_radius")?, setup.attr("T")?);
    let (bias, alpha, beta): (f32, f32, f32) = (setup.attr("bias")?, setup.attr("alpha")?, setup.attr("beta")?);
    kernel(move |call| {
        let input = working_input(call, 0, ChannelsLast)?;
        let [.., channels] = input.dims::<4>("the input")?;
        let normalize = |rows: &mut [f32], factors: &mut [f32]| {
            for (row, sums) in rows.chunks_exact(channels).zip(factors.chunks_exact_mut(channels)) {
                sums.iter_mut().zip(row).for_each(|(sum, x)| *sum = x * x);
                for distance in 1..=radius.min(channels - 1) {
                    sums.iter_mut().zip(&row[distance..]).for_each(|(sum, x)| *sum += x * x);
                    sums[distance..].iter_mut().zip(row).for_each(|(sum, x)| *sum += x * x);
                }
            }
            factors.iter_mut().for_each(|sum| *sum = bias + alpha * *sum);
            if beta == 1.0 {
                factors.iter_mut().for_each(|base| *base = base.recip());
            } else {
                math::log(factors);
                factors.iter_mut().for_each(|logarithm| *logarithm *= -beta);
                math::exp(factors);
            }
            rows.iter_mut().zip(factors).for_each(|(x, factor)| *x *= *factor);
        };
        let result =
            map_rows(call, input, channels, &|rows| with_scratch(rows.len(), |factors| normalize(rows, factors)))?;
        output_as(call, result, dtype, ChannelsLast)
    })
}

fn prepare_softmax(setup: &Setup) -> Result<Box<dyn Kernel>> {
    let (logarithm, dtype) = (setup.def.name == "LogSoftmax", setup.attr::<DType>("T")?);
    let normalize = if logarithm { math::log_softmax } else { math::softmax };
    kernel(move |call| {
        let input = working_input(call, 0, ChannelsLast)?;
        ensure!(input.rank() > 0, "the logits must have a rank of at least 1");
        let width = input.shape()[input.rank() - 1];
        let result = if dtype == DType::F64 {
            let mut result = call.pool.alloc(dtype, input.shape())?;
            result.values_mut()?.copy_from_slice(input.values::<f64>()?);
            result.values_mut()?.chunks_exact_mut(width.max(1)).for_each(|row| softmax_in_double(row, logarithm));
            result
        } else {
            map_rows(call, input, width, &|rows| normalize(rows, width))?
        };
        let result = cast_owned(call, result, dtype)?;
        call.output(result)
    })
}

fn softmax_in_double(row: &mut [f64], logarithm: bool) {
    let largest = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let sum: f64 = row.iter().map(|x| (x - largest).exp()).sum();
    row.iter_mut().for_each(|x| *x = if logarithm { *x - largest - sum.ln() } else { (*x - largest).exp() / sum });
}

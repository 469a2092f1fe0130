//! The ways in which a narrow table stores its rows. `docs/lookup-ops.md` defines them.

use half::bf16;

use super::Precision;
use crate::error::Result;
use crate::kernels::lookup::element::{COMPACT_SCALES, SCALE_BITS};
use crate::ops::Target;
use crate::tensor::{DType, Tensor};

/// A row's scale takes four bytes, so a narrower row is no smaller in int8 than in bfloat16.
const LEAST_INT8_WIDTH: usize = 5;
/// Rows of a multiple of this are compact. They then keep to their cache lines, and few of their codes lose a bit.
const COMPACT_WIDTH: usize = 32;

/// All shards are stored in one way. Stock ops would read compact rows more slowly than the others.
pub fn narrowed(shards: &[&[f32]], width: usize, precision: Precision, target: Target) -> Result<Vec<Tensor>> {
    let has_compact_scale = |row: &[f32]| {
        row.iter().all(|&value| value == 0.0)
            || (COMPACT_SCALES[0]..=COMPACT_SCALES[COMPACT_SCALES.len() - 1]).contains(&least_scale(row))
    };
    let mut rows = shards.iter().flat_map(|values| values.chunks_exact(width));
    let may_be_compact = target == Target::Graphfuse && width.is_multiple_of(COMPACT_WIDTH);
    let store = match precision {
        Precision::Int8 if may_be_compact && rows.all(has_compact_scale) => in_compact_int8,
        Precision::Int8 if width >= LEAST_INT8_WIDTH => in_int8,
        _ => in_bfloat16,
    };
    shards.iter().map(|values| store(values, width)).collect()
}

fn least_scale(row: &[f32]) -> f32 {
    row.iter().fold(0.0, |largest, value| value.abs().max(largest)) / 127.0
}

fn nearest(value: f32) -> i8 {
    (value + 0.5f32.copysign(value)) as i8
}

fn in_compact_int8(values: &[f32], width: usize) -> Result<Tensor> {
    let mut table = Tensor::zeros(DType::U8, &[values.len() / width, width])?;
    for (row, codes) in values.chunks_exact(width).zip(table.bytes_mut()?.chunks_exact_mut(width)) {
        let least = least_scale(row);
        let position = COMPACT_SCALES.partition_point(|&scale| scale < least);
        let scale = COMPACT_SCALES[position];
        codes.iter_mut().zip(row).for_each(|(code, &value)| *code = nearest(value / scale).cast_unsigned());
        for (at, (code, &value)) in codes.iter_mut().zip(row).enumerate().take(SCALE_BITS) {
            let bit = (position >> at & 1) as i8;
            *code = (2 * nearest((value / scale - f32::from(bit)) / 2.0).min(63) + bit).cast_unsigned();
        }
    }
    Ok(table)
}

fn in_bfloat16(values: &[f32], width: usize) -> Result<Tensor> {
    let mut table = Tensor::zeros(DType::BF16, &[values.len() / width, width])?;
    table.values_mut()?.iter_mut().zip(values).for_each(|(narrow, &value)| *narrow = bf16::from_f32(value));
    Ok(table)
}

/// Each row is its codes, and then the bytes of its scale.
fn in_int8(values: &[f32], width: usize) -> Result<Tensor> {
    let stride = width + size_of::<f32>();
    let mut table = Tensor::zeros(DType::I8, &[values.len() / width, stride])?;
    for (row, narrow) in values.chunks_exact(width).zip(table.bytes_mut()?.chunks_exact_mut(stride)) {
        let scale = least_scale(row);
        if scale.is_normal() {
            let (codes, trailer) = narrow.split_at_mut(width);
            codes.iter_mut().zip(row).for_each(|(byte, &value)| *byte = nearest(value / scale).cast_unsigned());
            trailer.copy_from_slice(&scale.to_le_bytes());
        }
    }
    Ok(table)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::lookup::element::Element;

    #[test]
    fn a_compact_row_of_any_size_comes_back_within_a_step_or_else_the_table_is_not_compact() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut row = |largest: f32| {
            let mut row = Vec::from_iter((0..32).map(|_| (2.0 * random.f32() - 1.0) * largest));
            row[random.usize(..10)] = if random.bool() { largest } else { -largest };
            row
        };
        let largest = COMPACT_SCALES.iter().flat_map(|scale| [127.0 * scale, 130.0 * scale]).take(511).chain([0.0]);
        let values: Vec<f32> = largest.flat_map(&mut row).collect();
        let table = narrowed(&[&values], 32, Precision::Int8, Target::Graphfuse).unwrap().remove(0);
        for (row, codes) in values.chunks(32).zip(table.values::<u8>().unwrap().chunks(32)) {
            let step = 1.125 * least_scale(row);
            for (at, (value, code)) in row.iter().zip(codes).enumerate() {
                let error = (code.widen() * u8::scale(codes) - value).abs();
                assert!(error <= step * if at < SCALE_BITS { 1.0 } else { 0.5 }, "{row:?} as {codes:?}");
            }
        }
        let fused = [1e-44, 1e-8, 2e3].map(|largest| (largest, Target::Graphfuse));
        for (largest, target) in fused.into_iter().chain([(1.0, Target::Tensorflow)]) {
            let shards = narrowed(&[&values, &row(largest)], 32, Precision::Int8, target).unwrap();
            assert!(shards.iter().all(|shard| shard.dtype() == DType::I8 && shard.shape()[1] == 36));
        }
    }
}

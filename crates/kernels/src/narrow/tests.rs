use fastrand::Rng;

use super::packed::{Method, Packed};
use super::*;
use crate::activation::Activation;
use crate::conv::Filter;
use crate::epilogue::Step;
use crate::gemm::Matrix;
use crate::pool::PoolKind;
use crate::simd::Isa;
use crate::testing::{assert_same_bits, cases, connections, naive_pool, random_axis, random_pool, random_values};
use crate::threads::Threads;
use crate::window::{Axis, Geometry};

fn code_of(value: f32, levels: Levels) -> u8 {
    (value * levels.step.recip() + levels.zero as f32).round_ties_even() as u8
}

/// Often the extremes, at which a sum in 16 bits would overflow first.
fn random_codes(random: &mut Rng, count: usize) -> Vec<u8> {
    (0..count).map(|_| [255, 255, 0, random.u8(..)][random.usize(..4)]).collect()
}

fn random_levels(random: &mut Rng) -> Levels {
    Levels { step: 0.01 + random.f32(), zero: random.i32(0..256) }
}

fn random_weights(random: &mut Rng, depth: usize, columns: usize, run_len: usize) -> Weights {
    if random.bool() {
        return Weights::new(&random_values(random, depth * columns), columns, Rounding::Light { run_len }, false);
    }
    let codes = (0..depth * columns).map(|_| [127, -128, random.i8(..)][random.usize(..3)]).collect();
    Weights { codes, scales: random_values(random, columns).iter().map(|scale| scale / 128.0).collect() }
}

#[test]
fn dense_layers_give_the_bits_of_their_definition() {
    let (mut random, threads) = (Rng::with_seed(1), [Threads::single(), Threads::eager(3)]);
    for case in 0..cases(40) {
        let [rows, depth, columns] = [80, 70, 140].map(|most| random.usize(1..most));
        let Weights { codes, scales } = random_weights(&mut random, depth, columns, depth);
        let [input, residual, bias] =
            [rows * depth, rows * columns, columns].map(|len| random_values(&mut random, len));
        let gains = if random.bool() { random_values(&mut random, depth) } else { vec![1.0; depth] };
        let fixed = random.bool().then(|| Levels { step: 0.005, ..random_levels(&mut random) });
        let mut want = Vec::new();
        for (row, residual) in input.chunks(depth).zip(residual.chunks(columns)) {
            let row: Vec<f32> = row.iter().zip(&gains).map(|(value, gain)| value * gain).collect();
            let extreme = |pick: fn(f32, f32) -> f32| row.iter().copied().fold(0.0, pick);
            let levels = fixed.unwrap_or(Levels::spanning(extreme(f32::min), extreme(f32::max)));
            want.extend((0..columns).map(|column| {
                let term = |k: usize| {
                    (i32::from(code_of(row[k], levels)) - levels.zero) * i32::from(codes[k * columns + column])
                };
                let product = (0..depth).map(term).sum::<i32>() as f32 * (levels.step * scales[column]);
                (product + bias[column] + residual[column]).clamp(-1.0, 2.0) * bias[column]
            }));
        }
        let steps =
            [Step::Residual(&residual), Step::Activate(Activation::Clip { min: -1.0, max: 2.0 }), Step::Scale(&bias)];
        Isa::for_each(|isa| {
            let (layer, mut got) = (Int8Dense::new(&codes, &scales, &bias, &gains, fixed), vec![f32::NAN; want.len()]);
            layer.multiply(Matrix::new(&input, rows, depth), &steps, &mut got, &threads[case % 2]);
            assert_same_bits(&got, &want, &(case, isa));
        });
    }
}

#[test]
fn a_value_that_is_not_finite_spoils_its_own_row_alone() {
    Isa::for_each(|isa| {
        let layer = Int8Dense::new(&[1; 20], &[1.0], &[0.5], &[1.0; 20], None);
        let mut input = [0.0; 80];
        [input[3], input[39], input[48]] = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
        let mut out = [0.0; 4];
        layer.multiply(Matrix::new(&input, 4, 20), &[], &mut out, &Threads::single());
        assert!(out[..3].iter().all(|value| value.is_nan()) && out[3] == 0.5, "{isa:?}: {out:?}");
    });
}

fn check_convolution(random: &mut Rng, filter: Filter, geometry: Geometry, threads: &Threads) {
    let (Filter { inputs, outputs, groups, .. }, axes) = (filter, geometry.axes);
    let (own, len) = (inputs / groups, geometry.output_pixels() * outputs);
    let run_len = if groups == 1 { Int8Conv::run_len(&filter, axes[2].dilation) } else { 1 };
    let Weights { codes, scales } = random_weights(random, geometry.taps() * own, outputs, run_len);
    let (input, bias) = (random_codes(random, geometry.input_pixels() * inputs), random_values(random, outputs));
    let [levels, residual_levels, output_levels] = [(); 3].map(|()| random_levels(random));
    let residual = random_codes(random, len);

    let mut sums = vec![0; len];
    for (to, tap, from) in connections(&geometry) {
        for (output, k) in (0..outputs).flat_map(|output| (0..own).map(move |k| (output, k))) {
            let code = input[from * inputs + if groups == 1 { k } else { output }];
            sums[to * outputs + output] +=
                (i32::from(code) - levels.zero) * i32::from(codes[(tap * own + k) * outputs + output]);
        }
    }
    let value = |at: usize| {
        let shortcut = (i32::from(residual[at]) - residual_levels.zero) as f32 * residual_levels.step;
        (sums[at] as f32 * (levels.step * scales[at % outputs]) + bias[at % outputs] + shortcut).clamp(-30.0, 99.0)
    };
    let want: Vec<f32> = (0..len).map(value).collect();
    let steps = [Step::Activate(Activation::Clip { min: -30.0, max: 99.0 })];
    Isa::for_each(|isa| {
        let conv = Int8Conv::new(filter, axes[2].dilation, &codes, &scales, &bias);
        let run =
            |residual, out: ValuesMut| conv.run((&input, levels), &geometry, Some(residual), &steps, out, threads);
        let (mut floats, mut encoded, mut decoded) = (vec![f32::NAN; len], vec![0; len], vec![0.0; len]);
        run(Values::Codes(&residual, residual_levels), ValuesMut::Floats(&mut floats));
        assert_same_bits(&floats, &want, &(filter, geometry, isa));
        residual_levels.decode(&residual, &mut decoded);
        run(Values::Floats(&decoded), ValuesMut::Codes(&mut encoded, output_levels));
        assert_eq!(
            encoded,
            Vec::from_iter(want.iter().map(|&value| code_of(value, output_levels))),
            "{filter:?} {geometry:?} {isa:?}"
        );
    });
}

#[test]
fn convolutions_give_the_bits_of_their_definition() {
    let (mut random, threads) = (Rng::with_seed(2), [Threads::single(), Threads::eager(3)]);
    for case in 0..cases(60) {
        let size = [random.usize(1..3), random.usize(1..4), random.usize(1..4)];
        let inputs = [random.usize(1..3), random.usize(1..7), random.usize(1..9)];
        let axes = [0, 1, 2].map(|axis| random_axis(&mut random, inputs[axis], size[axis]));
        let (geometry, inputs) = (Geometry { batch: random.usize(1..3), axes }, random.usize(1..44));
        let (outputs, groups) = if case % 3 == 0 { (inputs, inputs) } else { (random.usize(1..80), 1) };
        let filter = Filter { size, inputs, outputs, groups };
        check_convolution(&mut random, filter, geometry, &threads[case % 2]);
    }
}

#[test]
fn convolutions_that_suit_winograd_give_the_same_bits() {
    let mut random = Rng::with_seed(5);
    for (batch, sizes, pad, outputs, threads) in [(1, [26, 23], 1, 64, 1), (3, [17, 13], 0, 88, 3)] {
        let [height, width] =
            sizes.map(|input| Axis { input, output: input + 2 * pad - 2, size: 3, pad: pad as isize, ..Axis::UNIT });
        let geometry = Geometry { batch, axes: [Axis::UNIT, height, width] };
        let filter = Filter { size: [1, 3, 3], inputs: 64, outputs, groups: 1 };
        #[cfg(target_arch = "x86_64")]
        for unit in Isa::available().map(unit::Unit::of).filter(|unit| !matches!(unit, unit::Unit::Portable(_))) {
            assert!(winograd::pays(unit, &filter, &geometry), "{unit:?}");
        }
        check_convolution(&mut random, filter, geometry, &Threads::eager(threads));
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn sums_too_large_for_winograd_are_found_directly() {
    // The sums of the first are just below 2^25.
    for (inputs, code) in [(128, -114), (128, 127)] {
        let axis = Axis { input: 6, output: 4, size: 3, ..Axis::UNIT };
        let geometry = Geometry { batch: 36, axes: [Axis::UNIT, axis, axis] };
        let filter = Filter { size: [1, 3, 3], inputs, outputs: 64, groups: 1 };
        let conv = Int8Conv::new(filter, 1, &vec![code; 9 * inputs * 64], &[1.0; 64], &[0.0; 64]);
        let (input, mut out) = (vec![255; geometry.input_pixels() * inputs], vec![0.0; geometry.output_pixels() * 64]);
        conv.run(
            (&input, Levels { step: 1.0, zero: 0 }),
            &geometry,
            None,
            &[],
            ValuesMut::Floats(&mut out),
            &Threads::single(),
        );
        assert!(
            out.iter().all(|&sum| sum == (9 * 255 * inputs as i32 * i32::from(code)) as f32),
            "{inputs}: {}",
            out[0]
        );
    }
}

#[test]
fn encoding_rounds_ties_to_even_and_clamps() {
    let values = [0.25, 0.75, -1e30, 1e30, f32::NAN, f32::INFINITY, -1.0];
    Isa::for_each(|_| {
        let mut codes = [9; 7];
        Levels { step: 0.5, zero: 10 }.encode(&values, &mut codes, &Threads::single());
        assert_eq!(codes, [10, 12, 0, 255, 0, 255, 8]);
    });
}

#[test]
fn pooling_codes_is_pooling_their_values() {
    let mut random = Rng::with_seed(3);
    for _ in 0..cases(40) {
        let extent = [3, 4, 8, 8].map(|most| random.usize(1..most));
        let pool = crate::pool::Pool { kind: PoolKind::Max, ..random_pool(&mut random, extent) };
        let channels = random.usize(1..40);
        let input: Vec<u8> = (0..pool.geometry.input_pixels() * channels).map(|_| random.u8(..)).collect();
        let want = naive_pool(&pool, &Vec::from_iter(input.iter().map(|&code| f32::from(code))), channels);
        let mut got = vec![7; want.len()];
        max_pool(&pool.geometry, &input, channels, 0, &mut got, &Threads::eager(2));
        assert_eq!(got, Vec::from_iter(want.iter().map(|&value| value as u8)));
    }
}

#[test]
fn light_weights_take_the_fast_kernel_and_lose_less_than_a_bit() {
    let mut random = Rng::with_seed(4);
    let values: Vec<f32> = (0..21 * 20 * 8).map(|_| (0..12).map(|_| random.f32()).sum::<f32>() - 6.0).collect();
    let error = |rounding, method| {
        let Weights { codes, scales } = Weights::new(&values, 8, rounding, false);
        assert_eq!(Packed::product(&codes, &scales, 21).method, method);
        values
            .iter()
            .enumerate()
            .map(|(at, value)| (value - f32::from(codes[at]) * scales[at % 8]).powi(2))
            .sum::<f32>()
            .sqrt()
    };
    assert!(error(Rounding::Light { run_len: 21 }, Method::Light) < 2.0 * error(Rounding::Full, Method::Full));
}

#[test]
fn weights_on_a_grid_keep_it() {
    let codes: [i8; 6] = [100, 99, -3, 0, 98, 17];
    let weights = Weights::new(&codes.map(|code| f32::from(code) * 0.013), 1, Rounding::Light { run_len: 6 }, true);
    assert_eq!(weights.codes, codes);
    assert!((weights.scales[0] - 0.013).abs() < 1e-8);
    assert_eq!(Weights::new(&[0.0; 6], 2, Rounding::Light { run_len: 3 }, true).codes, [0; 6]);
}

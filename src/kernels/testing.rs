//! What the tests of the kernels share.

use std::fmt::Debug;

use fastrand::Rng;

use super::simd::Isa;

pub fn random_values(random: &mut Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| random.f32() * 2.0 - 1.0).collect()
}

/// The tolerance is both relative and absolute. Infinities and NaN must match exactly.
#[track_caller]
pub fn assert_close(got: &[f32], want: &[f32], tolerance: f32, case: &dyn Debug) {
    assert_eq!(got.len(), want.len(), "{case:?}");
    for (index, (&got, &want)) in got.iter().zip(want).enumerate() {
        let close = want.is_finite() && (got - want).abs() <= tolerance * (1.0 + want.abs());
        assert!(close || got == want || got.is_nan() && want.is_nan(), "{got} for {want} at {index} of {case:?}");
    }
}

/// Holds a function to `epsilons` of relative error plus `absolute`, over all magnitudes and on each instruction set.
pub fn assert_function_close(
    name: &str,
    function: &dyn Fn(&mut [f32]),
    exact: &dyn Fn(f64) -> f64,
    epsilons: f64,
    absolute: f64,
) {
    let density = if cfg!(debug_assertions) { 1 } else { 300 };
    let every_magnitude = (f32::MIN_POSITIVE.to_bits()..f32::MAX.to_bits()).step_by(3_000_017 / density);
    let usual = (0..1000 * density).map(|i| (i as f32 / (100 * density) as f32).powi(2));
    let special = [88.72, 88.73, f32::MAX, f32::INFINITY, f32::NAN];
    let inputs: Vec<f32> =
        every_magnitude.map(f32::from_bits).chain(usual).chain(special).flat_map(|x| [x, -x]).collect();
    Isa::for_each(|isa| {
        let mut results = inputs.clone();
        function(&mut results);
        for (&x, &got) in inputs.iter().zip(&results) {
            let want = exact(x.into());
            let bound = epsilons * f64::from(f32::EPSILON) * want.abs() + absolute + f64::from(f32::MIN_POSITIVE);
            let close = want.is_finite() && (f64::from(got) - want).abs() <= bound;
            assert!(
                close || got == want as f32 || got.is_nan() && want.is_nan(),
                "{name}({x}) is {got}, not {want}, on {isa:?}"
            );
        }
    });
}

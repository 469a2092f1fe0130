//! The 256 values that an activation's codes stand for, and the way there and back.

use super::unit::{Integers, Unit, load_codes, load_floats, store_codes, store_floats, with_integers};
use crate::simd::{Isa, Simd};
use crate::threads::Threads;

/// How many values a task converts.
const CHUNK: usize = 16 << 10;

/// A code stands for `(code - zero) * step`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Levels {
    pub step: f32,
    /// From 0 to 255.
    pub zero: i32,
}

impl Levels {
    /// Keeps a step and its reciprocal normal numbers.
    pub const LEAST_STEP: f32 = 1e-30;

    /// Those that span a range, once it is stretched to hold zero.
    #[inline(always)]
    pub fn spanning(min: f32, max: f32) -> Self {
        let (min, max) = (min.min(0.0), max.max(0.0));
        let step = (max * (1.0 / 255.0) - min * (1.0 / 255.0)).max(Self::LEAST_STEP);
        Self { step, zero: (-min * step.recip()).round_ties_even() as i32 }
    }

    /// The code of a value, before it is clamped and rounded.
    #[inline(always)]
    pub(super) fn position(self, value: f32) -> f32 {
        value * self.step.recip() + self.zero as f32
    }

    /// Gives each value its nearest code, and NaN the code 0.
    pub fn encode(self, values: &[f32], codes: &mut [u8], threads: &Threads) {
        assert_eq!(values.len(), codes.len());
        let unit = Unit::of(Isa::current());
        threads.for_work(8 * values.len()).for_chunks(codes, CHUNK, |chunk, codes| {
            with_integers!(unit, |s| self.encode_with(s, &values[chunk * CHUNK..][..codes.len()], None, codes));
        });
    }

    pub fn decode(self, codes: &[u8], values: &mut [f32]) {
        assert_eq!(values.len(), codes.len());
        with_integers!(Unit::of(Isa::current()), |s| {
            for (codes, values) in codes.chunks(width(s)).zip(values.chunks_mut(width(s))) {
                store_floats(s, values, self.decoded(s, codes));
            }
        });
    }

    #[inline(always)]
    pub(super) fn decoded<S: Integers>(self, s: S, codes: &[u8]) -> [S::Vector; 2] {
        let [first, second] = load_codes(s, codes);
        let (zero, step) = (s.splat(self.zero as f32), s.splat(self.step));
        [s.mul(s.sub(first, zero), step), s.mul(s.sub(second, zero), step)]
    }

    /// Each value is first multiplied by its gain. `codes` may be longer than the values.
    #[inline(always)]
    pub(super) fn encode_with<S: Integers>(self, s: S, values: &[f32], gains: Option<&[f32]>, codes: &mut [u8]) {
        let encoder = Encoder::new(s, self, f32::NEG_INFINITY, f32::INFINITY);
        for_pairs(
            s,
            values,
            gains,
            #[inline(always)]
            |at, pair| encoder.store(s, &mut codes[at..], pair),
        );
    }

    /// Like [`Self::encode_with`], for levels that were fitted to these values, none of which then needs clamping.
    #[inline(always)]
    pub(super) fn encode_fitted<S: Integers>(self, s: S, values: &[f32], gains: Option<&[f32]>, codes: &mut [u8]) {
        let encoder = Encoder::new(s, self, f32::NEG_INFINITY, f32::INFINITY);
        for_pairs(
            s,
            values,
            gains,
            #[inline(always)]
            |at, [first, second]| {
                store_codes(s, &mut codes[at..], [encoder.unclamped(s, first), encoder.unclamped(s, second)])
            },
        );
    }

    /// Those that span the values times their gains. The step is NaN if a value is not finite.
    #[inline(always)]
    pub(super) fn fitted<S: Simd>(s: S, values: &[f32], gains: Option<&[f32]>) -> Self {
        let [mut min, mut max, mut poison] = [s.zero(); 3];
        for_pairs(
            s,
            values,
            gains,
            #[inline(always)]
            |_, [first, second]| {
                min = s.min(s.min(first, second), min);
                max = s.max(s.max(first, second), max);
                // Zero times a number that is not finite is NaN, which then stays in the sum.
                poison = s.mul_add(s.add(first, second), s.zero(), poison);
            },
        );
        if s.sum(poison) != 0.0 {
            return Self { step: f32::NAN, zero: 0 };
        }
        Self::spanning(-s.largest(s.sub(s.zero(), min)), s.largest(max))
    }
}

#[inline(always)]
fn width<S: Simd>(_: S) -> usize {
    2 * S::LANES
}

/// Visits the values times their gains, two vectors at a time, with the position of the first.
#[inline(always)]
fn for_pairs<S: Simd>(s: S, values: &[f32], gains: Option<&[f32]>, mut visit: impl FnMut(usize, [S::Vector; 2])) {
    let whole = values.len() / width(s) * width(s);
    let chunks = values.chunks_exact(width(s)).enumerate();
    match gains {
        Some(gains) => {
            for ((index, values), gains) in chunks.zip(gains.chunks_exact(width(s))) {
                visit(index * width(s), product(s, values, gains));
            }
        }
        None => {
            for (index, values) in chunks {
                visit(index * width(s), load_floats(s, values));
            }
        }
    }
    match (&values[whole..], gains) {
        ([], _) => {}
        (rest, Some(gains)) => visit(whole, product(s, rest, &gains[whole..])),
        (rest, None) => visit(whole, load_floats(s, rest)),
    }
}

#[inline(always)]
fn product<S: Simd>(s: S, values: &[f32], gains: &[f32]) -> [S::Vector; 2] {
    let [values, gains] = [load_floats(s, values), load_floats(s, gains)];
    [s.mul(values[0], gains[0]), s.mul(values[1], gains[1])]
}

/// Clips values and turns them into codes, in registers.
#[derive(Clone, Copy)]
pub(super) struct Encoder<S: Simd> {
    per_unit: S::Vector,
    zero: S::Vector,
    lowest: S::Vector,
    highest: S::Vector,
}

impl<S: Integers> Encoder<S> {
    /// A larger value never has a smaller code, so the bounds can be applied to the codes.
    #[inline(always)]
    pub fn new(s: S, levels: Levels, min: f32, max: f32) -> Self {
        Self {
            per_unit: s.splat(levels.step.recip()),
            zero: s.splat(levels.zero as f32),
            lowest: s.splat(levels.position(min).clamp(0.0, 255.0)),
            highest: s.splat(levels.position(max).clamp(0.0, 255.0)),
        }
    }

    #[inline(always)]
    fn unclamped(&self, s: S, value: S::Vector) -> S::Vector {
        s.add(s.mul(value, self.per_unit), self.zero)
    }

    #[inline(always)]
    fn position(&self, s: S, value: S::Vector) -> S::Vector {
        s.min(s.max(self.unclamped(s, value), self.lowest), self.highest)
    }

    #[inline(always)]
    pub fn store(&self, s: S, to: &mut [u8], [first, second]: [S::Vector; 2]) {
        store_codes(s, to, [self.position(s, first), self.position(s, second)]);
    }
}

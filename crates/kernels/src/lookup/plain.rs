//! The common case of [`combine`](super::combine): ids without weights, into a whole table of a common width.
//!
//! The time goes into waiting for rows, and the fewer instructions lie between two fetches, the more of those overlap.
//! So this loop knows its width, and leaves anything unusual to the general one, whose results it shares bit for bit.

use super::block::Strip;
use super::combine::{AHEAD, Bags, Reduction};
use super::element::Element;
use crate::memory::CACHE_LINE;
use crate::simd::{Isa, Simd, prefetch, repeat, with_simd};

/// Gives the number of bags that it has put in the strip, which must not add. It stops at one that has an id without a
/// row, or needs the filler.
pub(super) fn combine<E: Element>(isa: Isa, values: &[E], bags: &Bags, how: &Reduction, strip: &mut Strip) -> usize {
    #[inline(always)]
    fn by_width<S: Simd, E: Element>(s: S, values: &[E], bags: &Bags, how: &Reduction, strip: &mut Strip) -> usize {
        match (strip.width() / S::LANES, strip.width() % S::LANES) {
            (1, 0) => sum_bags::<S, E, 1>(s, values, bags, how, strip),
            (2, 0) => sum_bags::<S, E, 2>(s, values, bags, how, strip),
            (4, 0) => sum_bags::<S, E, 4>(s, values, bags, how, strip),
            (8, 0) => sum_bags::<S, E, 8>(s, values, bags, how, strip),
            _ => 0,
        }
    }
    with_simd!(isa, |s| by_width(s, values, bags, how, strip))
}

#[inline(always)]
fn sum_bags<S: Simd, E: Element, const N: usize>(
    s: S,
    values: &[E],
    &bags: &Bags,
    &how: &Reduction,
    strip: &mut Strip,
) -> usize {
    let (width, stride) = (N * S::LANES, N * S::LANES + E::TRAILER);
    let count = (values.len() / stride) as u64;
    for (index, bag) in bags.offsets.windows(2).enumerate() {
        let ids = &bags.ids[bag[0]..bag[1]];
        if bags.repeats(index) {
            strip.repeat_row(index, 0..width);
            continue;
        }
        let later_ids = &bags.ids[bag[0] + AHEAD.min(bags.ids.len() - bag[1])..];
        let mut sums = [s.zero(); N];
        for (&id, &later) in ids.iter().zip(later_ids) {
            let (later, bytes) =
                (values.as_ptr().wrapping_add((later as usize).wrapping_mul(stride)), stride * size_of::<E>());
            prefetch(later);
            if !CACHE_LINE.is_multiple_of(bytes) {
                prefetch(later.wrapping_byte_add(bytes.min(2 * CACHE_LINE) - 1));
            }
            if id as u64 >= count {
                return index;
            }
            // SAFETY: the values hold `count` rows.
            let row = unsafe { values.get_unchecked(id as usize * stride..).get_unchecked(..stride) };
            let scale = E::splat_scale(s, row);
            repeat!(v < N => sums[v] = s.mul_add(E::load(s, &row[v * S::LANES..]), scale, sums[v]));
        }
        if ids.is_empty() && how.filler.is_some_and(|filler| !how.zero_filled || filler as u64 >= count) {
            return index;
        }
        match how.divisor(ids.len() as f32, ids.len() as f32) {
            Some(1.0) | None => {}
            Some(divisor) => repeat!(v < N => sums[v] = s.div(sums[v], s.splat(divisor))),
        }
        let to = strip.part(index, 0, width);
        repeat!(v < N => s.store(&mut to[v * S::LANES..], sums[v]));
    }
    bags.offsets.len().saturating_sub(1)
}

//! Pairwise interactions between the field vectors of one example.

use crate::simd::{MAX_LANES, Simd, repeat};

/// For each of `width` positions, the square of the fields' sum less the sum of their squares, times `scale`.
/// `out` takes them all, or their total if it has one element.
#[inline(always)]
pub fn factorization<S: Simd>(s: S, fields: &[f32], width: usize, scale: f32, out: &mut [f32]) {
    let mut total = s.zero();
    for start in (0..width).step_by(S::LANES) {
        let (mut sum, mut squares) = (s.zero(), s.zero());
        for field in fields.chunks_exact(width) {
            let x = s.load(&field[start..]);
            // Not fused, so that one field alone cancels exactly.
            (sum, squares) = (s.add(sum, x), s.add(squares, s.mul(x, x)));
        }
        let pairs = s.mul(s.sub(s.mul(sum, sum), squares), s.splat(scale));
        if out.len() == width {
            s.store(&mut out[start..], pairs);
        }
        total = s.add(total, pairs);
    }
    if out.len() != width {
        out.fill(s.sum(total));
    }
}

/// The fields whose dot products are taken, in order.
#[derive(Clone, Debug)]
pub struct Pairs {
    fields: usize,
    /// Filled up to whole vectors. A pair is the halves of one number, since the kernel is bound by its reads.
    list: Vec<u64>,
}

impl Pairs {
    pub fn new(fields: usize, pairs: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let checked = pairs.into_iter().inspect(|&(a, b)| assert!(a.max(b) < fields.min(u32::MAX as usize)));
        let mut list: Vec<u64> = checked.map(|(a, b)| (a as u64) << 32 | b as u64).collect();
        list.resize(list.len().next_multiple_of(MAX_LANES), 0);
        Self { fields, list }
    }
}

/// Fills `out` with the products of `pairs`, among `fields` of `width` elements each.
#[inline(always)]
pub fn dot_products<S: Simd>(s: S, fields: &[f32], width: usize, pairs: &Pairs, out: &mut [f32]) {
    match width {
        16 => products_of_width(s, fields, 16, pairs, out),
        32 => products_of_width(s, fields, 32, pairs, out),
        _ => products_of_width(s, fields, width, pairs, out),
    }
}

/// Takes a vector's worth of pairs at a time, so that one pass adds up the lanes of them all.
#[inline(always)]
fn products_of_width<S: Simd>(s: S, fields: &[f32], width: usize, pairs: &Pairs, out: &mut [f32]) {
    assert_eq!(fields.len(), pairs.fields * width);
    for (out, pairs) in out.chunks_mut(S::LANES).zip(pairs.list.chunks_exact(S::LANES)) {
        let mut products = [s.zero(); MAX_LANES];
        // Two vectors at a time, since finding a field takes as long as reading one.
        for first in (0..width).step_by(2 * S::LANES) {
            // SAFETY: every pair is of fields that exist, and no more than the rest of a field is read.
            repeat!(lane < S::LANES => unsafe {
                let [a, b] = [(pairs[lane] >> 32) as usize, pairs[lane] as u32 as usize];
                repeat!(vector < 2 => {
                    let at = first + vector * S::LANES;
                    if at < width {
                        let a = s.read_up_to(fields.as_ptr().add(a * width + at), width - at);
                        let b = s.read_up_to(fields.as_ptr().add(b * width + at), width - at);
                        products[lane] = s.mul_add(a, b, products[lane]);
                    }
                });
            });
        }
        s.store(out, s.sums(&products));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::{Isa, with_simd};

    #[test]
    fn both_agree_with_sums_over_pairs() {
        let pairs: Vec<(usize, usize)> = (0..19).flat_map(|a| (0..a).map(move |b| (a, b))).collect();
        Isa::for_each(|isa| {
            for width in [1, 3, 8, 16, 21, 32, 64] {
                let fields: Vec<f32> = (0..19 * width).map(|i| (i * 7 % 11) as f32 - 5.0).collect();
                let product = |(a, b): (usize, usize), c: usize| fields[a * width + c] * fields[b * width + c];
                let dots: Vec<f32> = pairs.iter().map(|&pair| (0..width).map(|c| product(pair, c)).sum()).collect();
                let each: Vec<f32> = (0..width).map(|c| pairs.iter().map(|&pair| product(pair, c)).sum()).collect();

                let (mut out, mut vector, mut total) = (vec![0.0; pairs.len()], vec![0.0; width], [0.0]);
                with_simd!(isa, |s| {
                    dot_products(s, &fields, width, &Pairs::new(19, pairs.clone()), &mut out);
                    factorization(s, &fields, width, 0.5, &mut vector);
                    factorization(s, &fields, width, 0.5, &mut total);
                });
                assert_eq!(out, dots);
                assert_eq!((vector, total), (each, [dots.iter().sum()]));
            }
        });
    }
}

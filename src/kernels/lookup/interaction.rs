//! Pairwise interactions between the field vectors of one example.

use super::block::put_run;
use crate::kernels::simd::{MAX_LANES, Simd};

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

/// `prefix`, and then the dot product of each pair of fields, given by their numbers.
#[inline(always)]
pub fn dot_products<S: Simd>(
    s: S,
    prefix: &[f32],
    fields: &[f32],
    width: usize,
    pairs: &[[usize; 2]],
    out: &mut [f32],
) {
    let (front, out) = out.split_at_mut(prefix.len());
    put_run(s, front, prefix, false);
    for (pairs, out) in pairs.chunks(S::LANES).zip(out.chunks_mut(S::LANES)) {
        let mut products = [s.zero(); MAX_LANES];
        for (product, &[a, b]) in products.iter_mut().zip(pairs) {
            let (a, b) = (&fields[a * width..][..width], &fields[b * width..][..width]);
            for start in (0..width).step_by(S::LANES) {
                *product = s.mul_add(s.load(&a[start..]), s.load(&b[start..]), *product);
            }
        }
        s.store(out, s.sums(&products));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::simd::{Isa, with_simd};

    #[test]
    fn both_agree_with_sums_over_pairs() {
        let pairs: Vec<(usize, usize)> = (0..7).flat_map(|a| (0..a).map(move |b| (a, b))).collect();
        Isa::for_each(|isa| {
            for width in [1, 3, 8, 16, 21, 32, 64] {
                let fields: Vec<f32> = (0..7 * width).map(|i| (i * 7 % 11) as f32 - 5.0).collect();
                let product = |(a, b): (usize, usize), c: usize| fields[a * width + c] * fields[b * width + c];
                let dots: Vec<f32> = pairs.iter().map(|&pair| (0..width).map(|c| product(pair, c)).sum()).collect();
                let each: Vec<f32> = (0..width).map(|c| pairs.iter().map(|&pair| product(pair, c)).sum()).collect();

                let numbers: Vec<_> = pairs.iter().map(|&(a, b)| [a, b]).collect();
                let (mut out, mut vector, mut total) = (vec![0.0; 2 + pairs.len()], vec![0.0; width], [0.0]);
                with_simd!(isa, |s| {
                    dot_products(s, &[8.0, 9.0], &fields, width, &numbers, &mut out);
                    factorization(s, &fields, width, 0.5, &mut vector);
                    factorization(s, &fields, width, 0.5, &mut total);
                });
                assert_eq!((&out[..2], &out[2..]), (&[8.0, 9.0][..], &dots[..]));
                assert_eq!((vector, total), (each, [dots.iter().sum()]));
            }
        });
    }
}

//! The types in which a table may store its rows. Every lookup computes in float32.

use bytemuck::Pod;
use half::{bf16, f16};

use crate::simd::{MAX_LANES, Simd, lowest_bits, repeat};

pub trait Element: Pod + Send + Sync {
    /// How many elements follow each row, and hold the number that it is multiplied by.
    const TRAILER: usize = 0;

    fn widen(self) -> f32;

    /// What a row, given with its trailer, is multiplied by.
    #[inline(always)]
    fn scale(_row: &[Self]) -> f32 {
        1.0
    }

    #[inline(always)]
    fn splat_scale<S: Simd>(s: S, row: &[Self]) -> S::Vector {
        s.splat(Self::scale(row))
    }

    /// The start of `from`, with zeros in the lanes past its end.
    #[inline(always)]
    fn load<S: Simd>(s: S, from: &[Self]) -> S::Vector {
        lane_by_lane(s, from)
    }
}

#[inline(always)]
fn lane_by_lane<S: Simd, E: Element>(s: S, from: &[E]) -> S::Vector {
    let mut lanes = [0.0; MAX_LANES];
    match from.get(..S::LANES) {
        // With a fixed length, the compiler makes one conversion of the loop.
        Some(full) => repeat!(lane < S::LANES => lanes[lane] = full[lane].widen()),
        None => lanes.iter_mut().zip(from).for_each(|(lane, value)| *lane = value.widen()),
    }
    s.load(&lanes)
}

impl Element for f32 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }

    #[inline(always)]
    fn load<S: Simd>(s: S, from: &[f32]) -> S::Vector {
        s.load(from)
    }
}

impl Element for f16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self.to_f32()
    }

    #[inline(always)]
    fn load<S: Simd>(s: S, from: &[f16]) -> S::Vector {
        if from.len() < S::LANES {
            return lane_by_lane(s, from);
        }
        // SAFETY: the slice holds a whole vector.
        unsafe { s.read_halves(from.as_ptr()) }
    }
}

impl Element for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }
}

/// The scale lies beside the codes, so that one fetch brings both.
impl Element for i8 {
    const TRAILER: usize = size_of::<f32>();

    #[inline(always)]
    fn widen(self) -> f32 {
        self.into()
    }

    #[inline(always)]
    fn load<S: Simd>(s: S, from: &[i8]) -> S::Vector {
        if from.len() < S::LANES {
            return lane_by_lane(s, from);
        }
        // SAFETY: the slice holds a whole vector.
        unsafe { s.read_bytes(from.as_ptr()) }
    }

    #[inline(always)]
    fn scale(row: &[i8]) -> f32 {
        row.last_chunk::<{ Self::TRAILER }>().map_or(0.0, |&bytes| bytemuck::cast(bytes))
    }
}

/// How many of a compact row's codes name its scale, each with its lowest bit.
pub const SCALE_BITS: usize = 8;

/// The scales of compact rows, eight to each power of two from 2⁻²⁸ on.
pub static COMPACT_SCALES: [f32; 1 << SCALE_BITS] = {
    let mut scales = [0.0; 1 << SCALE_BITS];
    repeat!(at < scales.len() => scales[at] = f32::from_bits(((127 - 28) << 23) + ((at as u32) << 20)));
    scales
};

/// A compact row: signed codes, whose scale takes no bytes of its own. Four more would make a row of 32 or 64 codes
/// reach into a second cache line, and a lookup's time is that of the lines that it fetches.
impl Element for u8 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self.cast_signed().into()
    }

    #[inline(always)]
    fn load<S: Simd>(s: S, from: &[u8]) -> S::Vector {
        i8::load(s, bytemuck::cast_slice(from))
    }

    #[inline(always)]
    fn scale(row: &[u8]) -> f32 {
        COMPACT_SCALES[usize::from(lowest_bits(first_codes(row)))]
    }

    #[inline(always)]
    fn splat_scale<S: Simd>(s: S, row: &[u8]) -> S::Vector {
        s.splat(COMPACT_SCALES[usize::from(s.lowest_bits(first_codes(row)))])
    }
}

#[inline(always)]
fn first_codes(row: &[u8]) -> u64 {
    row.first_chunk().map_or(0, |&codes| u64::from_le_bytes(codes))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::{Isa, with_simd};

    #[test]
    fn every_compact_scale_is_found_on_every_instruction_set() {
        let mut random = fastrand::Rng::with_seed(1);
        for position in 0..=255u8 {
            let row: [u8; SCALE_BITS] = std::array::from_fn(|at| random.u8(..) & !1 | position >> at & 1);
            let want = (1.0 + f32::from(position % 8) / 8.0) * f32::from(position / 8).exp2() / (1 << 28) as f32;
            assert_eq!(u8::scale(&row), want);
            Isa::for_each(|isa| assert_eq!(with_simd!(isa, |s| s.lanes(u8::splat_scale(s, &row))[0]), want));
        }
    }
}

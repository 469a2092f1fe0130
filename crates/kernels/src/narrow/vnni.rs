//! AVX-512 with VNNI, which adds four products of bytes to each 32-bit lane.

use std::arch::asm;
use std::arch::x86_64::*;

use super::unit::Integers;
use super::winograd::Words;
use crate::simd::{Avx512, register_ops, repeat};

pub(super) fn is_present() -> bool {
    is_x86_feature_detected!("avx512vnni")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512vl")
}

/// Where [`Integers::add_tap`] leaves a column among the 32 lanes of a panel. Both halves of a vector see all the codes,
/// four to a lane, and each of the four halves takes one of them.
const fn tap_lane(column: usize) -> usize {
    column % 4 * 8 + column / 4
}

#[inline(always)]
fn first_bytes(count: usize) -> __mmask32 {
    ((1u64 << count.min(32)) - 1) as __mmask32
}

/// Given the intrinsic, the compiler splits some of these into a product and a sum, which take twice as long.
#[target_feature(enable = "avx512f,avx512vnni")]
#[inline]
fn add_word_pairs(a: __m512i, b: __m512i, mut sums: __m512i) -> __m512i {
    // SAFETY: the instruction belongs to this function's features, and touches no memory.
    unsafe {
        asm!("vpdpwssd {}, {}, {}", inout(zmm_reg) sums, in(zmm_reg) a, in(zmm_reg) b, options(pure, nomem, nostack, preserves_flags));
    }
    sums
}

impl Avx512 {
    register_ops! {
        fn narrowed(values: [__m512; 2]) -> __m256i = {
            // Packing works within each 128 bits, so the fours of codes come out shuffled.
            let words = _mm512_packs_epi32(_mm512_cvtps_epi32(values[0]), _mm512_cvtps_epi32(values[1]));
            let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 0, 0, 0, 0, 0, 0, 0, 0);
            _mm512_castsi512_si256(_mm512_permutexvar_epi32(order, _mm512_packus_epi16(words, words)))
        };
    }
}

// A unit holds an `Avx512` only where `is_present`, and nothing else reaches these private traits.
impl Integers for Avx512 {
    type Ints = __m512i;
    const TILE_ROWS: usize = 8;
    const TILE_PANELS: usize = 2;

    #[inline(always)]
    fn enter_integers<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni,avx2,fma")]
        #[inline(never)]
        fn vnni<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` comes from a unit, which has checked these features.
        unsafe { vnni(body) }
    }

    register_ops! {
        fn splat_int(value: i32) -> __m512i = _mm512_set1_epi32(value);
        fn to_floats(a: __m512i) -> __m512 = _mm512_cvtepi32_ps(a);
        fn add_ints(a: __m512i, b: __m512i) -> __m512i = _mm512_add_epi32(a, b);
        fn mul_add_ints(a: __m512i, b: __m512i, c: __m512i) -> __m512i = _mm512_add_epi32(_mm512_mullo_epi32(a, b), c);
    }

    #[inline(always)]
    unsafe fn read_ints(self, from: *const i32) -> __m512i {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm512_loadu_si512(from.cast()) }
    }

    #[inline(always)]
    unsafe fn read_codes(self, from: *const u8) -> __m512i {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast())) }
    }

    #[inline(always)]
    unsafe fn write_codes(self, to: *mut u8, values: [__m512; 2]) {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm256_storeu_si256(to.cast(), self.narrowed(values)) }
    }

    #[inline(always)]
    fn load_few_codes(self, from: &[u8]) -> [__m512i; 2] {
        // SAFETY: the mask keeps the load within the slice.
        unsafe {
            let codes = _mm256_maskz_loadu_epi8(first_bytes(from.len()), from.as_ptr().cast());
            let halves = [_mm256_castsi256_si128(codes), _mm256_extracti128_si256::<1>(codes)];
            [_mm512_cvtepu8_epi32(halves[0]), _mm512_cvtepu8_epi32(halves[1])]
        }
    }

    #[inline(always)]
    fn store_few_codes(self, to: &mut [u8], values: [__m512; 2]) {
        // SAFETY: the mask keeps the store within the slice.
        unsafe { _mm256_mask_storeu_epi8(to.as_mut_ptr().cast(), first_bytes(to.len()), self.narrowed(values)) }
    }

    fn tap_weight(self, code: i8, column: usize) -> (usize, i32) {
        (tap_lane(column), i32::from(code.cast_unsigned()) << (column % 4 * 8))
    }

    #[inline(always)]
    unsafe fn add_tap(self, sums: [__m512i; 2], codes: *const u8, weights: [__m512i; 2]) -> [__m512i; 2] {
        // SAFETY: the caller vouches for the codes.
        unsafe {
            let twice = _mm512_broadcast_i64x4(_mm256_loadu_si256(codes.cast()));
            [_mm512_dpbusd_epi32(sums[0], twice, weights[0]), _mm512_dpbusd_epi32(sums[1], twice, weights[1])]
        }
    }

    #[inline(always)]
    fn taps_in_order(self, [first, second]: [__m512i; 2]) -> [__m512i; 2] {
        const LANES: [i32; 32] = {
            let mut lanes = [0; 32];
            repeat!(column < 32 => lanes[column] = tap_lane(column) as i32);
            lanes
        };
        let [low, high]: [__m512i; 2] = bytemuck::cast(LANES);
        // SAFETY: `self` proves that the CPU has the instruction, and it touches no memory.
        unsafe { [_mm512_permutex2var_epi32(first, low, second), _mm512_permutex2var_epi32(first, high, second)] }
    }

    #[inline(always)]
    unsafe fn add_dots<const LIGHT: bool>(
        self,
        mut sums: [__m512i; 2],
        codes: *const u8,
        weights: [__m512i; 4],
    ) -> [__m512i; 2] {
        // SAFETY: the caller vouches for the codes.
        repeat!(four < 2 => unsafe {
            let codes = _mm512_set1_epi32(codes.cast::<i32>().add(four).read_unaligned());
            repeat!(v < 2 => sums[v] = _mm512_dpbusd_epi32(sums[v], codes, weights[2 * four + v]));
        });
        sums
    }
}

impl Words for Avx512 {
    const LEAST_TILES: usize = 36;

    register_ops! {
        fn add_words(a: __m512i, b: __m512i) -> __m512i = _mm512_add_epi16(a, b);
        fn sub_words(a: __m512i, b: __m512i) -> __m512i = _mm512_sub_epi16(a, b);
        fn fourfold_words(a: __m512i) -> __m512i = _mm512_slli_epi16::<2>(a);
        fn sub_ints(a: __m512i, b: __m512i) -> __m512i = _mm512_sub_epi32(a, b);
        fn fourfold_ints(a: __m512i) -> __m512i = _mm512_slli_epi32::<2>(a);
        fn sixty_fourth(a: __m512i) -> __m512i = _mm512_srai_epi32::<6>(a);
        fn add_word_pairs(a: __m512i, b: __m512i, sums: __m512i) -> __m512i = add_word_pairs(a, b, sums);
    }

    #[inline(always)]
    unsafe fn read_words(self, codes: *const u8) -> __m512i {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm512_cvtepu8_epi16(_mm256_loadu_si256(codes.cast())) }
    }
}

//! AVX2 with FMA, and AVX-512F.

use std::arch::x86_64::*;

use super::{MAX_LANES, Simd, register_ops, repeat};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Avx2(());

impl Avx2 {
    pub(super) fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c"))
            .then_some(Self(()))
    }

    register_ops! {
        fn first_lanes(count: usize) -> __m256i =
            _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    }
}

impl Simd for Avx2 {
    const LANES: usize = 8;
    const REGISTERS: usize = 16;
    type Vector = __m256;
    type Mask = __m256;

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        #[inline(never)]
        fn avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` proves that the CPU has these features.
        unsafe { avx2(body) }
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> __m256 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm256_loadu_ps(from) }
    }

    #[inline(always)]
    unsafe fn read_bytes(self, from: *const i8) -> __m256 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn read_halves(self, from: *const half::f16) -> __m256 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32, value: __m256) {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm256_storeu_ps(to, value) }
    }

    #[inline(always)]
    unsafe fn read_first(self, from: *const f32, count: usize) -> __m256 {
        // SAFETY: the caller vouches for the lanes of the mask, and the others are not touched.
        unsafe { _mm256_maskload_ps(from, self.first_lanes(count)) }
    }

    #[inline(always)]
    unsafe fn write_first(self, to: *mut f32, count: usize, value: __m256) {
        // SAFETY: the caller vouches for the lanes of the mask, and the others are not touched.
        unsafe { _mm256_maskstore_ps(to, self.first_lanes(count), value) }
    }

    register_ops! {
        fn splat(value: f32) -> __m256 = _mm256_set1_ps(value);
        fn add(a: __m256, b: __m256) -> __m256 = _mm256_add_ps(a, b);
        fn sub(a: __m256, b: __m256) -> __m256 = _mm256_sub_ps(a, b);
        fn mul(a: __m256, b: __m256) -> __m256 = _mm256_mul_ps(a, b);
        fn div(a: __m256, b: __m256) -> __m256 = _mm256_div_ps(a, b);
        fn sqrt(a: __m256) -> __m256 = _mm256_sqrt_ps(a);
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 = _mm256_fmadd_ps(a, b, c);
        fn max(a: __m256, b: __m256) -> __m256 = _mm256_max_ps(a, b);
        fn min(a: __m256, b: __m256) -> __m256 = _mm256_min_ps(a, b);
        fn less(a: __m256, b: __m256) -> __m256 = _mm256_cmp_ps::<_CMP_LT_OQ>(a, b);
        fn equal(a: __m256, b: __m256) -> __m256 = _mm256_cmp_ps::<_CMP_EQ_OQ>(a, b);
        fn select(mask: __m256, yes: __m256, no: __m256) -> __m256 = _mm256_blendv_ps(no, yes, mask);
        fn and(a: __m256, b: __m256) -> __m256 = _mm256_and_ps(a, b);
        fn or(a: __m256, b: __m256) -> __m256 = _mm256_or_ps(a, b);
        fn bits_to_exponent(a: __m256) -> __m256 = _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(a)));
        fn exponent_to_bits(a: __m256) -> __m256 = _mm256_castsi256_ps(_mm256_srli_epi32::<23>(_mm256_castps_si256(a)));
        fn sums(v: &[__m256; MAX_LANES]) -> __m256 = {
            let low = _mm256_hadd_ps(_mm256_hadd_ps(v[0], v[1]), _mm256_hadd_ps(v[2], v[3]));
            let high = _mm256_hadd_ps(_mm256_hadd_ps(v[4], v[5]), _mm256_hadd_ps(v[6], v[7]));
            _mm256_add_ps(_mm256_blend_ps::<0xf0>(low, high), _mm256_permute2f128_ps::<0x21>(low, high))
        };
        fn bits(mask: __m256) -> u64 = _mm256_movemask_ps(mask) as u64;
        fn largest(a: __m256) -> f32 = {
            let four = _mm_max_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        };
        fn sum(a: __m256) -> f32 = {
            let four = _mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        };
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Avx512(());

impl Avx512 {
    pub(super) fn detect() -> Option<Self> {
        let has_both = is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("bmi2");
        (Avx2::detect().is_some() && has_both).then_some(Self(()))
    }

    /// It was detected only together with AVX2.
    pub(crate) fn avx2(self) -> Avx2 {
        Avx2(())
    }

    #[inline(always)]
    fn first_lanes(self, count: usize) -> __mmask16 {
        ((1u32 << count) - 1) as __mmask16
    }
}

impl Simd for Avx512 {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;
    type Vector = __m512;
    type Mask = __mmask16;

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx2,fma")]
        #[inline(never)]
        fn avx512<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `self` proves that the CPU has all three features.
        unsafe { avx512(body) }
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> __m512 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm512_loadu_ps(from) }
    }

    /// Not for AVX2, since `pext` is slow on AMD's processors before Zen 3.
    #[inline(always)]
    fn lowest_bits(self, bytes: u64) -> u8 {
        let bits: u64;
        // SAFETY: `self` proves that the CPU has BMI2. The instruction touches no memory, and picks eight bits.
        unsafe {
            std::arch::asm!("pext {}, {}, {}", lateout(reg) bits, in(reg) bytes, in(reg) super::LOWEST_BITS, options(pure, nomem, nostack, preserves_flags));
            std::hint::assert_unchecked(bits < 256);
        }
        bits as u8
    }

    #[inline(always)]
    unsafe fn read_bytes(self, from: *const i8) -> __m512 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn read_halves(self, from: *const half::f16) -> __m512 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32, value: __m512) {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm512_storeu_ps(to, value) }
    }

    #[inline(always)]
    unsafe fn read_first(self, from: *const f32, count: usize) -> __m512 {
        // SAFETY: the caller vouches for the lanes of the mask, and the others are not touched.
        unsafe { _mm512_maskz_loadu_ps(self.first_lanes(count), from) }
    }

    #[inline(always)]
    unsafe fn write_first(self, to: *mut f32, count: usize, value: __m512) {
        // SAFETY: the caller vouches for the lanes of the mask, and the others are not touched.
        unsafe { _mm512_mask_storeu_ps(to, self.first_lanes(count), value) }
    }

    register_ops! {
        fn splat(value: f32) -> __m512 = _mm512_set1_ps(value);
        fn add(a: __m512, b: __m512) -> __m512 = _mm512_add_ps(a, b);
        fn sub(a: __m512, b: __m512) -> __m512 = _mm512_sub_ps(a, b);
        fn mul(a: __m512, b: __m512) -> __m512 = _mm512_mul_ps(a, b);
        fn div(a: __m512, b: __m512) -> __m512 = _mm512_div_ps(a, b);
        fn sqrt(a: __m512) -> __m512 = _mm512_sqrt_ps(a);
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 = _mm512_fmadd_ps(a, b, c);
        fn max(a: __m512, b: __m512) -> __m512 = _mm512_max_ps(a, b);
        fn min(a: __m512, b: __m512) -> __m512 = _mm512_min_ps(a, b);
        fn less(a: __m512, b: __m512) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(a, b);
        fn equal(a: __m512, b: __m512) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(a, b);
        fn select(mask: __mmask16, yes: __m512, no: __m512) -> __m512 = _mm512_mask_blend_ps(mask, no, yes);
        // The float forms of these two belong to AVX-512DQ.
        fn and(a: __m512, b: __m512) -> __m512 =
            _mm512_castsi512_ps(_mm512_and_si512(_mm512_castps_si512(a), _mm512_castps_si512(b)));
        fn or(a: __m512, b: __m512) -> __m512 =
            _mm512_castsi512_ps(_mm512_or_si512(_mm512_castps_si512(a), _mm512_castps_si512(b)));
        fn bits_to_exponent(a: __m512) -> __m512 = _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(a)));
        fn exponent_to_bits(a: __m512) -> __m512 = _mm512_castsi512_ps(_mm512_srli_epi32::<23>(_mm512_castps_si512(a)));
        fn sums(v: &[__m512; MAX_LANES]) -> __m512 = {
            // Each round adds neighbouring lanes, and so puts two vectors into one.
            let even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
            let (odd, mut v) = (_mm512_add_epi32(even, _mm512_set1_epi32(1)), *v);
            repeat!(round < 4 => repeat!(i < 8 >> round => {
                let (a, b) = (v[2 * i], v[2 * i + 1]);
                v[i] = _mm512_add_ps(_mm512_permutex2var_ps(a, even, b), _mm512_permutex2var_ps(a, odd, b));
            }));
            v[0]
        };
        fn bits(mask: __mmask16) -> u64 = _mm512_mask2int(mask) as u64;
        fn largest(a: __m512) -> f32 = _mm512_reduce_max_ps(a);
        fn sum(a: __m512) -> f32 = _mm512_reduce_add_ps(a);
    }
}

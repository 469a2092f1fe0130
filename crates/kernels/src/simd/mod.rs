//! One small trait over the vector units, so that each kernel is written once.
//!
//! A kernel is an `#[inline(always)]` function that is generic over [`Simd`], entered through `with_simd!`:
//! `with_simd!(isa, |s| add_rows(s, a, b))`. Everything between the macro and the vector operations must be inlined,
//! closures included, or it is compiled without the instruction set and runs many times slower. For the same reason the
//! macro goes inside a thread's task, not around it.

mod isa;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use crate::with_simd;
pub use isa::Isa;
#[cfg(target_arch = "aarch64")]
pub use neon::Neon;
pub use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub use x86::{Avx2, Avx512};

/// The most lanes that any instruction set has.
pub const MAX_LANES: usize = 16;

/// Vectors of `f32`. A value of the implementing type is the proof that this CPU has the instructions.
pub trait Simd: Copy + Send + Sync + 'static {
    const LANES: usize;
    const REGISTERS: usize;
    type Vector: Copy;
    type Mask: Copy;

    /// Calls `body` from a function of its own that is compiled for this instruction set.
    fn enter<R>(self, body: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Vector;
    /// # Safety
    /// `LANES` values must be readable at `from`, which need not be aligned.
    unsafe fn read(self, from: *const f32) -> Self::Vector;
    /// # Safety
    /// `LANES` values must be writable at `to`, which need not be aligned.
    unsafe fn write(self, to: *mut f32, value: Self::Vector);

    /// Reads the first `count` lanes, and zeroes the others.
    ///
    /// # Safety
    /// `count` must be at most `LANES`, and that many values must be readable at `from`.
    #[inline(always)]
    unsafe fn read_first(self, from: *const f32, count: usize) -> Self::Vector {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: the caller vouches for `from`, and `lanes` holds a whole vector.
        unsafe {
            from.copy_to_nonoverlapping(lanes.as_mut_ptr(), count);
            self.read(lanes.as_ptr())
        }
    }

    /// # Safety
    /// `count` must be at most `LANES`, and that many values must be writable at `to`.
    #[inline(always)]
    unsafe fn write_first(self, to: *mut f32, count: usize, value: Self::Vector) {
        // SAFETY: the caller vouches for `to` and `count`.
        unsafe { to.copy_from_nonoverlapping(self.lanes(value).as_ptr(), count) }
    }

    /// Reads a vector of float16 values.
    ///
    /// # Safety
    /// `LANES` values must be readable at `from`.
    #[inline(always)]
    unsafe fn read_halves(self, from: *const half::f16) -> Self::Vector {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: the caller vouches for `from`.
        repeat!(lane < Self::LANES => lanes[lane] = unsafe { *from.add(lane) }.to_f32());
        self.load(&lanes)
    }

    /// Reads a vector of signed bytes.
    ///
    /// # Safety
    /// `LANES` values must be readable at `from`.
    #[inline(always)]
    unsafe fn read_bytes(self, from: *const i8) -> Self::Vector {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: the caller vouches for `from`.
        repeat!(lane < Self::LANES => lanes[lane] = unsafe { *from.add(lane) }.into());
        self.load(&lanes)
    }

    /// Like [`lowest_bits`], in fewer instructions where there are such.
    #[inline(always)]
    fn lowest_bits(self, bytes: u64) -> u8 {
        lowest_bits(bytes)
    }

    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn div(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sqrt(self, a: Self::Vector) -> Self::Vector;
    /// `a * b + c`, rounded once where the CPU can.
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    /// `if a > b { a } else { b }`, so a NaN in `b` stays and one in `a` is dropped.
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `if a < b { a } else { b }`, so a NaN in `b` stays and one in `a` is dropped.
    fn min(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    fn less(self, a: Self::Vector, b: Self::Vector) -> Self::Mask;
    fn equal(self, a: Self::Vector, b: Self::Vector) -> Self::Mask;
    /// Bit `i` says whether the comparison held in lane `i`.
    fn bits(self, mask: Self::Mask) -> u64;
    fn select(self, mask: Self::Mask, yes: Self::Vector, no: Self::Vector) -> Self::Vector;

    fn and(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn or(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Shifts the bits of each lane left by 23, from the bottom of the mantissa into the exponent.
    fn bits_to_exponent(self, a: Self::Vector) -> Self::Vector;
    /// Shifts the bits of each lane right by 23.
    fn exponent_to_bits(self, a: Self::Vector) -> Self::Vector;

    /// The sum of the lanes, in a fixed order.
    fn sum(self, a: Self::Vector) -> f32;
    /// The largest of the lanes, none of which is NaN.
    fn largest(self, a: Self::Vector) -> f32;
    /// Lane `i` is the sum of the lanes of `vectors[i]`. The vectors from `LANES` on are not read.
    fn sums(self, vectors: &[Self::Vector; MAX_LANES]) -> Self::Vector;

    #[inline(always)]
    fn zero(self) -> Self::Vector {
        self.splat(0.0)
    }

    #[inline(always)]
    fn abs(self, a: Self::Vector) -> Self::Vector {
        self.and(a, self.splat(f32::from_bits(0x7fff_ffff)))
    }

    /// The lanes, followed by zeros.
    #[inline(always)]
    fn lanes(self, a: Self::Vector) -> [f32; MAX_LANES] {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: `lanes` holds a whole vector.
        unsafe { self.write(lanes.as_mut_ptr(), a) };
        lanes
    }

    /// Like [`Simd::read_first`], for any `count`, and fast for a whole vector.
    ///
    /// # Safety
    /// The smaller of `count` and `LANES` values must be readable at `from`.
    #[inline(always)]
    unsafe fn read_up_to(self, from: *const f32, count: usize) -> Self::Vector {
        // SAFETY: the caller vouches for as many values as either branch reads.
        unsafe { if count >= Self::LANES { self.read(from) } else { self.read_first(from, count) } }
    }

    /// # Safety
    /// The smaller of `count` and `LANES` values must be writable at `to`.
    #[inline(always)]
    unsafe fn write_up_to(self, to: *mut f32, count: usize, value: Self::Vector) {
        // SAFETY: the caller vouches for as many values as either branch writes.
        unsafe { if count >= Self::LANES { self.write(to, value) } else { self.write_first(to, count, value) } }
    }

    /// The start of `from`, with zeros in the lanes past its end.
    #[inline(always)]
    fn load(self, from: &[f32]) -> Self::Vector {
        // SAFETY: no more than the slice is read.
        unsafe { self.read_up_to(from.as_ptr(), from.len()) }
    }

    /// Writes as many lanes as fit to the start of `to`.
    #[inline(always)]
    fn store(self, to: &mut [f32], value: Self::Vector) {
        // SAFETY: no more than the slice is written.
        unsafe { self.write_up_to(to.as_mut_ptr(), to.len(), value) }
    }
}

const LOWEST_BITS: u64 = 0x0101_0101_0101_0101;

/// Bit `i` is the lowest bit of byte `i`.
#[inline(always)]
pub fn lowest_bits(bytes: u64) -> u8 {
    // The product has them side by side in its top byte.
    ((bytes & LOWEST_BITS).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
}

/// Asks for the cache line at `address`, which may be any address at all.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults and changes no state.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Repeats the body for each number below a constant. The optimizer unrolls it, and without one it is several
/// times faster than a loop over a range.
macro_rules! repeat {
    ($index:ident < $count:expr => $body:expr) => {{
        let mut $index = 0;
        while $index < $count {
            $body;
            $index += 1;
        }
    }};
}
pub(crate) use repeat;

/// Defines methods of [`Simd`] that are one expression of intrinsics on registers.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! register_ops {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) -> $result {
            // SAFETY: `self` proves that the CPU has these instructions, and they touch no memory.
            unsafe { $body }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) use register_ops;

#[cfg(test)]
mod tests {
    use super::*;

    fn check<S: Simd>(s: S) {
        let a: Vec<f32> = (0..S::LANES).map(|i| if i == 1 { f32::NAN } else { i as f32 - 2.0 }).collect();
        let b: Vec<f32> = (0..S::LANES).map(|i| if i == 2 { f32::NAN } else { 4.0 - i as f32 }).collect();
        let (x, y) = (s.load(&a), s.load(&b));
        let agree = |name: &str, got: S::Vector, want: fn(f32, f32) -> f32| {
            for lane in 0..S::LANES {
                let (got, want) = (s.lanes(got)[lane], want(a[lane], b[lane]));
                assert!(got == want || got.is_nan() && want.is_nan(), "{name}, lane {lane}: {got} for {want}");
            }
        };
        agree("add", s.add(x, y), |a, b| a + b);
        agree("sub", s.sub(x, y), |a, b| a - b);
        agree("mul", s.mul(x, y), |a, b| a * b);
        agree("div", s.div(x, y), |a, b| a / b);
        agree("sqrt", s.sqrt(x), |a, _| a.sqrt());
        agree("abs", s.abs(x), |a, _| a.abs());
        agree("mul_add", s.mul_add(x, y, x), |a, b| a * b + a);
        agree("max", s.max(x, y), |a, b| if a > b { a } else { b });
        agree("min", s.min(x, y), |a, b| if a < b { a } else { b });
        agree("less", s.select(s.less(x, y), x, y), |a, b| if a < b { a } else { b });
        agree("equal", s.select(s.equal(x, y), s.zero(), y), |a, b| if a == b { 0.0 } else { b });
        agree("or", s.or(x, y), |a, b| f32::from_bits(a.to_bits() | b.to_bits()));
        agree("shifts", s.bits_to_exponent(s.exponent_to_bits(x)), |a, _| f32::from_bits(a.to_bits() >> 23 << 23));

        let counting: Vec<f32> = (1..=S::LANES).map(|i| i as f32).collect();
        let multiples = std::array::from_fn(|i| s.mul(s.load(&counting), s.splat(i as f32)));
        let sums: Vec<f32> = (0..S::LANES).map(|i| i as f32 * counting.iter().sum::<f32>()).collect();
        assert_eq!(s.lanes(s.sums(&multiples))[..S::LANES], sums);
        assert_eq!([1.0, 4.0].map(|bound| s.bits(s.less(s.load(&counting), s.splat(bound)))), [0, 0b111]);
        for count in 0..=S::LANES {
            assert_eq!(s.largest(s.load(&counting[..count])), count as f32);
            assert_eq!(s.sum(s.load(&counting[..count])), (count * (count + 1) / 2) as f32);
            let mut out = vec![0.0; S::LANES];
            s.store(&mut out[..count], s.load(&counting));
            assert_eq!(out[..count], counting[..count]);
            assert!(out[count..].iter().all(|&x| x == 0.0));
        }
    }

    #[test]
    fn every_operation_matches_scalar_arithmetic() {
        Isa::for_each(|isa| with_simd!(isa, |s| check(s)));
    }
}

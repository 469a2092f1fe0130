//! The integer instructions. Only the kernels of this module are compiled for them.

use crate::simd::{Isa, Portable, Simd, repeat};

/// How many codes of a row one step of a product takes: two groups of four.
pub(super) const STEP: usize = 8;
/// The most columns in a panel, which is two vectors wide.
pub(super) const MAX_PANEL: usize = 32;
/// In each step, a column's weights 0, 1, 4 and 5 are summed in 16 bits on AVX2, and so are the others. That is exact
/// where neither the positive nor the negative weights of such a four add up to more than this.
pub const MOST_LOAD: i32 = 127;
pub(super) const FOURS: [[usize; 4]; 2] = [[0, 1, 4, 5], [2, 3, 6, 7]];

/// Vectors of as many `i32` as there are floats.
pub(super) trait Integers: Simd {
    type Ints: Copy;
    /// With two vectors of sums each, as many rows as the registers hold: 4 or 8.
    const TILE_ROWS: usize = 4;
    /// How many panels a product takes at once: 1 or 2. Two halve the broadcasts of codes, which hold VNNI back by a fifth.
    const TILE_PANELS: usize = 1;
    /// What [`Self::add_dots`] takes off each code.
    const CODE_SHIFT: i32 = 0;

    /// Like [`Simd::enter`], with the integer instructions too.
    #[inline(always)]
    fn enter_integers<R>(self, body: impl FnOnce() -> R) -> R {
        self.enter(body)
    }

    fn splat_int(self, value: i32) -> Self::Ints;
    fn to_floats(self, a: Self::Ints) -> Self::Vector;
    fn add_ints(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// `a * b + c`, which wraps around.
    fn mul_add_ints(self, a: Self::Ints, b: Self::Ints, c: Self::Ints) -> Self::Ints;

    /// # Safety
    /// `LANES` values must be readable at `from`.
    unsafe fn read_ints(self, from: *const i32) -> Self::Ints;
    /// # Safety
    /// `LANES` codes must be readable at `from`.
    unsafe fn read_codes(self, from: *const u8) -> Self::Ints;
    /// Rounds numbers below 2^15 in size to the nearest code, and a tie to the even one.
    ///
    /// # Safety
    /// `2 * LANES` codes must be writable at `to`.
    unsafe fn write_codes(self, to: *mut u8, values: [Self::Vector; 2]);

    /// Fewer codes than two vectors hold, followed by zeros.
    #[inline(always)]
    fn load_few_codes(self, from: &[u8]) -> [Self::Ints; 2] {
        let mut codes = [0; MAX_PANEL];
        copy_few(from, &mut codes[..from.len()]);
        // SAFETY: `codes` holds both vectors.
        unsafe { [self.read_codes(codes.as_ptr()), self.read_codes(codes.as_ptr().add(Self::LANES))] }
    }

    /// Like [`Self::write_codes`], for fewer codes than two vectors hold.
    #[inline(always)]
    fn store_few_codes(self, to: &mut [u8], values: [Self::Vector; 2]) {
        let mut codes = [0; MAX_PANEL];
        // SAFETY: `codes` holds both vectors.
        unsafe { self.write_codes(codes.as_mut_ptr(), values) };
        copy_few(&codes[..to.len()], to);
    }

    /// The lane in which [`Self::add_tap`] wants the depthwise weight of this column of a panel, and in what form.
    fn tap_weight(self, code: i8, column: usize) -> (usize, i32) {
        (column, code.into())
    }

    /// Moves the sums of [`Self::add_tap`] from those lanes to their columns.
    #[inline(always)]
    fn taps_in_order(self, sums: [Self::Ints; 2]) -> [Self::Ints; 2] {
        sums
    }

    /// Adds each of a panel's codes times its own weight.
    ///
    /// # Safety
    /// `2 * LANES` codes must be readable at `codes`.
    #[inline(always)]
    unsafe fn add_tap(self, mut sums: [Self::Ints; 2], codes: *const u8, weights: [Self::Ints; 2]) -> [Self::Ints; 2] {
        // SAFETY: the caller vouches for the codes.
        repeat!(v < 2 => sums[v] = self.mul_add_ints(unsafe { self.read_codes(codes.add(v * Self::LANES)) }, weights[v], sums[v]));
        sums
    }

    /// Adds one step to the sums of a panel. A lane of `weights` has four weights of one column: the first two vectors
    /// are for the first four codes. With `LIGHT`, they keep within [`MOST_LOAD`].
    ///
    /// # Safety
    /// [`STEP`] codes must be readable at `codes`, and `self` must come from a [`Unit`].
    unsafe fn add_dots<const LIGHT: bool>(
        self,
        sums: [Self::Ints; 2],
        codes: *const u8,
        weights: [Self::Ints; 4],
    ) -> [Self::Ints; 2];
}

/// Integer instructions that this CPU has.
#[derive(Clone, Copy, Debug)]
pub(super) enum Unit {
    #[cfg(target_arch = "x86_64")]
    Vnni(crate::simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(crate::simd::Avx2),
    /// With the dot product extension.
    #[cfg(target_arch = "aarch64")]
    NeonDot(crate::simd::Neon),
    Portable(Portable<4, 16>),
}

/// Evaluates the body with `$s` bound to the [`Integers`] of a unit, compiled for its instructions.
macro_rules! with_integers {
    (@enter $s:ident, $body:expr) => {
        $crate::narrow::unit::Integers::enter_integers($s, #[inline(always)] || $body)
    };
    ($unit:expr, |$s:ident| $body:expr) => {
        match $unit {
            #[cfg(target_arch = "x86_64")]
            $crate::narrow::unit::Unit::Vnni($s) => with_integers!(@enter $s, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::narrow::unit::Unit::Avx2($s) => with_integers!(@enter $s, $body),
            #[cfg(target_arch = "aarch64")]
            $crate::narrow::unit::Unit::NeonDot($s) => with_integers!(@enter $s, $body),
            $crate::narrow::unit::Unit::Portable($s) => with_integers!(@enter $s, $body),
        }
    };
}
pub(super) use with_integers;

impl Unit {
    pub fn of(isa: Isa) -> Self {
        match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(s) => Self::Avx2(s),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(s) if super::vnni::is_present() => Self::Vnni(s),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(s) => Self::Avx2(s.avx2()),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon(s) if std::arch::is_aarch64_feature_detected!("dotprod") => Self::NeonDot(s),
            _ => Self::Portable(Portable),
        }
    }

    /// The columns of a panel, and of the panels that a product takes at once.
    pub fn widths(self) -> [usize; 2] {
        fn of<S: Integers>(_: S) -> [usize; 2] {
            [2 * S::LANES, 2 * S::LANES * S::TILE_PANELS]
        }
        with_integers!(self, |s| of(s))
    }
}

/// Like [`Integers::write_codes`], for as many of the codes as `to` holds.
#[inline(always)]
pub(super) fn store_codes<S: Integers>(s: S, to: &mut [u8], values: [S::Vector; 2]) {
    if to.len() >= 2 * S::LANES {
        // SAFETY: `to` holds both vectors.
        return unsafe { s.write_codes(to.as_mut_ptr(), values) };
    }
    s.store_few_codes(to, values);
}

/// The start of `from` as two vectors, with zeros in the lanes past its end.
#[inline(always)]
pub(super) fn load_codes<S: Integers>(s: S, from: &[u8]) -> [S::Vector; 2] {
    let [first, second] = if from.len() >= 2 * S::LANES {
        // SAFETY: `from` holds both vectors.
        unsafe { [s.read_codes(from.as_ptr()), s.read_codes(from.as_ptr().add(S::LANES))] }
    } else {
        s.load_few_codes(from)
    };
    [s.to_floats(first), s.to_floats(second)]
}

/// Channels mostly come in eights, which need no call.
#[inline(always)]
fn copy_few(from: &[u8], to: &mut [u8]) {
    match <[u8; 8]>::try_from(from) {
        Ok(eight) => to[..8].copy_from_slice(&eight),
        Err(_) => to.copy_from_slice(from),
    }
}

/// The start of `from` as two vectors, with zeros in the lanes past its end.
#[inline(always)]
pub(super) fn load_floats<S: Simd>(s: S, from: &[f32]) -> [S::Vector; 2] {
    [s.load(from), s.load(&from[from.len().min(S::LANES)..])]
}

#[inline(always)]
pub(super) fn store_floats<S: Simd>(s: S, to: &mut [f32], values: [S::Vector; 2]) {
    let (first, second) = to.split_at_mut(to.len().min(S::LANES));
    s.store(first, values[0]);
    s.store(second, values[1]);
}

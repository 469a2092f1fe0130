//! The innermost loops: a few rows times one or two panels, summed in registers.

use std::ops::Range;

use super::finish::{Finish, Panel};
use super::packed::{Method, Packed};
use super::unit::{Integers, STEP, with_integers};
use crate::simd::{prefetch, repeat};

pub(super) struct Job<'a> {
    pub weights: &'a Packed,
    pub codes: &'a [u8],
    /// Where each row starts in `codes`, and each of its runs from there.
    pub starts: &'a [usize],
    pub runs: &'a [usize],
    /// How many rows of the input come before these.
    pub first_row: usize,
    pub finish: &'a Finish<'a>,
}

/// # Safety
/// Each padded run of each row must lie in the codes, and the output must hold these rows for this thread alone.
pub(super) unsafe fn run(job: &Job, columns: Range<usize>) {
    let unit = job.weights.unit;
    // SAFETY: the caller's promise is passed on.
    unsafe {
        match (job.weights.method, unit) {
            #[cfg(target_arch = "x86_64")]
            (Method::Light, super::unit::Unit::Avx2(s)) => {
                with_integers!(@enter s, panels::<_, Dots<true>>(s, job, columns));
            }
            (Method::Light | Method::Full, _) => with_integers!(unit, |s| panels::<_, Dots<false>>(s, job, columns)),
            (Method::Depthwise, _) => with_integers!(unit, |s| panels::<_, Taps>(s, job, columns)),
        }
    }
}

#[inline(always)]
unsafe fn panels<S: Integers, K: Summing>(s: S, job: &Job, mut columns: Range<usize>) {
    // SAFETY: the caller's promise is passed on.
    unsafe {
        if const { K::SHARES_CODES && S::TILE_PANELS == 2 } {
            while columns.len() > 2 * S::LANES {
                Strip::<S, 2>::cut(s, job, &mut columns, K::code_shift::<S>()).run::<K>(s, job);
            }
        }
        while !columns.is_empty() {
            Strip::<S, 1>::cut(s, job, &mut columns, K::code_shift::<S>()).run::<K>(s, job);
        }
    }
}

/// Neighbouring panels, which are multiplied together.
struct Strip<'a, S: Integers, const P: usize> {
    panels: [Panel<S>; P],
    weights: [&'a [i32]; P],
}

impl<'a, S: Integers, const P: usize> Strip<'a, S, P> {
    /// Takes its panels off the front of `columns`.
    #[inline(always)]
    fn cut(s: S, job: &Job<'a>, columns: &mut Range<usize>, code_shift: i32) -> Self {
        let mut panels = [Panel::new(s, job, columns.clone(), code_shift); P];
        let mut weights = [job.weights.panel(columns.start); P];
        repeat!(p < P => {
            if p > 0 {
                (panels[p], weights[p]) = (Panel::new(s, job, columns.clone(), code_shift), job.weights.panel(columns.start));
            }
            columns.start += panels[p].width;
        });
        Self { panels, weights }
    }

    #[inline(always)]
    unsafe fn run<K: Summing>(&self, s: S, job: &Job) {
        let (rows, mut row) = (job.starts.len(), 0);
        // The tiles share the work of asking for the next strip.
        let step = (P * 2 * STEP * S::LANES).div_ceil(rows.div_ceil(if P == 2 { 5 } else { S::TILE_ROWS }));
        let ahead = &mut Ahead { next: self.weights[P - 1].as_ptr_range().end.cast(), step };
        // SAFETY: the caller's promise is passed on.
        unsafe {
            if const { P == 2 } {
                // Fives, until fours fill the rest.
                while rows - row >= 5 && (rows - row >= 20 || !(rows - row).is_multiple_of(4)) {
                    row += self.tile::<K, 5>(s, job, row, ahead);
                }
            } else if const { S::TILE_ROWS == 8 } {
                while rows - row >= 8 {
                    row += self.tile::<K, 8>(s, job, row, ahead);
                }
            }
            // One row alone waits for its own sums, so the last few are done with some before them again.
            while row < rows && rows >= 4 {
                row = row.min(rows - 4);
                row += self.tile::<K, 4>(s, job, row, ahead);
            }
            while row < rows {
                row += self.tile::<K, 1>(s, job, row, ahead);
            }
        }
    }

    /// Computes `N` rows from `row` on, and gives their number.
    #[inline(always)]
    unsafe fn tile<K: Summing, const N: usize>(&self, s: S, job: &Job, row: usize, ahead: &mut Ahead) -> usize {
        // SAFETY: the caller's promise is passed on.
        unsafe {
            let sums = K::sum::<S, N, P>(s, job, row, self, ahead);
            // Spelled out, since a loop over so much code would keep the sums in memory.
            self.panels[0].finish(s, job, row, sums[0]);
            if const { P == 2 } {
                self.panels[P - 1].finish(s, job, row, sums[P - 1]);
            }
        }
        N
    }
}

/// Weights that will be needed next, and how many of their bytes to ask for in each step.
pub(super) struct Ahead {
    pub next: *const u8,
    pub step: usize,
}

impl Ahead {
    #[inline(always)]
    pub fn ask(&mut self) {
        prefetch(self.next);
        self.next = self.next.wrapping_add(self.step);
    }
}

pub(super) type Sums<S, const N: usize> = [[<S as Integers>::Ints; 2]; N];

trait Summing {
    /// Whether all columns read the same codes.
    const SHARES_CODES: bool;

    fn code_shift<S: Integers>() -> i32;

    /// # Safety
    /// As for [`run`].
    unsafe fn sum<S: Integers, const N: usize, const P: usize>(
        s: S,
        job: &Job,
        row: usize,
        strip: &Strip<S, P>,
        ahead: &mut Ahead,
    ) -> [Sums<S, N>; P];
}

#[inline(always)]
fn row_starts<const N: usize>(job: &Job, row: usize) -> [*const u8; N] {
    let (mut rows, starts) = ([job.codes.as_ptr(); N], &job.starts[row..row + N]);
    repeat!(r < N => rows[r] = rows[r].wrapping_add(starts[r]));
    rows
}

struct Dots<const LIGHT: bool>;

impl<const LIGHT: bool> Summing for Dots<LIGHT> {
    const SHARES_CODES: bool = true;

    #[inline(always)]
    fn code_shift<S: Integers>() -> i32 {
        S::CODE_SHIFT
    }

    #[inline(always)]
    unsafe fn sum<S: Integers, const N: usize, const P: usize>(
        s: S,
        job: &Job,
        row: usize,
        strip: &Strip<S, P>,
        ahead: &mut Ahead,
    ) -> [Sums<S, N>; P] {
        let (rows, run_len) = (row_starts::<N>(job, row), job.weights.run_len);
        let mut sums = [[[s.splat_int(0); 2]; N]; P];
        // Nested loops make the compiler keep two copies of the sums.
        let mut runs = job.runs.iter();
        let (mut at, mut end) = (0, 0);
        for step in 0..job.runs.len() * run_len.div_ceil(STEP) {
            if at >= end {
                at = runs.next().copied().unwrap_or(0);
                end = at + run_len;
            }
            // SAFETY: the panel has four vectors for each step of each run, and the caller vouches for the codes.
            unsafe {
                let mut weights = [[s.splat_int(0); 4]; P];
                repeat!(p < P => repeat!(v < 4 => {
                    weights[p][v] = s.read_ints(strip.weights[p].as_ptr().add((4 * step + v) * S::LANES));
                }));
                repeat!(r < N => repeat!(p < P => sums[p][r] = s.add_dots::<LIGHT>(sums[p][r], rows[r].add(at), weights[p])));
            }
            if N > 1 {
                ahead.ask();
            }
            at += STEP;
        }
        sums
    }
}

struct Taps;

impl Summing for Taps {
    const SHARES_CODES: bool = false;

    #[inline(always)]
    fn code_shift<S: Integers>() -> i32 {
        0
    }

    #[inline(always)]
    unsafe fn sum<S: Integers, const N: usize, const P: usize>(
        s: S,
        job: &Job,
        row: usize,
        strip: &Strip<S, P>,
        _: &mut Ahead,
    ) -> [Sums<S, N>; P] {
        debug_assert_eq!(P, 1);
        let (column, weights) = (strip.panels[0].first, strip.weights[0]);
        let (rows, mut sums) = (row_starts::<N>(job, row), [[s.splat_int(0); 2]; N]);
        for (tap, &run) in job.runs.iter().enumerate() {
            // SAFETY: the panel has two vectors for each tap, and the caller vouches for the codes.
            unsafe {
                let own = weights.as_ptr().add(2 * tap * S::LANES);
                let own = [s.read_ints(own), s.read_ints(own.add(S::LANES))];
                repeat!(r < N => sums[r] = s.add_tap(sums[r], rows[r].add(run + column), own));
            }
        }
        repeat!(r < N => sums[r] = s.taps_in_order(sums[r]));
        [sums; P]
    }
}

//! Turns a tile's sums into floats or codes, while they are in registers.

use std::ops::Range;

use super::levels::Encoder;
use super::tile::{Job, Sums};
use super::unit::{Integers, load_floats, store_floats};
use super::{Levels, Values};
use crate::epilogue::{Bounds, Epilogue, Target};
use crate::simd::repeat;

#[derive(Clone, Copy)]
pub(super) enum InputLevels<'a> {
    Shared(Levels),
    PerRow(&'a [Levels]),
}

/// The first column of the first row.
#[derive(Clone, Copy)]
pub(super) enum Output {
    Floats(*mut f32),
    Codes(*mut u8, Levels),
}

// SAFETY: it only names memory. Whoever writes there answers for the access.
unsafe impl Sync for Output {}

/// `output = clip(sum × (step × scale) + bias + residual)`, where the sum is over the codes less their zero.
#[derive(Clone, Copy)]
pub(super) struct Finish<'a> {
    pub input: InputLevels<'a>,
    pub bias: &'a [f32],
    pub residual: Option<Values<'a>>,
    pub bounds: Bounds,
    pub output: Output,
    /// The row of the output and the residual that the first row of the input makes.
    pub first_row: usize,
}

impl<'a> Finish<'a> {
    /// With the steps that `epilogue` has fused.
    pub fn new(
        input: InputLevels<'a>,
        bias: &'a [f32],
        epilogue: &Epilogue<'a>,
        output: Output,
        first_row: usize,
    ) -> Self {
        Self {
            input,
            bias,
            residual: epilogue.residual.map(Values::Floats),
            bounds: epilogue.bounds,
            output,
            first_row,
        }
    }

    /// Applies the steps that `epilogue` has not fused to some rows of the input.
    ///
    /// # Safety
    /// The output must hold these rows and columns for this thread alone.
    pub unsafe fn apply_rest(&self, epilogue: &Epilogue, rows: Range<usize>, columns: Range<usize>) {
        let Output::Floats(start) = self.output else { return };
        let target = Target { start, stride: epilogue.channels, first_row: 0 };
        // SAFETY: the caller's promise is passed on.
        unsafe {
            epilogue.finish(
                target.skip_rows(self.first_row + rows.start).skip_columns(columns.start),
                rows.len(),
                columns,
            )
        }
    }
}

/// What the rows of one panel share.
#[derive(Clone, Copy)]
pub(super) struct Panel<S: Integers> {
    /// Its first column, and how many it has.
    pub first: usize,
    pub width: usize,
    code_shift: i32,
    totals: [S::Ints; 2],
    scales: [S::Vector; 2],
    bias: [S::Vector; 2],
    /// For shared levels.
    scaling: Scaling<S>,
    encoder: Encoder<S>,
}

/// Turns the sums of a row into floats.
#[derive(Clone, Copy)]
struct Scaling<S: Integers> {
    offsets: [S::Ints; 2],
    factors: [S::Vector; 2],
}

impl<S: Integers> Scaling<S> {
    #[inline(always)]
    fn new(s: S, levels: Levels, code_shift: i32, totals: [S::Ints; 2], scales: [S::Vector; 2]) -> Self {
        let (shift, none, step) = (s.splat_int(code_shift - levels.zero), s.splat_int(0), s.splat(levels.step));
        Self {
            offsets: [s.mul_add_ints(shift, totals[0], none), s.mul_add_ints(shift, totals[1], none)],
            factors: [s.mul(step, scales[0]), s.mul(step, scales[1])],
        }
    }
}

impl<S: Integers> Panel<S> {
    /// The first panel of `columns`.
    #[inline(always)]
    pub fn new(s: S, job: &Job, columns: Range<usize>, code_shift: i32) -> Self {
        let columns = columns.start..columns.end.min(columns.start + 2 * S::LANES);
        let Finish { input, bias, bounds, output, .. } = *job.finish;
        let totals = job.weights.totals[columns.start..][..2 * S::LANES].as_ptr();
        // SAFETY: the slice has just been cut to two vectors.
        let totals = unsafe { [s.read_ints(totals), s.read_ints(totals.add(S::LANES))] };
        let scales = load_floats(s, &job.weights.scales[columns.clone()]);
        let unused = Levels { step: 1.0, zero: 0 };
        let input = if let InputLevels::Shared(levels) = input { levels } else { unused };
        let output = if let Output::Codes(_, levels) = output { levels } else { unused };
        Self {
            bias: load_floats(s, &bias[columns.clone()]),
            scaling: Scaling::new(s, input, code_shift, totals, scales),
            encoder: Encoder::new(s, output, bounds.min, bounds.max),
            first: columns.start,
            width: columns.len(),
            code_shift,
            totals,
            scales,
        }
    }

    /// # Safety
    /// The output must hold these rows for this thread alone.
    #[inline(always)]
    pub unsafe fn finish<const N: usize>(&self, s: S, job: &Job, row: usize, sums: Sums<S, N>) {
        // SAFETY: the caller's promise is passed on. The common width is spelled out to make it a constant.
        unsafe {
            match self.width {
                width if width == 2 * S::LANES => self.finish_columns(s, job, row, sums, 2 * S::LANES),
                width => self.finish_columns(s, job, row, sums, width),
            }
        }
    }

    #[inline(always)]
    unsafe fn finish_columns<const N: usize>(&self, s: S, job: &Job, row: usize, sums: Sums<S, N>, width: usize) {
        let (finish, row, stride) = (job.finish, job.first_row + row, job.weights.columns);
        let first = (finish.first_row + row) * stride + self.first;
        let mut values = [[s.zero(); 2]; N];
        match finish.input {
            InputLevels::Shared(_) => repeat!(r < N => values[r] = self.scaled(s, sums[r], &self.scaling)),
            InputLevels::PerRow(levels) => repeat!(r < N => {
                let scaling = Scaling::new(s, levels[row + r], self.code_shift, self.totals, self.scales);
                values[r] = self.scaled(s, sums[r], &scaling);
            }),
        }
        match finish.residual {
            None => {}
            Some(Values::Floats(floats)) => repeat!(r < N => {
                let residual = load_floats(s, &floats[first + r * stride..][..width]);
                repeat!(v < 2 => values[r][v] = s.add(values[r][v], residual[v]));
            }),
            Some(Values::Codes(codes, levels)) => repeat!(r < N => {
                let residual = levels.decoded(s, &codes[first + r * stride..][..width]);
                repeat!(v < 2 => values[r][v] = s.add(values[r][v], residual[v]));
            }),
        }
        // SAFETY: the caller vouches for these rows of the output.
        unsafe {
            match finish.output {
                Output::Floats(start) => repeat!(r < N => {
                    let clipped = [finish.bounds.clip(s, values[r][0]), finish.bounds.clip(s, values[r][1])];
                    store_floats(s, std::slice::from_raw_parts_mut(start.add(first + r * stride), width), clipped);
                }),
                Output::Codes(start, _) => repeat!(r < N => {
                    self.encoder.store(s, std::slice::from_raw_parts_mut(start.add(first + r * stride), width), values[r]);
                }),
            }
        }
    }

    #[inline(always)]
    fn scaled(&self, s: S, sums: [S::Ints; 2], scaling: &Scaling<S>) -> [S::Vector; 2] {
        let mut values = self.bias;
        repeat!(v < 2 => {
            let sum = s.to_floats(s.add_ints(sums[v], scaling.offsets[v]));
            values[v] = s.add(s.mul(sum, scaling.factors[v]), values[v]);
        });
        values
    }
}

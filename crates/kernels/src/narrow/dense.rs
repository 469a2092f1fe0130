//! A dense layer that takes floats, and encodes a few rows at a time while they are in cache.

use std::ops::Range;

use super::Levels;
use super::finish::{Finish, InputLevels, Output};
use super::packed::Packed;
use super::unit::{MAX_PANEL, with_integers};
use crate::epilogue::{Epilogue, Step};
use crate::gemm::Matrix;
use crate::gemm::block::{Rows, Starts};
use crate::memory::with_scratch;
use crate::split::{Needs, Split};
use crate::threads::Threads;

/// The most rows that are encoded at a time.
const BLOCK_ROWS: usize = 64;

/// Weights, laid out for the instruction set that was current when they were prepared. A row of the result is the same,
/// bit for bit, whichever other rows are multiplied with it.
#[derive(Debug)]
pub struct Int8Dense {
    weights: Packed,
    bias: Vec<f32>,
    gains: Option<Vec<f32>>,
    levels: Option<Levels>,
}

impl Int8Dense {
    /// Each input is multiplied by its gain before it is encoded. Without `levels`, each row gets those that span it.
    pub fn new(codes: &[i8], scales: &[f32], bias: &[f32], gains: &[f32], levels: Option<Levels>) -> Self {
        assert!(bias.len() == scales.len() && codes.len() == gains.len() * scales.len());
        let weights = Packed::product(codes, scales, gains.len());
        Self {
            weights,
            bias: bias.to_vec(),
            gains: gains.iter().any(|&gain| gain != 1.0).then(|| gains.to_vec()),
            levels,
        }
    }

    pub fn depth(&self) -> usize {
        self.weights.run_len
    }

    pub fn columns(&self) -> usize {
        self.weights.columns
    }

    /// `out = steps(left × weights + bias)`, for a `left` that is not transposed.
    pub fn multiply(&self, left: Matrix, steps: &[Step], out: &mut [f32], threads: &Threads) {
        let (rows, stride) = (left.rows(), self.columns());
        assert!(left.has_dense_rows() && left.columns() == self.depth() && out.len() == rows * stride);
        if rows == 0 {
            return;
        }
        let epilogue = Epilogue::unfused(self.weights.isa, steps, rows, stride).fuse_residual().fuse_bounds();
        let output = Output::Floats(out.as_mut_ptr());
        let threads = threads.for_work(rows.max(2).saturating_mul(self.weights.work()));
        if threads.count() == 1 {
            // SAFETY: the output has been checked, and is this thread's.
            return threads.run(1, &|_| unsafe { self.run_task(left, 0..rows, 0..stride, &epilogue, &output) });
        }
        // Each task encodes its own rows, which takes as long as this many columns.
        let needs = Needs { pixel_overhead: 32, ..Needs::of_product(self.weights.granule()) };
        let split = Split::new([1, 1, 1, rows], stride, &needs, threads);
        threads.run(split.tasks(), &|task| {
            let ([.., rows], columns) = split.task(task);
            // SAFETY: the output has been checked, and the tasks write disjoint parts.
            unsafe { self.run_task(left, rows, columns, &epilogue, &output) }
        });
    }

    unsafe fn run_task(
        &self,
        left: Matrix,
        rows: Range<usize>,
        columns: Range<usize>,
        epilogue: &Epilogue,
        output: &Output,
    ) {
        let (pitch, gains) = (self.depth().next_multiple_of(MAX_PANEL), self.gains.as_deref());
        let mut levels = [Levels { step: 1.0, zero: 0 }; BLOCK_ROWS];
        with_scratch(rows.len().min(BLOCK_ROWS) * pitch, |codes: &mut [u8]| {
            for first_row in rows.clone().step_by(BLOCK_ROWS) {
                let count = BLOCK_ROWS.min(rows.end - first_row);
                with_integers!(self.weights.unit, |s| {
                    // Two loops, so that no row waits for the division of its own.
                    for (row, levels) in levels[..count].iter_mut().enumerate() {
                        *levels = match self.levels {
                            Some(fixed) => fixed,
                            None => Levels::fitted(s, left.row(first_row + row), gains),
                        };
                    }
                    for (row, codes) in codes.chunks_exact_mut(pitch).take(count).enumerate() {
                        match self.levels {
                            Some(fixed) => fixed.encode_with(s, left.row(first_row + row), gains, codes),
                            None => levels[row].encode_fitted(s, left.row(first_row + row), gains, codes),
                        }
                    }
                });
                let starts = Starts::Every(pitch);
                let rows = Rows { values: codes, count, starts, segments: &[0], segment_len: self.depth() };
                let finish = Finish::new(InputLevels::PerRow(&levels), &self.bias, epilogue, *output, first_row);
                // SAFETY: the caller vouches for this part of the output.
                unsafe { self.weights.multiply(&rows, columns.clone(), &finish, epilogue) };
            }
        });
    }
}

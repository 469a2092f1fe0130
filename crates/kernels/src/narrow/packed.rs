//! Weights in panels, and one thread's share of a product with them.

use std::ops::Range;

use super::finish::Finish;
use super::tile::{self, Job};
use super::unit::{FOURS, Integers, MOST_LOAD, STEP, Unit, with_integers};
use crate::epilogue::Epilogue;
use crate::gemm::block::{Rows, Starts};
use crate::memory::{AlignedBuffer, with_scratch};
use crate::simd::Isa;

/// No sum of this many products overflows.
pub const MOST_DEPTH: usize = 1 << 16;
/// Weights of at most this many bytes stay in the second-level cache. Few rows at a time then stay in the first.
const SMALL_WEIGHTS: usize = 160 << 10;
const FEW_ROWS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    /// Every four is within [`MOST_LOAD`].
    Light,
    Full,
    /// Each column reads its own position in each run.
    Depthwise,
}

#[derive(Debug)]
pub(super) struct Packed {
    pub isa: Isa,
    pub unit: Unit,
    pub method: Method,
    /// A row of the left operand consists of runs that each lie in one piece.
    pub runs: usize,
    pub run_len: usize,
    pub columns: usize,
    pub panel_width: usize,
    /// One panel after the other, as `i32`. A run is filled up to whole steps with zeros.
    values: AlignedBuffer,
    /// The sum of each column's codes, for whole panels.
    pub totals: Vec<i32>,
    pub scales: Vec<f32>,
}

impl Packed {
    fn empty(method: Method, codes: &[i8], scales: &[f32], runs: usize, run_len: usize) -> Self {
        let isa = Isa::current();
        let unit = Unit::of(isa);
        let (columns, panel_width) = (scales.len(), unit.widths()[0]);
        assert!((1..=MOST_DEPTH).contains(&(codes.len() / columns)) && codes.len().is_multiple_of(columns));
        let mut totals = vec![0; columns.next_multiple_of(panel_width)];
        for row in codes.chunks_exact(columns) {
            totals.iter_mut().zip(row).for_each(|(total, &code)| *total += i32::from(code));
        }
        let (values, scales) = (AlignedBuffer::default(), scales.to_vec());
        let mut packed = Self { isa, unit, method, runs, run_len, columns, panel_width, values, totals, scales };
        packed.values = AlignedBuffer::zeroed(columns.div_ceil(panel_width) * packed.panel_len());
        packed
    }

    /// `codes` has a row for each position of each run.
    pub fn product(codes: &[i8], scales: &[f32], run_len: usize) -> Self {
        let columns = scales.len();
        assert!(codes.len().is_multiple_of(run_len * columns));
        let mut packed = Self::empty(Method::Light, codes, scales, codes.len() / columns / run_len, run_len);
        let (width, panel_len) = (packed.panel_width, packed.panel_len());
        let values: &mut [[i8; 4]] = bytemuck::cast_slice_mut(&mut packed.values);
        let steps = codes.chunks_exact(run_len * columns).flat_map(|run| run.chunks(STEP * columns));
        for (step, rows) in steps.enumerate() {
            for column in 0..columns {
                let own: [i8; STEP] = std::array::from_fn(|k| rows.get(k * columns + column).copied().unwrap_or(0));
                let at = column / width * panel_len + step * 2 * width + column % width;
                [values[at], values[at + width]] = bytemuck::cast(own);
                let load =
                    |four: [usize; 4], sign: i32| four.map(|k| (sign * i32::from(own[k])).max(0)).iter().sum::<i32>();
                if FOURS.into_iter().any(|four| load(four, 1).max(load(four, -1)) > MOST_LOAD) {
                    packed.method = Method::Full;
                }
            }
        }
        packed
    }

    /// `codes` has a row for each tap.
    pub fn depthwise(codes: &[i8], scales: &[f32]) -> Self {
        let columns = scales.len();
        let mut packed = Self::empty(Method::Depthwise, codes, scales, codes.len() / columns, columns);
        let (width, panel_len) = (packed.panel_width, packed.panel_len());
        let unit = packed.unit;
        let values: &mut [i32] = bytemuck::cast_slice_mut(&mut packed.values);
        for (tap, row) in codes.chunks_exact(columns).enumerate() {
            for (column, &code) in row.iter().enumerate() {
                let (lane, weight) = with_integers!(unit, |s| s.tap_weight(code, column % width));
                values[column / width * panel_len + tap * width + lane] = weight;
            }
        }
        packed
    }

    /// How many codes the kernel reads from the start of each run.
    pub fn padded_run_len(&self) -> usize {
        self.run_len.next_multiple_of(if self.method == Method::Depthwise { self.panel_width } else { STEP })
    }

    fn panel_len(&self) -> usize {
        self.runs * self.panel_width * if self.method == Method::Depthwise { 1 } else { self.padded_run_len() / 4 }
    }

    pub fn panel(&self, column: usize) -> &[i32] {
        &bytemuck::cast_slice(&self.values)[column / self.panel_width * self.panel_len()..][..self.panel_len()]
    }

    /// Tasks are cut at multiples of so many columns.
    pub fn granule(&self) -> usize {
        match (self.method, self.unit.widths()) {
            // Each task copies the pixels that it reads whole, so depthwise ones had better not share them.
            (Method::Depthwise, _) => self.columns,
            (_, [_, strip]) if self.columns.is_multiple_of(2 * strip) || self.columns > 8 * strip => strip,
            (_, [panel, _]) => panel,
        }
    }

    /// The multiply-adds of a row, weighted so that they take about as long as those of floats.
    pub fn work(&self) -> usize {
        let depth = if self.method == Method::Depthwise { 2 * self.runs } else { self.runs * self.run_len / 2 };
        (depth + 8) * self.columns
    }

    /// Computes some columns, which start at a panel, and applies the steps that `epilogue` has not fused. A segment
    /// of `rows` is one run or several.
    ///
    /// # Safety
    /// The output of `finish` must hold these rows, and nothing else may use these columns of them meanwhile.
    pub unsafe fn multiply(&self, rows: &Rows<u8>, columns: Range<usize>, finish: &Finish, epilogue: &Epilogue) {
        let per_segment = rows.segment_len / self.run_len;
        assert!(rows.segments.len() * per_segment == self.runs && columns.end <= self.columns);
        with_scratch(self.runs + rows.count, |table: &mut [usize]| {
            let (runs, starts) = table.split_at_mut(self.runs);
            for (index, run) in runs.iter_mut().enumerate() {
                *run = rows.segments[index / per_segment] + index % per_segment * self.run_len;
            }
            match rows.starts {
                Starts::At(listed) => starts.copy_from_slice(&listed[..rows.count]),
                Starts::Every(stride) => starts.iter_mut().enumerate().for_each(|(row, start)| *start = row * stride),
            }
            let last = |offsets: &[usize]| offsets.iter().copied().max().unwrap_or(0);
            let reach = last(starts) + last(runs) + self.padded_run_len();
            let run = |codes: &[u8]| {
                let is_small = columns.len().div_ceil(self.panel_width) * 4 * self.panel_len() <= SMALL_WEIGHTS;
                let block = if is_small { FEW_ROWS } else { rows.count.max(1) };
                for (index, starts) in starts.chunks(block).enumerate() {
                    let job = Job { weights: self, codes, starts, runs, first_row: index * block, finish };
                    // SAFETY: the codes reach as far as any row reads, and the caller vouches for the output.
                    unsafe { tile::run(&job, columns.clone()) };
                    // SAFETY: these are the rows that have just been written.
                    unsafe {
                        finish.apply_rest(epilogue, job.first_row..job.first_row + starts.len(), columns.clone())
                    };
                }
            };
            if reach <= rows.values.len() {
                return run(rows.values);
            }
            // What is read past the last run meets zeros, but has to be there.
            with_scratch(reach, |longer| {
                longer[..rows.values.len()].copy_from_slice(rows.values);
                run(longer);
            });
        });
    }
}

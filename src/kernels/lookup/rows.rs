//! Columns that need no reduction: gathered rows, copies, one-hot vectors and thin products.

use super::block::{Strip, put_run};
use super::table::{BadId, Table};
use crate::kernels::simd::{Simd, prefetch};

/// Rows are found this many at a time, so that all their cache misses are under way before the first is read.
const BATCH: usize = 32;
const LINE_FLOATS: usize = 16;

/// Puts the rows of `ids` side by side, as many to a row of `strip` as fill it.
#[inline(always)]
pub fn gather<S: Simd>(s: S, table: Table, ids: &[i64], mut strip: Strip) -> Result<(), BadId> {
    let (width, adds) = (table.width(), strip.adds());
    let (mut row, mut at) = (0, 0);
    let mut found: [&[f32]; BATCH] = [&[]; BATCH];
    for ids in ids.chunks(BATCH) {
        for (found, &id) in found.iter_mut().zip(ids) {
            *found = table.row(id)?;
            prefetch(found.as_ptr());
            prefetch(found.as_ptr().wrapping_add(width.min(2 * LINE_FLOATS) - 1));
        }
        for from in &found[..ids.len()] {
            let to = &mut strip.row(row)[at..at + width];
            let scale = table.scale(from);
            if scale == 1.0 {
                put_run(s, to, from, adds);
            } else {
                put_scaled(to, from, scale, adds);
            }
            at += width;
            if at == strip.width() {
                (row, at) = (row + 1, 0);
            }
        }
    }
    Ok(())
}

#[inline(never)]
fn put_scaled(to: &mut [f32], from: &[f32], scale: f32, adds: bool) {
    for (to, from) in to.iter_mut().zip(from) {
        *to = if adds { *to + from * scale } else { from * scale };
    }
}

/// Copies `rows` rows that start every `stride` elements of `from`.
#[inline(always)]
pub fn copy<S: Simd>(s: S, from: &[f32], stride: usize, rows: usize, mut strip: Strip) {
    let adds = strip.adds();
    for row in 0..rows {
        put_run(s, strip.row(row), &from[row * stride..], adds);
    }
}

/// Multiplies `rows` rows of `depth` numbers by a `depth` x `strip.width()` matrix that is too small for a GEMM.
pub fn multiply(from: &[f32], matrix: &[f32], depth: usize, rows: usize, mut strip: Strip) {
    let (width, adds) = (strip.width(), strip.adds());
    for row in 0..rows {
        let from = &from[row * depth..][..depth];
        for (column, to) in strip.row(row).iter_mut().enumerate() {
            let product: f32 = from.iter().enumerate().map(|(k, x)| x * matrix[k * width + column]).sum();
            *to = if adds { *to + product } else { product };
        }
    }
}

/// Counts each of a row's ids below `depth`: all in one vector, or each in a vector of its own if the strip has room.
pub fn count(ids: &[i64], offsets: &[usize], depth: usize, mut strip: Strip) {
    let (adds, step) = (strip.adds(), if strip.width() > depth { depth } else { 0 });
    for (row, bag) in offsets.windows(2).enumerate() {
        let to = strip.row(row);
        if !adds {
            to.fill(0.0);
        }
        for (position, &id) in ids[bag[0]..bag[1]].iter().enumerate() {
            if (id as u64) < depth as u64 {
                to[position * step + id as usize] += 1.0;
            }
        }
    }
}

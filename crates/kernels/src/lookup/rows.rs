//! Columns that need no reduction: gathered rows, copies, scaled vectors and one-hot vectors.
//!
//! The loops are compiled for each common width, where a move is a few instructions and no call.

use super::block::Strip;
use super::combine::{AHEAD, ask_for_row};
use super::element::Element;
use super::table::{BadId, Table, row_of};
use crate::memory::{CACHE_LINE, LINE_FLOATS};
use crate::simd::{Isa, Simd, prefetch, with_simd};

/// Evaluates the body with `$width` and `$adds` as constants, where they are common ones.
macro_rules! specialized {
    (|$width:ident, $adds:ident| $body:expr) => {
        specialized!($width, $adds, $body, (1, true) (1, false) (4, false) (8, false) (16, false) (32, false))
    };
    ($width:ident, $adds:ident, $body:expr, $(($known:literal, $adding:literal))*) => {
        match ($width, $adds) {
            $(($known, $adding) => {
                let ($width, $adds) = ($known, $adding);
                $body
            })*
            _ => $body,
        }
    };
}

#[inline(always)]
pub(super) fn put(to: &mut [f32], from: &[f32], adds: bool) {
    if adds {
        to.iter_mut().zip(from).for_each(|(to, from)| *to += from);
    } else {
        to.copy_from_slice(from);
    }
}

/// Puts the rows of `ids` side by side, as many to a row of `strip` as fill it.
pub fn gather(table: Table, ids: &[i64], strip: &mut Strip) -> Result<(), BadId> {
    let (width, adds) = (table.width(), strip.adds());
    match table.plain().filter(|_| strip.width() == width) {
        Some(values) => gather_one_each(values, ids, strip, put, |id| Err(BadId(id))),
        None => specialized!(|width, adds| gather_ahead(table, width, ids, strip, adds)),
    }
}

/// Like [`gather`], for a table of any element type.
pub fn gather_widened<E: Element>(isa: Isa, table: Table<E>, ids: &[i64], strip: &mut Strip) -> Result<(), BadId> {
    match table.plain().filter(|_| strip.width() == table.width()) {
        Some(values) => widen_one_each(isa, values, ids, strip, &|id| Err(BadId(id))),
        None => with_simd!(isa, |s| widen_rows(s, table, ids, strip)),
    }
}

/// Like [`gather_one_each`], for a table of any element type.
pub(super) fn widen_one_each<'a, E: Element>(
    isa: Isa,
    values: &'a [E],
    ids: &[i64],
    strip: &mut Strip,
    otherwise: &dyn Fn(i64) -> Result<Option<&'a [E]>, BadId>,
) -> Result<(), BadId> {
    with_simd!(isa, |s| gather_one_each(
        values,
        ids,
        strip,
        #[inline(always)]
        |to: &mut [f32], from: &[E], adds| put_widened(s, to, from, E::scale(from), adds),
        otherwise
    ))
}

#[inline(always)]
fn put_widened<S: Simd, E: Element>(s: S, to: &mut [f32], from: &[E], scale: f32, adds: bool) {
    if let [to] = to {
        return *to = if adds { *to + from[0].widen() * scale } else { from[0].widen() * scale };
    }
    let from = &from[..to.len()];
    for (to, from) in to.chunks_mut(S::LANES).zip(from.chunks(S::LANES)) {
        let value = s.mul(E::load(s, from), s.splat(scale));
        let value = if adds { s.add(s.load(to), value) } else { value };
        s.store(to, value);
    }
}

#[inline(always)]
fn widen_rows<S: Simd, E: Element>(s: S, table: Table<E>, ids: &[i64], strip: &mut Strip) -> Result<(), BadId> {
    let (width, adds) = (table.width(), strip.adds());
    let per_row = strip.width() / width;
    for (position, &id) in ids.iter().enumerate() {
        if let (Some(values), Some(&later)) = (table.plain(), ids.get(position + AHEAD)) {
            ask_for_row(values.as_ptr(), table.stride(), later);
        }
        let from = table.row(id)?;
        put_widened(
            s,
            strip.part(position / per_row, position % per_row * width, width),
            from,
            table.scale(from),
            adds,
        );
    }
    Ok(())
}

/// Puts one row of a whole table in each row of `strip`. `otherwise` gives the row of an id that has none, or no row.
#[inline(always)]
pub(super) fn gather_one_each<'a, E: Element>(
    values: &'a [E],
    ids: &[i64],
    strip: &mut Strip,
    put: impl Fn(&mut [f32], &[E], bool),
    otherwise: impl Fn(i64) -> Result<Option<&'a [E]>, BadId>,
) -> Result<(), BadId> {
    let (width, adds) = (strip.width(), strip.adds());
    specialized!(|width, adds| {
        let stride = width + E::TRAILER;
        let ask_for = |&id: &i64| {
            let row = values.as_ptr().wrapping_add((id as usize).wrapping_mul(stride));
            let line = CACHE_LINE / size_of::<E>();
            (0..stride.min(4 * line)).step_by(line).for_each(|at| prefetch(row.wrapping_add(at)));
            if !stride.is_power_of_two() {
                prefetch(row.wrapping_add(stride).wrapping_sub(1));
            }
        };
        ids.iter().take(AHEAD).skip(1).for_each(ask_for);
        for (row, &id) in ids.iter().enumerate() {
            ids.get(row + AHEAD).into_iter().for_each(ask_for);
            let to = strip.part(row, 0, width);
            match row_of(values, stride, id as u64).map_or_else(|| otherwise(id), |found| Ok(Some(found)))? {
                Some(from) => put(to, &from[..stride], adds),
                None if adds => {}
                None => to.fill(0.0),
            }
        }
    });
    Ok(())
}

#[inline(always)]
fn gather_ahead(table: Table, width: usize, ids: &[i64], strip: &mut Strip, adds: bool) -> Result<(), BadId> {
    let mut found: [&[f32]; AHEAD] = [&[]; AHEAD];
    let (lag, mut row, mut at) = (AHEAD.min(ids.len()), 0, 0);
    for position in 0..ids.len() + lag {
        if let Some(earlier) = position.checked_sub(lag) {
            let (from, to) = (&found[earlier % AHEAD][..width], strip.part(row, at, width));
            match table.scale(from) {
                1.0 => put(to, from, adds),
                scale => put_scaled(to, from, scale, adds),
            }
            (row, at) = if at + width == strip.width() { (row + 1, 0) } else { (row, at + width) };
        }
        if let Some(&id) = ids.get(position) {
            let from = table.row(id)?;
            (0..width.min(4 * LINE_FLOATS))
                .step_by(LINE_FLOATS)
                .for_each(|at| prefetch(from.as_ptr().wrapping_add(at)));
            found[position % AHEAD] = from;
        }
    }
    Ok(())
}

#[inline]
fn put_scaled(to: &mut [f32], from: &[f32], scale: f32, adds: bool) {
    for (to, from) in to.iter_mut().zip(from) {
        *to = if adds { *to + from * scale } else { from * scale };
    }
}

/// Copies `rows` rows that start every `stride` elements of `from`.
pub fn copy(from: &[f32], stride: usize, rows: usize, strip: &mut Strip) {
    let (width, adds) = (strip.width(), strip.adds());
    specialized!(|width, adds| for row in 0..rows {
        put(strip.part(row, 0, width), &from[row * stride..][..width], adds);
    });
}

/// Puts `vector` times each of `factors` in a row, as a linear model does with a number.
pub fn scale(factors: &[f32], vector: &[f32], strip: &mut Strip) {
    let adds = strip.adds();
    factors.iter().enumerate().for_each(|(row, &factor)| put_scaled(strip.row(row), vector, factor, adds));
}

/// Counts each of a row's ids below `depth`: all in one vector, or each in a vector of its own if the strip has room.
pub fn count(ids: &[i64], offsets: &[usize], depth: usize, strip: &mut Strip) {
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

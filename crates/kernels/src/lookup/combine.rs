//! Sums the table rows of each bag of ids, with the accumulators in registers.
//!
//! A bag is summed in the order of its entries by one thread, so the result does not depend on how rows are split.

use super::block::Strip;
use super::element::Element;
use super::plain;
use super::rows::{gather_one_each, put, widen_one_each};
use super::table::{BadId, Table};
use crate::memory::LINE_FLOATS;
use crate::simd::{Isa, Simd, prefetch, with_simd};

/// How many entries ahead a row is asked for.
pub(super) const AHEAD: usize = 32;
/// A shorter bag is summed as fast as it is compared.
const FEWEST_COMPARED_IDS: usize = 4;

/// Bag `r` holds the entries `offsets[r]..offsets[r + 1]`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bags<'a> {
    pub offsets: &'a [usize],
    pub ids: &'a [i64],
    pub weights: Option<&'a [f32]>,
    /// Whether bag `r` is known to hold just the entry `r`.
    pub one_each: bool,
}

impl Bags<'_> {
    /// Whether a bag is long, and gives what the one before it gave. Clients send one user's history in every row.
    #[inline(always)]
    pub(super) fn repeats(&self, index: usize) -> bool {
        let Bags { offsets, ids, weights, .. } = *self;
        let bag = |index: usize| &ids[offsets[index]..offsets[index + 1]];
        index > 0
            && offsets[index + 1] - offsets[index] >= FEWEST_COMPARED_IDS
            && ids[offsets[index]] == ids[offsets[index - 1]]
            && weights.is_none()
            && bag(index) == bag(index - 1)
    }
}

/// The entries that take no part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skip {
    Nothing,
    NegativeIds,
    /// Also those whose weight is not above zero.
    NegativeIdsAndWeights,
    /// Their ids must have rows all the same.
    ZeroWeights,
}

/// What a bag's sum is divided by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Divide {
    Not,
    /// The sum of the weights. Division by zero gives zero.
    ByTotal,
    /// The root of the sum of their squares. Division by zero gives zero.
    ByRoot,
    /// The sum of the weights and this number, even if that is zero.
    ByTotalPlus(f32),
}

#[derive(Clone, Copy, Debug)]
pub struct Reduction {
    pub skip: Skip,
    pub divide: Divide,
    /// The id that stands in for a bag with no entries left.
    pub filler: Option<i64>,
    /// Whether such a bag gives zeros anyway, once the filler is known to have a row.
    pub zero_filled: bool,
}

/// Puts the reduction of each bag in a row of `strip`.
#[inline(always)]
pub fn combine(isa: Isa, table: Table, &bags: &Bags, how: &Reduction, strip: &mut Strip) -> Result<(), BadId> {
    match (table.plain().filter(|_| bags.weights.is_none()), how.filler) {
        // Every combiner of a safe lookup leaves one row as it is.
        (Some(values), Some(filler)) if bags.one_each => {
            gather_one_each(values, bags.ids, strip, put, |id| how.stand_in(table, id, filler))
        }
        (Some(values), _) if table.width() == 1 => combine_numbers(values, bags, how, strip),
        _ => combine_widened(isa, table, bags, how, strip),
    }
}

/// Like [`combine`], for a table of any element type.
pub fn combine_widened<E: Element>(
    isa: Isa,
    table: Table<E>,
    bags: Bags,
    how: &Reduction,
    strip: &mut Strip,
) -> Result<(), BadId> {
    if let (Some(values), Some(filler), None, true) = (table.plain(), how.filler, bags.weights, bags.one_each) {
        return widen_one_each(isa, values, bags.ids, strip, &|id| how.stand_in(table, id, filler));
    }
    let done = match (table.plain(), bags.weights, strip.adds()) {
        (Some(values), None, false) => plain::combine(isa, values, &bags, how, strip),
        _ => 0,
    };
    if done + 1 >= bags.offsets.len() {
        return Ok(());
    }
    let first = Pass { table, bags: Bags { offsets: &bags.offsets[done..], ..bags }, how, start: 0 };
    with_simd!(isa, |s| combine_vectors(s, &first, &mut strip.without_rows(done)))
}

/// Asks for the rows of a whole table that a kernel reads before its own looking ahead takes effect.
#[inline]
pub fn ask_for_first_rows(table: &[u8], row_bytes: usize, ids: &[i64]) {
    ids.iter().take(AHEAD).for_each(|&id| ask_for_row(table.as_ptr(), row_bytes, id));
}

/// Any id will do, since asking for an address never faults.
#[inline(always)]
pub(super) fn ask_for_row<E>(table: *const E, stride: usize, id: i64) {
    let row = table.wrapping_add((id as usize).wrapping_mul(stride));
    let line = LINE_FLOATS * size_of::<f32>() / size_of::<E>();
    prefetch(row);
    prefetch(row.wrapping_add(stride.min(2 * line)).wrapping_sub(1));
}

#[inline(always)]
fn combine_vectors<S: Simd, E: Element>(s: S, first: &Pass<E>, strip: &mut Strip) -> Result<(), BadId> {
    let width = first.table.width();
    let mut start = 0;
    while start < width {
        let pass = Pass { start, ..*first };
        let is_wide = size_of::<E>() == size_of::<f32>();
        start += match first.table.plain() {
            Some(values) if first.bags.weights.is_none() => pass.run_whole::<S, false>(s, values, strip)?,
            Some(values) => pass.run_whole::<S, true>(s, values, strip)?,
            None if is_wide && width - start > 2 * S::LANES => pass.run::<S, 4, _>(s, General, strip)?,
            None => pass.run::<S, 2, _>(s, General, strip)?,
        };
    }
    Ok(())
}

/// An entry that takes part.
struct WeightedRow<'a, E> {
    row: &'a [E],
    weight: f32,
    /// The weight and the row's own scale.
    factor: f32,
}

/// Finds the entries, so that the common case is compiled without the tests of the others.
trait Reader<'a, E>: Copy {
    /// Whether every vector of a pass lies wholly within the row.
    const FULL: bool;
    /// Whether there may be weights.
    const WEIGHTED: bool;
    /// `id` is that of the entry at `at`.
    fn entry(self, pass: &Pass<'a, E>, at: usize, id: i64) -> Result<Option<WeightedRow<'a, E>>, BadId>;
}

/// All that the loop over a bag needs, by value, so that it stays in registers.
#[derive(Clone, Copy)]
struct Rows<'a, E> {
    values: &'a [E],
    width: usize,
    /// How many whole rows the values hold.
    count: usize,
    /// The first column that is read.
    first: usize,
    /// For each entry, the id to ask for.
    later_ids: &'a [i64],
}

/// One shard and no clipping.
#[derive(Clone, Copy)]
struct Whole<'a, E, const FULL: bool, const WEIGHTED: bool>(Rows<'a, E>);

impl<'a, E: Element, const FULL: bool, const WEIGHTED: bool> Reader<'a, E> for Whole<'a, E, FULL, WEIGHTED> {
    const FULL: bool = FULL;
    const WEIGHTED: bool = WEIGHTED;

    #[inline(always)]
    fn entry(self, pass: &Pass<'a, E>, at: usize, id: i64) -> Result<Option<WeightedRow<'a, E>>, BadId> {
        let Rows { values, width, count, first, later_ids } = self.0;
        let stride = width + E::TRAILER;
        if let Some(&later) = later_ids.get(at) {
            ask_for_row(values.as_ptr().wrapping_add(first), stride, later);
        }
        // SAFETY: the values hold `count` rows.
        let row = ((id as u64) < count as u64)
            .then(|| unsafe { values.get_unchecked(id as usize * stride..).get_unchecked(..stride) });
        match row {
            row if WEIGHTED => pass.weighed(at, row, E::scale),
            Some(row) => Ok(Some(WeightedRow { row, weight: 1.0, factor: E::scale(row) })),
            None => pass.how.excuse(id).map(|()| None),
        }
    }
}

#[derive(Clone, Copy)]
struct General;

impl<'a, E: Element> Reader<'a, E> for General {
    const FULL: bool = false;
    const WEIGHTED: bool = true;

    #[inline(always)]
    fn entry(self, pass: &Pass<'a, E>, at: usize, id: i64) -> Result<Option<WeightedRow<'a, E>>, BadId> {
        pass.weighed(at, pass.table.row(id).ok(), |row| pass.table.scale(row))
    }
}

impl Reduction {
    /// Lets an id without a row pass if it is one that is skipped.
    #[inline(always)]
    fn excuse(&self, id: i64) -> Result<(), BadId> {
        let skipped = id < 0 && matches!(self.skip, Skip::NegativeIds | Skip::NegativeIdsAndWeights);
        if skipped { Ok(()) } else { Err(BadId(id)) }
    }

    /// The row for a bag whose only id has none, or `None` for zeros.
    #[inline(always)]
    fn stand_in<'a, E: Element>(&self, table: Table<'a, E>, id: i64, filler: i64) -> Result<Option<&'a [E]>, BadId> {
        let row = self.excuse(id).and_then(|()| table.row(filler))?;
        Ok((!self.zero_filled).then_some(row))
    }

    /// The divisor of a bag, or `None` if the result is zero.
    #[inline(always)]
    pub(super) fn divisor(&self, total: f32, squares: f32) -> Option<f32> {
        match self.divide {
            Divide::Not => Some(1.0),
            Divide::ByTotal => (total != 0.0).then_some(total),
            Divide::ByRoot => (squares != 0.0).then(|| squares.sqrt()),
            Divide::ByTotalPlus(epsilon) => Some(total + epsilon),
        }
    }
}

/// One walk over the bags, for as many of the table's columns from `start` on as the accumulators hold.
struct Pass<'a, E> {
    table: Table<'a, E>,
    bags: Bags<'a>,
    how: &'a Reduction,
    start: usize,
}

impl<'a, E: Element> Pass<'a, E> {
    /// The entry at `at`, whose id has this row or none.
    #[inline(always)]
    fn weighed(
        &self,
        at: usize,
        row: Option<&'a [E]>,
        scale: impl FnOnce(&[E]) -> f32,
    ) -> Result<Option<WeightedRow<'a, E>>, BadId> {
        let weight = self.bags.weights.map_or(1.0, |weights| weights[at]);
        match row {
            _ if self.how.skip == Skip::NegativeIdsAndWeights && (weight <= 0.0 || weight.is_nan()) => Ok(None),
            Some(_) if self.how.skip == Skip::ZeroWeights && weight == 0.0 => Ok(None),
            Some(row) => Ok(Some(WeightedRow { row, weight, factor: weight * scale(row) })),
            None => self.how.excuse(self.bags.ids[at]).map(|()| None),
        }
    }

    /// Takes as many whole vectors as are left, or else the rest of the row.
    #[inline(always)]
    fn run_whole<S: Simd, const WEIGHTED: bool>(
        &self,
        s: S,
        values: &'a [E],
        strip: &mut Strip,
    ) -> Result<usize, BadId> {
        let (width, ids) = (self.table.width(), self.bags.ids);
        let later_ids = ids.get(AHEAD..).unwrap_or_default();
        let rows = Rows { values, width, count: values.len() / self.table.stride(), first: self.start, later_ids };
        let full = Whole::<E, true, WEIGHTED>(rows);
        match (self.table.width() - self.start) / S::LANES {
            4.. => self.run::<S, 4, _>(s, full, strip),
            2.. => self.run::<S, 2, _>(s, full, strip),
            1 => self.run::<S, 1, _>(s, full, strip),
            0 => self.run::<S, 1, _>(s, Whole::<E, false, WEIGHTED>(rows), strip),
        }
    }

    /// Returns how many columns it has covered.
    #[inline(always)]
    fn run<S: Simd, const N: usize, R: Reader<'a, E>>(
        &self,
        s: S,
        reader: R,
        strip: &mut Strip,
    ) -> Result<usize, BadId> {
        let (adds, start) = (strip.adds(), self.start);
        let covered = if R::FULL { N * S::LANES } else { (self.table.width() - start).min(N * S::LANES) };
        assert!(start + covered <= self.table.width());
        let lanes = |vector: usize| (vector * S::LANES).min(covered)..((vector + 1) * S::LANES).min(covered);
        for (index, bag) in self.bags.offsets.windows(2).enumerate() {
            if !adds && self.bags.repeats(index) {
                strip.repeat_row(index, self.start..self.start + covered);
                continue;
            }
            let mut sums = [s.zero(); N];
            let (mut count, mut total, mut squares) = (0_usize, 0.0, 0.0);
            for (at, &id) in (bag[0]..).zip(&self.bags.ids[bag[0]..bag[1]]) {
                let Some(WeightedRow { row, weight, factor }) = reader.entry(self, at, id)? else { continue };
                // SAFETY: a row has the table's width, within which the pass ends.
                let row = unsafe { row.get_unchecked(start..start + covered) };
                for (vector, sum) in sums.iter_mut().enumerate() {
                    *sum = s.mul_add(E::load(s, &row[lanes(vector)]), s.splat(factor), *sum);
                }
                count += 1;
                if R::WEIGHTED {
                    (total, squares) = (total + weight, squares + weight * weight);
                }
            }
            if self.bags.weights.is_none() {
                (total, squares) = (count as f32, count as f32);
            }
            if let (0, Some(filler)) = (count, self.how.filler) {
                let row = self.table.row(filler)?;
                if !self.how.zero_filled {
                    let (scale, row) = (s.splat(self.table.scale(row)), &row[self.start..][..covered]);
                    for (vector, sum) in sums.iter_mut().enumerate() {
                        *sum = s.mul(E::load(s, &row[lanes(vector)]), scale);
                    }
                    (total, squares) = (1.0, 1.0);
                }
            }
            let divisor = self.how.divisor(total, squares);
            let to = &mut strip.row(index)[self.start..][..covered];
            for (vector, &sum) in sums.iter().enumerate() {
                let value = match divisor {
                    Some(1.0) => sum,
                    Some(divisor) => s.div(sum, s.splat(divisor)),
                    None => s.zero(),
                };
                let to = &mut to[lanes(vector)];
                let value = if adds { s.add(s.load(to), value) } else { value };
                s.store(to, value);
            }
        }
        Ok(covered)
    }
}

/// A table of width one, as in a linear model.
fn combine_numbers(values: &[f32], bags: Bags, how: &Reduction, strip: &mut Strip) -> Result<(), BadId> {
    let number = |id: i64| values.get(usize::try_from(id).ok()?).copied();
    let adds = strip.adds();
    for (index, bag) in bags.offsets.windows(2).enumerate() {
        let (mut sum, mut count) = (0.0, 0_usize);
        for &id in &bags.ids[bag[0]..bag[1]] {
            match number(id) {
                Some(value) => (sum, count) = (sum + value, count + 1),
                None => how.excuse(id)?,
            }
        }
        if let (0, Some(filler)) = (count, how.filler) {
            let value = number(filler).ok_or(BadId(filler))?;
            (sum, count) = if how.zero_filled { (0.0, 0) } else { (value, 1) };
        }
        if how.divide != Divide::Not {
            sum = how.divisor(count as f32, count as f32).map_or(0.0, |divisor| sum / divisor);
        }
        let to = &mut strip.row(index)[0];
        *to = if adds { *to + sum } else { sum };
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::table::{Partition, TableLayout};
    use super::*;

    const SAFE_MEAN: Reduction =
        Reduction { skip: Skip::NegativeIds, divide: Divide::ByTotal, filler: Some(2), zero_filled: false };

    /// Element `c` of row `r` is `r * 100 + c`. The strip lies between two elements that must stay as they are.
    fn combined(isa: Isa, width: usize, bags: Bags, how: Reduction) -> Result<Vec<Vec<f32>>, BadId> {
        let values: Vec<f32> = (0..5 * width).map(|i| (i / width * 100 + i % width) as f32).collect();
        let table = Table { layout: &TableLayout::new(1, Partition::Mod, width, None), shards: &[&values] };
        let mut block = vec![-1.0; (bags.offsets.len() - 1) * (width + 2)];
        combine(isa, table, &bags, &how, &mut Strip::new(&mut block, width + 2, 1..width + 1, false))?;
        assert!(block.chunks(width + 2).all(|row| row[0] == -1.0 && row[width + 1] == -1.0));
        Ok(block.chunks(width + 2).map(|row| row[1..=width].to_vec()).collect())
    }

    #[test]
    fn every_width_on_every_instruction_set() {
        let bags = Bags { offsets: &[0, 3, 3, 4], ids: &[1, -1, 4, 3], ..Bags::default() };
        let weighted = Bags { weights: Some(&[3.0, 9.0, 1.0, 2.0]), ..bags };
        Isa::for_each(|isa| {
            for width in (1..=40).chain([63, 64, 65, 130]) {
                let rows = |firsts: [f32; 3]| firsts.map(|x| (0..width).map(|c| x + c as f32).collect()).to_vec();
                assert_eq!(combined(isa, width, bags, SAFE_MEAN), Ok(rows([250.0, 200.0, 300.0])));
                assert_eq!(combined(isa, width, weighted, SAFE_MEAN), Ok(rows([175.0, 200.0, 300.0])));
            }
        });
    }

    #[test]
    fn the_plain_loop_gives_what_the_general_one_does_and_hands_over_where_it_stops() {
        let (offsets, ones) = ([0, 50, 71, 71, 99], [1.0; 99]);
        Isa::for_each(|isa| {
            for (width, last) in [4, 16, 32, 64, 128].into_iter().flat_map(|width| [4, -1, 5].map(|id| (width, id))) {
                let ids: Vec<i64> = (0..98).map(|at| at * at % 5).chain([last]).collect();
                let bags = Bags { offsets: &offsets, ids: &ids, ..Bags::default() };
                for how in [SAFE_MEAN, Reduction { zero_filled: true, divide: Divide::ByRoot, ..SAFE_MEAN }] {
                    let found = combined(isa, width, bags, how);
                    assert_eq!(found, combined(isa, width, Bags { weights: Some(&ones), ..bags }, how));
                    assert_eq!(found.err(), (last == 5).then_some(BadId(5)));
                }
            }
        });
    }

    #[test]
    fn only_a_bag_that_equals_the_one_before_takes_its_sum() {
        let ids = [1, 2, 3, 4, 1, 2, 3, 4, 1, 2, 3, 0, 1, 2, 3, 0, 4];
        let bags = Bags { offsets: &[0, 4, 8, 12, 17], ids: &ids, ..Bags::default() };
        let rows = combined(Isa::current(), 41, bags, SAFE_MEAN).unwrap();
        assert_eq!(
            rows.iter().map(|row| [row[0], row[40]]).collect::<Vec<_>>(),
            [250.0, 250.0, 150.0, 200.0].map(|x| [x, x + 40.0])
        );
    }

    #[test]
    fn an_id_without_a_row_is_reported_unless_skipped() {
        for (width, weights) in [(1, None), (8, None), (8, Some(&[1.0][..]))] {
            let run = |id, how| {
                combined(
                    Isa::current(),
                    width,
                    Bags { offsets: &[0, 1], ids: &[id], weights, one_each: width == 1 },
                    how,
                )
            };
            assert_eq!(run(5, SAFE_MEAN), Err(BadId(5)));
            assert_eq!(run(-1, Reduction { skip: Skip::Nothing, ..SAFE_MEAN }), Err(BadId(-1)));
            assert_eq!(run(-1, Reduction { filler: Some(9), zero_filled: true, ..SAFE_MEAN }), Err(BadId(9)));
            assert_eq!(run(-1, Reduction { zero_filled: true, ..SAFE_MEAN }), Ok(vec![vec![0.0; width]]));
        }
    }
}

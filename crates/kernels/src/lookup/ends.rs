//! Where each row's entries end in a sparse matrix whose entries are in order.

use crate::simd::{Isa, prefetch, repeat, with_simd};

/// Of so many entries, only the first is looked up. A row's end is then searched for among the others.
const CHUNK: usize = 8;
/// How many indices ahead memory is asked for. A block's are too few for the processor to notice the pattern in time.
const AHEAD: usize = 256;

/// An entry has `stride` indices, of which the first is its row. `ends` starts as zeros, and is for the rows from
/// `first_row` on. Says whether the entries are in order and in those rows.
pub fn find_ends(isa: Isa, indices: &[i64], stride: usize, first_row: usize, ends: &mut [usize]) -> bool {
    let has_long_rows = indices.len() / stride >= 4 * ends.len().max(CHUNK);
    match stride {
        1 if has_long_rows => with_simd!(isa, |_s| by_chunks::<1>(indices.as_chunks().0, first_row, ends)),
        2 if has_long_rows => with_simd!(isa, |_s| by_chunks::<2>(indices.as_chunks().0, first_row, ends)),
        _ => one_by_one(indices, stride, first_row, ends),
    }
}

fn one_by_one(indices: &[i64], stride: usize, first_row: usize, ends: &mut [usize]) -> bool {
    let mut previous = 0;
    let in_order = indices.iter().step_by(stride).zip(1..).all(|(&row, seen)| {
        let row = (row as usize).wrapping_sub(first_row);
        std::mem::replace(&mut previous, row) <= row && ends.get_mut(row).map(|end| *end = seen).is_some()
    });
    fill_empty_rows(ends);
    in_order
}

/// There are entries.
#[inline(always)]
fn by_chunks<const STRIDE: usize>(entries: &[[i64; STRIDE]], first_row: usize, ends: &mut [usize]) -> bool {
    let (row, last) = (|entry: &[i64; STRIDE]| (entry[0] as usize).wrapping_sub(first_row), entries.len() - 1);
    let ((earlier, _), (later, _)) = (entries.as_chunks::<CHUNK>(), entries[1..].as_chunks::<CHUNK>());
    let mut signs = [[0; STRIDE]; CHUNK];
    for (index, (earlier, later)) in earlier.iter().zip(later).enumerate() {
        let Some(end) = ends.get_mut(row(&earlier[0])) else { return false };
        *end = index * CHUNK + 1;
        let [earlier, later] = [earlier.as_flattened(), later.as_flattened()];
        repeat!(line < STRIDE => prefetch(later.as_ptr().wrapping_add(AHEAD + line * CHUNK)));
        // No difference overflows while no row is negative.
        repeat!(at < STRIDE * CHUNK => signs.as_flattened_mut()[at] |= later[at] | later[at].wrapping_sub(earlier[at]));
    }
    let rest = &entries[later.len() * CHUNK..];
    // Without this, the compiler leaves out the other indices, and with them the vectors.
    let in_order = std::hint::black_box(signs).iter().all(|signs| signs[0] >= 0) && rest.is_sorted_by_key(row);
    if !in_order || row(&entries[last]) >= ends.len() {
        return false;
    }
    ends[row(&rest[0])] = later.len() * CHUNK + 1;
    fill_empty_rows(ends);
    for (own, end) in ends.iter_mut().enumerate() {
        let mut found = *end;
        for step in [CHUNK / 2, CHUNK / 4, CHUNK / 8] {
            let is_within = row(&entries[(found + step - 1).min(last)]) <= own;
            found = std::hint::select_unpredictable(is_within, found + step, found);
        }
        *end = found.min(entries.len());
    }
    true
}

/// Makes a row whose end is still zero end where the row before it does.
#[inline(always)]
pub fn fill_empty_rows(ends: &mut [usize]) {
    let mut last = 0;
    for end in ends {
        last = last.max(*end);
        *end = last;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ends_are_found_for_any_lengths_and_any_disorder_is_noticed() {
        let mut random = fastrand::Rng::with_seed(1);
        for case in 0..600 {
            let (stride, longest) = (1 + case % 3, [2, 9, 40][random.usize(..3)]);
            let lengths: Vec<usize> = (0..random.usize(1..12)).map(|_| random.usize(..longest)).collect();
            let mut rows: Vec<i64> = lengths.iter().zip(5..).flat_map(|(&len, row)| vec![row; len]).collect();
            if !rows.is_empty() && random.bool() {
                let at = random.usize(..rows.len());
                rows[at] = [rows[at] - 1, rows[at] + 1, i64::MIN, i64::MAX][random.usize(..4)];
            }
            let is_regular = rows.is_sorted() && rows.iter().all(|row| (5..5 + lengths.len() as i64).contains(row));
            let end = |own: usize| rows.iter().filter(|&&row| row <= 5 + own as i64).count();
            let want = is_regular.then(|| Vec::from_iter((0..lengths.len()).map(end)));
            let entry = |&row: &i64| [row, random.i64(..), random.i64(..)].into_iter().take(stride);
            let indices: Vec<i64> = rows.iter().flat_map(entry).collect();
            Isa::for_each(|isa| {
                let mut ends = vec![0; lengths.len()];
                assert_eq!(find_ends(isa, &indices, stride, 5, &mut ends).then_some(ends), want, "{rows:?}");
            });
        }
    }
}

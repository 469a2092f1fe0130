//! The strip of a block of result rows that one column fills.

use std::ops::Range;

/// The same `width` elements of each row of a block.
pub struct Strip<'a> {
    /// Starts at the strip's first element.
    values: &'a mut [f32],
    stride: usize,
    width: usize,
    adds: bool,
}

impl<'a> Strip<'a> {
    /// `columns` of a block whose rows are `stride` long. If it `adds`, what is put there is added to what it holds.
    #[inline(always)]
    pub fn new(block: &'a mut [f32], stride: usize, columns: Range<usize>, adds: bool) -> Self {
        Self { values: block.get_mut(columns.start..).unwrap_or_default(), stride, width: columns.len(), adds }
    }

    #[inline(always)]
    pub fn width(&self) -> usize {
        self.width
    }

    #[inline(always)]
    pub(super) fn adds(&self) -> bool {
        self.adds
    }

    #[inline(always)]
    pub(super) fn row(&mut self, row: usize) -> &mut [f32] {
        self.part(row, 0, self.width)
    }

    /// What is left after the first `count` rows, which are not all.
    #[inline(always)]
    pub(super) fn without_rows(&mut self, count: usize) -> Strip<'_> {
        Strip { values: &mut self.values[count * self.stride..], ..*self }
    }

    /// Copies some columns of the row before `row` into it.
    pub(super) fn repeat_row(&mut self, row: usize, columns: Range<usize>) {
        let before = (row - 1) * self.stride;
        self.values.copy_within(before + columns.start..before + columns.end, row * self.stride + columns.start);
    }

    #[inline(always)]
    pub(super) fn part(&mut self, row: usize, start: usize, len: usize) -> &mut [f32] {
        &mut self.values[row * self.stride + start..][..len]
    }
}

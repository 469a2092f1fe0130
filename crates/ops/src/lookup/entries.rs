//! How many rows a feature has, and where the entries of a row lie among its values.

use std::ops::Range;

use super::group::{Feature, Source};
use crate::Inputs;
use crate::error::{Error, Result, bail, ensure};
use crate::kernels::lookup::ends::find_ends;
use crate::kernels::simd::Isa;
use crate::tensor::Tensor;

/// The row of each entry of a sparse matrix: the first of its `stride` coordinates.
#[derive(Clone, Copy)]
pub struct EntryRows<'a> {
    indices: &'a [i64],
    stride: usize,
    pub len: usize,
}

impl<'a> EntryRows<'a> {
    pub fn of(indices: &'a Tensor, source: &Source) -> Result<Self> {
        let [len, stride] = indices.dims("the indices")?;
        let fits = stride == 2 || (stride > 0 && matches!(source, Source::Segments { .. }));
        ensure!(fits, "the indices cannot have {stride} columns");
        Ok(Self { indices: indices.values()?, stride, len })
    }

    pub fn iter(self, entries: Range<usize>) -> impl Iterator<Item = i64> {
        entries.map(move |entry| self.indices[entry * self.stride])
    }

    /// The entries of some rows, unless they are out of order. `ends` starts as zeros, and gets each row's end among them.
    pub fn find(self, rows: Range<usize>, batch: usize, ends: &mut [usize]) -> Option<Range<usize>> {
        let start = if rows.start == 0 { 0 } else { self.start_of(rows.start, batch) };
        let end = self.start_of(rows.end, batch);
        let indices = self.indices.get(start * self.stride..end * self.stride)?;
        find_ends(Isa::current(), indices, self.stride, rows.start, ends).then_some(start..end)
    }

    /// Where `row` begins, if the entries are in order. If they are not, neighbouring blocks still agree on it.
    fn start_of(self, row: usize, batch: usize) -> usize {
        if row == 0 || row == batch {
            return if row == batch { self.len } else { 0 };
        }
        let (mut low, mut high) = (0, self.len);
        while low < high {
            let middle = low + (high - low) / 2;
            if self.indices[middle * self.stride] < row as i64 { low = middle + 1 } else { high = middle }
        }
        low
    }
}

/// How many rows a feature has. A cross has those of its members.
pub fn row_count(feature: &Feature, inputs: Inputs, flat: bool) -> Result<Option<usize>> {
    let source = &feature.from;
    let count = match *source {
        Source::Dense { values } if flat => inputs.tensor(values)?.len(),
        Source::Dense { values } => match (leading_size(inputs.tensor(values)?)?, feature.weights) {
            (1, Some(weights)) => leading_size(inputs.tensor(weights.values)?)?,
            (rows, _) => rows,
        },
        Source::Padded { values, .. } => leading_size(inputs.tensor(values)?)?,
        Source::Ragged { splits, .. } => {
            let [len] = inputs.tensor(splits)?.dims("the row splits")?;
            len.checked_sub(1).ok_or_else(|| Error::invalid("there must be at least one row split"))?
        }
        Source::Sparse { dense_shape, .. } | Source::Ordered { dense_shape, .. } => {
            let shape = inputs.tensor(dense_shape)?;
            let (&[rows, width], 1) = (shape.values::<i64>()?, shape.rank()) else {
                bail!("the dense shape must be two sizes, but it is {shape:?}")
            };
            let is_valid =
                matches!(source, Source::Ordered { .. }) || (width >= 0 && rows.checked_mul(width).is_some());
            ensure!(rows >= 0 && is_valid, "the dense shape [{rows}, {width}] is not valid");
            rows as usize
        }
        Source::Segments { indices, .. } => {
            let rows = EntryRows::of(inputs.tensor(indices)?, source)?;
            let Some(last) = rows.iter(rows.len.saturating_sub(1)..rows.len).next() else { return Ok(Some(0)) };
            ensure!(last >= 0, "the last entry is in the row {last}");
            last as usize + 1
        }
        Source::Cross { .. } => return Ok(None),
    };
    Ok(Some(count))
}

pub fn leading_size(tensor: &Tensor) -> Result<usize> {
    tensor.shape().first().copied().ok_or_else(|| Error::invalid("expected rows, but found a scalar"))
}

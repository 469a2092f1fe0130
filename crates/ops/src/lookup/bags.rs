//! Makes the bags of each feature for a block of rows, in one thread's scratch.
//!
//! Sparse inputs nearly always come in order, and then a block finds its own entries and reads them where they lie.
//! Anything else is sifted entry by entry, as TensorFlow's ops would, and that needs all rows in one block.

use std::ops::Range;

use super::encode::{Reader, for_each_match, replace_matches};
use super::entries::{EntryRows, row_count};
use super::group::{Input, Literal, Source, Weights};
use super::sift::{SiftedId, sift};
use crate::Inputs;
use crate::error::{Result, bail, ensure};
use crate::kernels::lookup::combine::Bags;
use crate::kernels::lookup::ends::fill_empty_rows;
use crate::kernels::lookup::ids::{Buckets, cross_with};
use crate::tensor::DType;

/// The rows of one task.
#[derive(Clone)]
pub struct Block<'a> {
    pub inputs: Inputs<'a>,
    pub rows: Range<usize>,
    /// The rows of the whole call.
    pub batch: usize,
    /// Whether every element of a dense feature counts as a row.
    pub flat: bool,
    pub most_ids: usize,
}

/// How the making of a block's bags ended, short of an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// The entries are irregular, so they can be told apart only in one block that has all the rows.
    NeedsAllRows,
}

/// The ids and the weights of a block's bags.
struct Entries {
    ids: Place,
    weights: Option<Place>,
}

impl Entries {
    fn unweighted(ids: Place) -> Self {
        Self { ids, weights: None }
    }
}

/// Where one feature's bags are.
struct Span {
    offsets: Range<usize>,
    one_each: bool,
    ids: Place,
    weights: Option<Place>,
}

#[derive(Clone)]
enum Place {
    Scratch(Range<usize>),
    Input(Input, Range<usize>),
}

#[derive(Default)]
pub struct Scratch {
    spans: Vec<Span>,
    offsets: Vec<usize>,
    ids: Vec<i64>,
    weights: Vec<f32>,
    /// Ids on their way into `ids`.
    working: Vec<i64>,
}

impl Block<'_> {
    pub fn check_rows(&self, count: usize) -> Result<()> {
        ensure!(count == self.batch, "it has {count} rows, but the first feature has {}", self.batch);
        Ok(())
    }

    fn elements(&self, per_row: usize) -> Range<usize> {
        self.rows.start * per_row..self.rows.end * per_row
    }

    fn is_whole(&self) -> bool {
        self.rows.len() == self.batch
    }
}

impl Scratch {
    /// Starts a block. Its first offsets serve every feature that has one entry in each row.
    pub fn start(&mut self, block: &Block) {
        self.spans.clear();
        self.offsets.clear();
        self.offsets.extend(0..block.rows.len() + 1);
        self.ids.clear();
        self.weights.clear();
    }

    #[inline(always)]
    pub fn has_one_each(&self, feature: usize) -> bool {
        self.spans[feature].one_each
    }

    /// The bags of a feature that has been added.
    #[inline(always)]
    pub fn bags<'a>(&'a self, feature: usize, inputs: Inputs<'a>) -> Result<Bags<'a>> {
        let span = &self.spans[feature];
        let ids = match span.ids.clone() {
            Place::Scratch(range) => &self.ids[range],
            Place::Input(input, range) => &inputs.tensor(input)?.values()?[range],
        };
        let weights = match span.weights.clone() {
            None => None,
            Some(Place::Scratch(range)) => Some(&self.weights[range]),
            Some(Place::Input(input, range)) => Some(&inputs.tensor(input)?.values()?[range]),
        };
        Ok(Bags { offsets: &self.offsets[span.offsets.clone()], ids, weights, one_each: span.one_each })
    }

    /// Passes over the next feature, whose bags will not be asked for.
    pub fn skip(&mut self) {
        self.spans.push(Span { offsets: 0..0, one_each: false, ids: Place::Scratch(0..0), weights: None });
    }

    /// Adds the next feature's bags.
    pub fn add(&mut self, reader: &Reader, block: &Block) -> Result<Outcome> {
        if let Some(ids) = self.one_each(reader, block)? {
            self.spans.push(Span { offsets: 0..block.rows.len() + 1, one_each: true, ids, weights: None });
            return Ok(Outcome::Done);
        }
        if let Some(count) = row_count(&reader.feature, block.inputs, block.flat)? {
            block.check_rows(count)?;
        }
        let first = self.offsets.len();
        let entries = match self.in_place(reader, block)? {
            Some(entries) => entries,
            None if block.is_whole() => {
                self.offsets.truncate(first);
                let sifted = sift(reader, block)?;
                self.store(sifted, block.batch, reader.feature.weights.is_some())
            }
            None => return Ok(Outcome::NeedsAllRows),
        };
        let Entries { ids, weights } = entries;
        self.spans.push(Span { offsets: first..self.offsets.len(), one_each: false, ids, weights });
        Ok(Outcome::Done)
    }

    /// Adds the block's offsets and finds its entries, unless they are irregular.
    fn in_place(&mut self, reader: &Reader, block: &Block) -> Result<Option<Entries>> {
        match reader.feature.from {
            Source::Dense { values } => self.dense(reader, block, values).map(Some),
            Source::Padded { values, ref padding } => self.padded(reader, block, values, padding),
            Source::Sparse { indices, values, .. }
            | Source::Segments { indices, values }
            | Source::Ordered { indices, values, .. } => self.sparse(reader, block, indices, values),
            Source::Ragged { values, splits } => self.ragged(reader, block, values, splits),
            Source::Cross { ref features, buckets, key } => {
                self.cross(block, features, buckets, key).map(Entries::unweighted).map(Some)
            }
        }
    }

    /// The ids of a feature that has one value in each row. Padding becomes -1, which columns pass over.
    #[inline(always)]
    fn one_each(&mut self, reader: &Reader, block: &Block) -> Result<Option<Place>> {
        let (values, padding) = match &reader.feature.from {
            _ if reader.feature.weights.is_some() => return Ok(None),
            Source::Dense { values } => (*values, None),
            Source::Padded { values, padding } if !reader.is_crossed => (*values, Some(padding)),
            _ => return Ok(None),
        };
        let (tensor, start) = (block.inputs.tensor(values)?, self.ids.len());
        if !block.flat && !matches!(*tensor.shape(), [rows, 1] if rows == block.batch) {
            return Ok(None);
        }
        let Some(padding) = padding else {
            return self.ids_of(reader, block.inputs, values, block.rows.clone()).map(Some);
        };
        reader.encode(block.inputs, tensor, block.rows.clone(), &mut self.ids)?;
        replace_matches(tensor, block.rows.clone(), padding, -1, &mut self.ids[start..])?;
        Ok(Some(Place::Scratch(start..self.ids.len())))
    }

    #[inline]
    fn ids_of(&mut self, reader: &Reader, inputs: Inputs, values: Input, range: Range<usize>) -> Result<Place> {
        let (tensor, start) = (inputs.tensor(values)?, self.ids.len());
        if tensor.dtype() == DType::I64 && reader.feature.is_plain() {
            return Ok(Place::Input(values, range));
        }
        reader.encode(inputs, tensor, range, &mut self.ids)?;
        Ok(Place::Scratch(start..self.ids.len()))
    }

    fn dense(&mut self, reader: &Reader, block: &Block, values: Input) -> Result<Entries> {
        let per_row: usize = block.inputs.tensor(values)?.shape()[1..].iter().product();
        if reader.feature.distinct {
            return self.distinct(reader, block, values, per_row).map(Entries::unweighted);
        }
        self.offsets.extend((0..=block.rows.len()).map(|row| row * per_row));
        match reader.feature.weights {
            Some(weights) => self.weighted(reader, block, values, weights),
            None => self.ids_of(reader, block.inputs, values, block.elements(per_row)).map(Entries::unweighted),
        }
    }

    fn distinct(&mut self, reader: &Reader, block: &Block, values: Input, per_row: usize) -> Result<Place> {
        let tensor = block.inputs.tensor(values)?;
        let first = self.ids.len();
        self.offsets.push(0);
        for row in block.rows.clone() {
            self.working.clear();
            reader.encode(block.inputs, tensor, row * per_row..(row + 1) * per_row, &mut self.working)?;
            self.working.sort_unstable();
            self.working.dedup();
            self.ids.extend_from_slice(&self.working);
            self.offsets.push(self.ids.len() - first);
        }
        Ok(Place::Scratch(first..self.ids.len()))
    }

    /// A matrix of ids and one of weights. If either has one row, that is repeated.
    fn weighted(&mut self, reader: &Reader, block: &Block, values: Input, weights: Weights) -> Result<Entries> {
        let tensor = block.inputs.tensor(values)?;
        let matrix = block.inputs.tensor(weights.values)?;
        let [id_rows, per_row] = tensor.dims("weighted ids")?;
        let [weight_rows, weights_per_row] = matrix.dims("the weights")?;
        let fits = weights_per_row == per_row && (weight_rows == block.batch || weight_rows == 1);
        ensure!(fits, "weights of the shape {:?} do not fit ids of the shape {:?}", matrix.shape(), tensor.shape());
        let all_weights = matrix.values::<f32>()?;

        let ids = if id_rows == block.batch {
            self.ids_of(reader, block.inputs, values, block.elements(per_row))?
        } else {
            let first = self.ids.len();
            block.rows.clone().try_for_each(|_| reader.encode(block.inputs, tensor, 0..per_row, &mut self.ids))?;
            Place::Scratch(first..self.ids.len())
        };
        if weight_rows == block.batch {
            return Ok(Entries { ids, weights: Some(Place::Input(weights.values, block.elements(per_row))) });
        }
        let first = self.weights.len();
        block.rows.clone().for_each(|_| self.weights.extend_from_slice(all_weights));
        Ok(Entries { ids, weights: Some(Place::Scratch(first..self.weights.len())) })
    }

    fn padded(&mut self, reader: &Reader, block: &Block, values: Input, padding: &Literal) -> Result<Option<Entries>> {
        let tensor = block.inputs.tensor(values)?;
        let [_, per_row] = tensor.dims("a padded feature")?;
        let range = block.elements(per_row);
        let (first_id, first_offset) = (self.ids.len(), self.offsets.len());
        reader.encode(block.inputs, tensor, range.clone(), &mut self.ids)?;
        self.offsets.resize(first_offset + block.rows.len() + 1, 0);

        let (ids, ends) = (&mut self.ids[first_id..], &mut self.offsets[first_offset + 1..]);
        let (mut seen, mut kept) = (0, 0);
        let (mut row, mut row_end) = (0, per_row);
        for_each_match(tensor, range.clone(), padding, |is_padding| {
            ids[kept] = ids[seen];
            seen += 1;
            kept += usize::from(!is_padding);
            if seen == row_end {
                ends[row] = kept;
                row += 1;
                row_end += per_row;
            }
        })?;
        self.ids.truncate(first_id + kept);
        let ids = Place::Scratch(first_id..self.ids.len());
        let Some(spec) = reader.feature.weights else { return Ok(Some(Entries::unweighted(ids))) };

        let matrix = block.inputs.tensor(spec.values)?;
        if matrix.shape() != tensor.shape() {
            return Ok(None);
        }
        let first_weight = self.weights.len();
        self.weights.extend(matrix.values::<f32>()?[range].iter().filter(|&&weight| weight != 0.0));
        let weights = first_weight..self.weights.len();
        // Where every block has as many weights as ids, each block's weights are those of its ids.
        Ok((weights.len() == kept).then_some(Entries { ids, weights: Some(Place::Scratch(weights)) }))
    }

    fn sparse(&mut self, reader: &Reader, block: &Block, indices: Input, values: Input) -> Result<Option<Entries>> {
        let rows = EntryRows::of(block.inputs.tensor(indices)?, &reader.feature.from)?;
        let weights = reader.feature.weights.map(|weights| weights.values);
        for list in [values].into_iter().chain(weights) {
            if block.inputs.tensor(list)?.shape() != [rows.len] {
                return Ok(None);
            }
        }
        weights.map(|weights| block.inputs.tensor(weights)?.values::<f32>()).transpose()?;
        let first = self.offsets.len();
        self.offsets.resize(first + block.rows.len() + 1, 0);
        let Some(entries) = rows.find(block.rows.clone(), block.batch, &mut self.offsets[first + 1..]) else {
            return Ok(None);
        };
        let weights = weights.map(|weights| Place::Input(weights, entries.clone()));
        Ok(Some(Entries { ids: self.ids_of(reader, block.inputs, values, entries)?, weights }))
    }

    /// Splits are regular if they rise from zero to the number of values. Each block checks its own.
    fn ragged(&mut self, reader: &Reader, block: &Block, values: Input, splits: Input) -> Result<Option<Entries>> {
        let [count] = block.inputs.tensor(values)?.dims("the values")?;
        let splits = block.inputs.tensor(splits)?.values::<i64>()?;
        let own = &splits[block.rows.start..=block.rows.end];
        let (start, end) = (own[0], own[block.rows.len()]);
        if splits[0] != 0 || splits[block.batch] != count as i64 || start < 0 || end > count as i64 || !own.is_sorted()
        {
            return Ok(None);
        }
        self.offsets.extend(own.iter().map(|split| (split - start) as usize));
        self.ids_of(reader, block.inputs, values, start as usize..end as usize).map(Entries::unweighted).map(Some)
    }

    /// Adds sifted entries, which are in order of their rows.
    fn store(&mut self, entries: Vec<SiftedId>, batch: usize, weighted: bool) -> Entries {
        let (first, first_id, first_weight) = (self.offsets.len(), self.ids.len(), self.weights.len());
        self.offsets.resize(first + batch + 1, 0);
        for (entry, seen) in entries.iter().zip(1..) {
            self.offsets[first + 1 + entry.row] = seen;
            self.ids.push(entry.id);
            self.weights.push(entry.weight);
        }
        fill_empty_rows(&mut self.offsets[first..]);
        let weights = weighted.then_some(Place::Scratch(first_weight..self.weights.len()));
        Entries { ids: Place::Scratch(first_id..self.ids.len()), weights }
    }

    fn cross(&mut self, block: &Block, features: &[usize], buckets: u64, key: u64) -> Result<Place> {
        let mut hashes = std::mem::take(&mut self.working);
        hashes.clear();
        self.offsets.push(0);
        for row in 0..block.rows.len() {
            let start = hashes.len();
            let bag = |&feature: &usize| {
                self.bags(feature, block.inputs).map(|bags| &bags.ids[bags.offsets[row]..bags.offsets[row + 1]])
            };
            let count =
                features.iter().try_fold(1_usize, |count, feature| Ok(count.saturating_mul(bag(feature)?.len())));
            match count? {
                0 => {}
                count if count > block.most_ids - start => {
                    bail!(Limit: "a row's cross has {count} ids, which is too many")
                }
                _ => {
                    hashes.push(key as i64);
                    for feature in features {
                        cross_with(&mut hashes, start, bag(feature)?)?;
                    }
                }
            }
            self.offsets.push(hashes.len());
        }
        let (first, buckets) = (self.ids.len(), Buckets::new(buckets));
        self.ids.extend(hashes.iter().map(|&hash| buckets.of_fingerprint(hash as u64)));
        self.working = hashes;
        Ok(Place::Scratch(first..self.ids.len()))
    }
}

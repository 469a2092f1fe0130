//! The kernel of a group: takes each block of rows through all features and columns, straight into the results.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use smallvec::SmallVec;

use super::bags::{Block, Scratch, leading_size, row_count};
use super::encode::Reader;
use super::group::{Column, Combiner, Group, Input, Kind, Pool, Source};
use super::tables::{BoundTable, Copies};
use crate::error::{Error, Result, ensure};
use crate::kernels::lookup::block::{Strip, for_row_blocks};
use crate::kernels::lookup::combine::{Bags, Divide, Reduction, Skip};
use crate::kernels::lookup::rows;
use crate::kernels::memory::with_scratch;
use crate::kernels::simd::Isa;
use crate::ops::{Call, Inputs, Kernel, Setup, Value, Variable};
use crate::tensor::{DType, Shape, Tensor};

/// A block's share of the results should stay in the first or second cache, and be worth its fixed costs.
const BLOCK_FLOATS: usize = 16 << 10;
const FEWEST_BLOCK_ROWS: usize = 32;
/// Long bags repeat their popular ids, whose rows are found in cache for as long as a block stays with one table.
const LONG_BAG_BLOCK_ROWS: usize = 128;
/// What fetching a table row costs, in the multiply-adds that the thread pool counts work in.
const WORK_PER_ID: usize = 256;

thread_local! {
    static SCRATCH: Cell<Scratch> = Cell::default();
}

pub struct Machine {
    readers: Vec<Reader>,
    tasks: Vec<Task>,
    columns: Vec<Column>,
    /// The shape and the length of a row of each result.
    results: Vec<(Shape, usize)>,
    /// Whether each of a tensor of ids is a row, and the result has that tensor's shape in front.
    flat: bool,
    reads_variables: bool,
}

/// Fills `place` in each row of a result.
struct Task {
    result: usize,
    place: Range<usize>,
    adds: bool,
    column: usize,
    work: Work,
}

enum Work {
    Rows {
        feature: usize,
        table: BoundTable,
        count: usize,
    },
    Combine {
        feature: usize,
        table: BoundTable,
        how: Reduction,
        needs_rows: bool,
    },
    Pool {
        feature: usize,
        table: BoundTable,
        how: Reduction,
        mask: Option<Input>,
    },
    Count {
        feature: usize,
        depth: usize,
        count: Option<usize>,
    },
    Copy {
        values: Input,
    },
    Product {
        values: Input,
        matrix: Input,
        depth: usize,
    },
    /// Copies columns that an earlier result has side by side already.
    Repeat {
        result: usize,
        start: usize,
    },
}

impl Machine {
    /// `group` has been checked.
    pub fn prepare(setup: &Setup, group: Group, flat: bool) -> Result<Box<dyn Kernel>> {
        let copies = Copies::make(setup, &group)?;
        let mut tasks: Vec<Task> = Vec::new();
        let mut written: Vec<Option<(usize, usize)>> = vec![None; group.columns.len()];
        for (result, output) in group.results.iter().enumerate() {
            let mut start = 0;
            for (position, &column) in output.columns.iter().enumerate() {
                let (kind, adds) = (&group.columns[column].is, output.sum && position > 0);
                let place = start..start + kind.width();
                let work = match written[column] {
                    Some((earlier, start)) if earlier < result => Work::Repeat { result: earlier, start },
                    _ => Work::new(&group, kind, &copies),
                };
                if !output.sum {
                    written[column].get_or_insert((result, start));
                    start = place.end;
                }
                let task = Task { result, place, adds, column, work };
                match tasks.last_mut() {
                    Some(last) if last.runs_into(&task) => last.place.end = task.place.end,
                    _ => tasks.push(task),
                }
            }
        }
        let mut readers: Vec<Reader> = group.features.into_iter().map(Reader::new).collect();
        group.columns.iter().filter_map(|column| column.is.feature()).for_each(|at| readers[at].takes_text = false);
        for index in 0..readers.len() {
            readers[index].feature.from.members().to_vec().into_iter().for_each(|at| readers[at].is_crossed = true);
        }
        let shape = |sizes: &[usize]| (Shape::from_slice(sizes), sizes.iter().product());
        let results = group.results.iter().map(|result| shape(&result.shape)).collect();
        let reads_variables = setup.inputs.iter().any(|fact| fact.dtype.is_none_or(|dtype| dtype == DType::Resource));
        Ok(Box::new(Self { readers, tasks, columns: group.columns, results, flat, reads_variables }))
    }

    fn batch(&self, inputs: Inputs) -> Result<usize> {
        if let Some(reader) = self.readers.first() {
            let count = row_count(&reader.feature.from, inputs, self.flat).map_err(|e| self.blame_feature(0, e))?;
            return Ok(count.unwrap_or(0));
        }
        match self.columns.first().map(|column| &column.is) {
            Some(&(Kind::Copy { values, .. } | Kind::Product { values, .. })) => leading_size(inputs.tensor(values)?),
            _ => Ok(0),
        }
    }

    /// About how many table rows a call reads.
    fn id_count(&self, inputs: Inputs, batch: usize) -> usize {
        let count = |reader: &Reader| {
            reader.feature.from.values().and_then(|at| inputs.tensor(at).ok()).map_or(batch, Tensor::len)
        };
        self.readers.iter().map(count).fold(0, usize::saturating_add)
    }

    fn compute(&self, call: &mut Call, inputs: Inputs) -> Result<()> {
        let batch = self.batch(inputs)?;
        let mut outputs: SmallVec<[Tensor; 8]> = SmallVec::new();
        for (row_shape, _) in &self.results {
            let mut shape =
                if self.flat { Shape::from_slice(inputs.tensor(0)?.shape()) } else { smallvec::smallvec![batch] };
            shape.extend_from_slice(row_shape);
            outputs.push(call.pool.alloc(DType::F32, &shape)?);
        }
        let mut results = outputs.iter_mut().map(Tensor::values_mut).collect::<Result<SmallVec<[&mut [f32]; 8]>>>()?;
        let most_ids = call.pool.limits().max_tensor_bytes / size_of::<i64>();
        let whole = Block { inputs, rows: 0..batch, batch, flat: self.flat, most_ids };
        if !self.fill_blocks(call, &whole, &mut results)? {
            // In one block, irregular entries can be sifted, and an error is the same on any number of threads.
            self.fill(Isa::current(), &whole, &mut results, &mut Scratch::default())?;
        }
        drop(results);
        outputs.into_iter().try_for_each(|output| call.output(output))
    }

    /// Says whether all blocks were filled.
    fn fill_blocks(&self, call: &Call, whole: &Block, results: &mut [&mut [f32]]) -> Result<bool> {
        let isa = Isa::current();
        let fill = |block: &Block, results: &mut [&mut [f32]]| {
            let mut scratch = SCRATCH.take();
            let outcome = self.fill(isa, block, results, &mut scratch);
            SCRATCH.set(scratch);
            outcome
        };
        if whole.batch <= FEWEST_BLOCK_ROWS / 4 {
            return fill(whole, results).map(|()| true);
        }
        let ids = self.id_count(whole.inputs, whole.batch);
        let threads = call.threads.for_work(ids.saturating_mul(WORK_PER_ID));
        let row_floats: usize = self.results.iter().map(|(_, len)| len).sum();
        let has_long_bags = ids / whole.batch > 4 * self.readers.len();
        let block_rows =
            (BLOCK_FLOATS / row_floats).max(if has_long_bags { LONG_BAG_BLOCK_ROWS } else { FEWEST_BLOCK_ROWS });
        let blocks = whole.batch.div_ceil(block_rows).next_multiple_of(threads.count());
        let failed = AtomicBool::new(false);
        for_row_blocks(threads, results, whole.batch, whole.batch.div_ceil(blocks), &|rows, results| {
            if failed.load(Ordering::Relaxed) || fill(&Block { rows, ..whole.clone() }, results).is_err() {
                failed.store(true, Ordering::Relaxed);
            }
        });
        Ok(!failed.into_inner())
    }

    fn fill(&self, isa: Isa, block: &Block, results: &mut [&mut [f32]], scratch: &mut Scratch) -> Result<()> {
        scratch.start(block);
        for (index, reader) in self.readers.iter().enumerate() {
            scratch.add(reader, block).map_err(|error| self.blame_feature(index, error))?;
        }
        for task in &self.tasks {
            let (earlier, rest) = results.split_at_mut(task.result);
            let strip = &mut Strip::new(rest[0], self.results[task.result].1, task.place.clone(), task.adds);
            let outcome = self.work(isa, &task.work, block, scratch, earlier, strip);
            outcome.map_err(|error| blame(&self.columns[task.column], error))?;
        }
        Ok(())
    }

    #[inline(always)]
    fn work(
        &self,
        isa: Isa,
        work: &Work,
        block: &Block,
        scratch: &Scratch,
        earlier: &[&mut [f32]],
        strip: &mut Strip,
    ) -> Result<()> {
        let (inputs, row_count) = (block.inputs, block.rows.len());
        let dense_ids = |feature: usize, count: Option<usize>| {
            let bags = scratch.bags(feature, inputs)?;
            let (found, wanted) = (bags.ids.len(), count.unwrap_or(0));
            ensure!(count.is_none() || found == wanted * row_count, "each row must have {wanted} ids");
            Ok(bags)
        };
        match *work {
            Work::Rows { feature, ref table, count } => {
                let ids = dense_ids(feature, Some(count))?.ids;
                table.lend(inputs, |table| rows::gather(table, ids, strip))?;
            }
            Work::Combine { feature, ref table, ref how, needs_rows } => {
                ensure!(!needs_rows || block.batch > 0, "a linear model cannot take a batch of no rows");
                table.combine(isa, inputs, &scratch.bags(feature, inputs)?, how, strip)?;
            }
            Work::Pool { feature, ref table, ref how, mask } => {
                let bags = scratch.bags(feature, inputs)?;
                let Some(mask) = mask else { return table.combine(isa, inputs, &bags, how, strip) };
                let mask = matrix_rows::<bool>(inputs.tensor(mask)?, block, bags.offsets.get(1).copied())?;
                with_scratch(mask.len(), |weights: &mut [f32]| {
                    weights.iter_mut().zip(mask).for_each(|(weight, &kept)| *weight = f32::from(u8::from(kept)));
                    table.combine(isa, inputs, &Bags { weights: Some(weights), ..bags }, how, strip)
                })?;
            }
            Work::Count { feature, depth, count } => {
                let bags = dense_ids(feature, count)?;
                rows::count(bags.ids, bags.offsets, depth, strip);
            }
            Work::Copy { values } => {
                let width = strip.width();
                rows::copy(matrix_rows(inputs.tensor(values)?, block, Some(width))?, width, row_count, strip);
            }
            Work::Product { values, matrix, depth } => {
                let (from, matrix) = (matrix_rows(inputs.tensor(values)?, block, Some(depth))?, inputs.tensor(matrix)?);
                let (shape, width) = (matrix.shape(), strip.width());
                ensure!(*shape == [depth, width], "the matrix must be [{depth}, {width}], but it is {shape:?}");
                rows::multiply(from, matrix.values()?, depth, row_count, strip);
            }
            Work::Repeat { result, start } => {
                rows::copy(earlier[result].get(start..).unwrap_or_default(), self.results[result].1, row_count, strip);
            }
        }
        Ok(())
    }

    /// Names the first column that needs the feature.
    #[cold]
    fn blame_feature(&self, feature: usize, error: Error) -> Error {
        let needs = |own: usize| own == feature || self.readers[own].feature.from.members().contains(&feature);
        match self.columns.iter().find(|column| column.is.feature().is_some_and(needs)) {
            Some(column) => blame(column, error),
            None => error,
        }
    }
}

impl Kernel for Machine {
    fn run(&self, call: &mut Call) -> Result<()> {
        let inputs = call.inputs;
        if !self.reads_variables {
            return self.compute(call, inputs);
        }
        let read = |index| match inputs.value(index)? {
            handle @ Value::Resource(_) => Ok(handle.object::<Variable>("a variable")?.read()?.into()),
            value => Ok(value.clone()),
        };
        let values = (0..inputs.len()).map(read).collect::<Result<Vec<Value>>>()?;
        self.compute(call, Inputs::new(&values, &Vec::from_iter(0..values.len() as u32)))
    }
}

#[cold]
fn blame(column: &Column, error: Error) -> Error {
    if column.name.is_empty() { error } else { error.context(format_args!("the column `{}`", column.name)) }
}

/// The block's rows of a tensor that must have `width` elements in each.
#[inline]
fn matrix_rows<'a, T: crate::tensor::Element>(
    tensor: &'a Tensor,
    block: &Block,
    width: Option<usize>,
) -> Result<&'a [T]> {
    block.check_rows(leading_size(tensor)?)?;
    let (values, width, shape) = (tensor.values()?, width.unwrap_or(0), tensor.shape());
    ensure!(Some(values.len()) == block.batch.checked_mul(width), "rows of {width} do not make the shape {shape:?}");
    Ok(&values[block.rows.start * width..block.rows.end * width])
}

impl Task {
    /// Whether `next` goes on with the same copy.
    fn runs_into(&self, next: &Self) -> bool {
        let (&Work::Repeat { result, start }, &Work::Repeat { result: same, start: later }) = (&self.work, &next.work)
        else {
            return false;
        };
        (self.result, self.place.end, result, start + self.place.len()) == (next.result, next.place.start, same, later)
    }
}

impl Work {
    fn new(group: &Group, kind: &Kind, copies: &Copies) -> Self {
        match *kind {
            Kind::Rows { feature, ref table, count } => {
                Self::Rows { feature, table: BoundTable::new(table, copies), count }
            }
            Kind::Combine(ref spec) => {
                let feature = &group.features[spec.feature];
                let (skip, filler) = match (&feature.from, feature.weights) {
                    (Source::Segments { .. }, _) => (Skip::Nothing, None),
                    (_, Some(weights)) if weights.divide => (Skip::NegativeIdsAndWeights, Some(spec.default_id)),
                    _ => (Skip::NegativeIds, Some(spec.default_id)),
                };
                let divide = match spec.combiner {
                    Combiner::Sum => Divide::Not,
                    Combiner::Mean => Divide::ByTotal,
                    Combiner::Sqrtn => Divide::ByRoot,
                };
                let how = Reduction { skip, divide, filler, zero_filled: spec.zero_empty_rows };
                let table = BoundTable::new(&spec.table, copies);
                Self::Combine { feature: spec.feature, table, how, needs_rows: spec.needs_rows }
            }
            Kind::Pool(Pool { feature, ref table, mask, multiply, mean, epsilon }) => {
                let skip = if multiply { Skip::Nothing } else { Skip::ZeroWeights };
                let divide = if mean { Divide::ByTotalPlus(epsilon) } else { Divide::Not };
                let how = Reduction { skip, divide, filler: None, zero_filled: false };
                Self::Pool { feature, table: BoundTable::new(table, copies), how, mask }
            }
            Kind::Counts { feature, depth } => Self::Count { feature, depth, count: None },
            Kind::OneHot { feature, depth, count } => Self::Count { feature, depth, count: Some(count) },
            Kind::Copy { values, .. } => Self::Copy { values },
            Kind::Product { values, matrix, depth, .. } => Self::Product { values, matrix, depth },
        }
    }
}

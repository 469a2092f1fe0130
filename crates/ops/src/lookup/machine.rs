//! The kernel of a group: takes each block of rows through all features and columns, straight into the results.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use smallvec::SmallVec;

use super::bags::{Block, Outcome, Scratch};
use super::encode::Reader;
use super::entries::{leading_size, row_count};
use super::group::{Column, Group, Kind, Source};
use super::pieces::Piece;
use super::tables::Copies;
use super::tasks::{Task, Work};
use crate::error::{Error, Result, ensure};
use crate::kernels::blocks::for_row_blocks;
use crate::kernels::gemm::SmallProduct;
use crate::kernels::lookup::block::Strip;
use crate::kernels::lookup::combine::Bags;
use crate::kernels::lookup::rows;
use crate::kernels::memory::with_scratch;
use crate::kernels::simd::Isa;
use crate::kernels::threads::Threads;
use crate::rows::{RowKernel, RowSource};
use crate::tensor::{DType, Shape, Tensor};
use crate::{Call, Inputs, Kernel, Setup, Value, Variable};

/// A block's share of the results should stay in the first or second cache, and be worth its fixed costs.
const BLOCK_FLOATS: usize = 16 << 10;
const FEWEST_BLOCK_ROWS: usize = 32;
/// So few rows with one id each do not repay looking ahead.
const FEW_ROWS: usize = 8;
/// Long bags repeat their popular ids, whose rows are found in cache for as long as a block stays with one table.
const LONG_BAG_BLOCK_ROWS: usize = 128;
/// What fetching a table row costs, in the multiply-adds that the thread pool counts work in.
const WORK_PER_ID: usize = 768;

thread_local! {
    static SCRATCH: Cell<Scratch> = Cell::default();
}

type Fill<'a> = &'a (dyn Fn(&Block, &Piece, &mut [&mut [f32]]) + Sync);

pub struct Machine {
    readers: Vec<Reader>,
    tasks: Vec<Task>,
    whole: Piece,
    pieces: Vec<Piece>,
    columns: Vec<Column>,
    /// The shape and the length of a row of each result.
    results: Vec<(Shape, usize)>,
    /// Whether each of a tensor of ids is a row, and the result has that tensor's shape in front.
    flat: bool,
    reads_variables: bool,
    most_ids: usize,
}

impl Machine {
    /// `group` has been checked.
    pub fn prepare(setup: &Setup, group: Group, flat: bool) -> Result<Box<dyn Kernel>> {
        let tasks = Task::all_of(&group, &Copies::make(setup, &group)?);
        let (whole, pieces) =
            (Piece::whole(&group, &tasks), Piece::cut(&group, &tasks, setup.environment.threads.count()));
        let mut readers: Vec<Reader> = group.features.into_iter().map(Reader::new).collect();
        group.columns.iter().filter_map(|column| column.is.feature()).for_each(|at| readers[at].takes_text = false);
        for index in 0..readers.len() {
            readers[index].feature.from.members().to_vec().into_iter().for_each(|at| readers[at].is_crossed = true);
        }
        let shape = |sizes: &[usize]| (Shape::from_slice(sizes), sizes.iter().product());
        let results = group.results.iter().map(|result| shape(&result.shape)).collect();
        let reads_variables = setup.inputs.iter().any(|fact| fact.dtype.is_none_or(|dtype| dtype == DType::Resource));
        Ok(Box::new(Self {
            readers,
            tasks,
            whole,
            pieces,
            columns: group.columns,
            results,
            flat,
            reads_variables,
            most_ids: setup.environment.limits.max_tensor_bytes / size_of::<i64>(),
        }))
    }

    fn batch(&self, inputs: Inputs) -> Result<usize> {
        if let Some(reader) = self.readers.first() {
            let count = row_count(&reader.feature, inputs, self.flat).map_err(|e| self.blame_feature(0, e))?;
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
        let most_ids = self.most_ids;
        self.fill_whole(
            &Block { inputs, rows: 0..batch, batch, flat: self.flat, most_ids },
            &mut results,
            call.threads,
        )?;
        drop(results);
        outputs.into_iter().try_for_each(|output| call.output(output))
    }

    fn fill_whole(&self, whole: &Block, results: &mut [&mut [f32]], threads: &Threads) -> Result<()> {
        let isa = Isa::current();
        let failed = AtomicBool::new(false);
        self.share(threads, whole, results, &|block, piece, results| {
            let mut scratch = SCRATCH.take();
            if failed.load(Ordering::Relaxed)
                || self.fill(isa, block, piece, results, &mut scratch) != Ok(Outcome::Done)
            {
                failed.store(true, Ordering::Relaxed);
            }
            SCRATCH.set(scratch);
        });
        if failed.into_inner() {
            // In one block, irregular entries can be sifted, and an error is the same on any number of threads.
            self.fill(isa, whole, &self.whole, results, &mut Scratch::default())?;
        }
        Ok(())
    }

    /// Cuts the work into blocks of rows or, if there is only one row, into pieces.
    fn share(&self, threads: &Threads, whole: &Block, results: &mut [&mut [f32]], fill: Fill) {
        if whole.batch <= 1 && (whole.batch == 0 || self.pieces.is_empty() || threads.count() == 1) {
            return fill(whole, &self.whole, results);
        }
        let ids = self.id_count(whole.inputs, whole.batch);
        let threads = threads.for_work(ids.saturating_mul(WORK_PER_ID));
        if whole.batch == 1 && threads.count() > 1 {
            let (mut parts, mut pieces) = (SmallVec::<[&mut [f32]; 32]>::new(), self.pieces.iter().peekable());
            for (index, mut rest) in results.iter_mut().map(|result| &mut **result).enumerate() {
                while let Some(piece) = pieces.next_if(|piece| piece.result == index) {
                    parts.extend(rest.split_off_mut(..piece.place.len()));
                }
            }
            return threads.for_chunks(&mut parts, 1, |index, part| fill(whole, &self.pieces[index], part));
        }
        let row_floats: usize = self.results.iter().map(|(_, len)| len).sum();
        let has_long_bags = ids / whole.batch > 4 * self.readers.len();
        let block_rows =
            (BLOCK_FLOATS / row_floats).max(if has_long_bags { LONG_BAG_BLOCK_ROWS } else { FEWEST_BLOCK_ROWS });
        let blocks = whole.batch.div_ceil(block_rows).next_multiple_of(threads.count());
        for_row_blocks(threads, results, whole.batch, blocks, &|rows, results| {
            fill(&Block { rows, ..whole.clone() }, &self.whole, results);
        });
    }

    /// `results` start where the piece does.
    fn fill(
        &self,
        isa: Isa,
        block: &Block,
        piece: &Piece,
        results: &mut [&mut [f32]],
        scratch: &mut Scratch,
    ) -> Result<Outcome> {
        scratch.start(block);
        for (index, (reader, &is_needed)) in self.readers.iter().zip(&piece.features).enumerate() {
            if !is_needed {
                scratch.skip();
            } else if scratch.add(reader, block).map_err(|error| self.blame_feature(index, error))? != Outcome::Done {
                return Ok(Outcome::NeedsAllRows);
            }
        }
        let tasks = &self.tasks[piece.tasks.clone()];
        for (index, task) in tasks.iter().enumerate() {
            // A kernel looks ahead only within its own ids, so the first rows of the next column are asked for here.
            if let Some((feature, table)) = tasks.get(index + 1).and_then(|next| next.work.lookup())
                && (block.rows.len() > FEW_ROWS || !scratch.has_one_each(feature))
            {
                table.ask_for_first_rows(block.inputs, scratch.bags(feature, block.inputs)?.ids);
            }
            let (earlier, rest) = results.split_at_mut(task.result - piece.result);
            let place = task.place.start - piece.place.start..task.place.end - piece.place.start;
            let strip = &mut Strip::new(rest[0], self.results[task.result].1, place, task.adds);
            let outcome = self.work(isa, &task.work, block, scratch, earlier, strip);
            outcome.map_err(|error| blame(&self.columns[task.column], error))?;
        }
        Ok(Outcome::Done)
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
                table.gather(isa, inputs, ids, strip)?;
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
                if depth == 1 {
                    rows::scale(from, matrix.values()?, strip);
                    return Ok(());
                }
                let product = SmallProduct {
                    rows: row_count,
                    depth,
                    columns: width,
                    left_strides: [depth, 1],
                    right_strides: [width, 1],
                };
                let matrix = matrix.values()?;
                with_scratch(row_count * width, |products: &mut [f32]| {
                    match from.is_empty() || products.is_empty() {
                        true => products.fill(0.0),
                        false => product.run(from, matrix, &|_| [0, 0], products),
                    }
                    rows::copy(products, width, row_count, strip);
                });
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

    fn only_borrows(&self) -> bool {
        !self.reads_variables
    }

    fn as_row_source(self: Arc<Self>) -> Option<Arc<dyn RowSource>> {
        (!self.flat && !self.reads_variables).then_some(self)
    }
}

impl RowKernel for Machine {
    fn run(&self, block: &mut crate::rows::Block) -> Result<()> {
        let own = Block {
            inputs: block.tensors,
            rows: block.rows.clone(),
            batch: block.batch,
            flat: false,
            most_ids: self.most_ids,
        };
        let mut results: SmallVec<[&mut [f32]; 8]> =
            block.outputs.iter_mut().map(|bytes| bytemuck::cast_slice_mut(bytes)).collect();
        if own.rows.len() == own.batch {
            return self.fill_whole(&own, &mut results, block.threads);
        }
        let mut scratch = SCRATCH.take();
        let outcome = self.fill(Isa::current(), &own, &self.whole, &mut results, &mut scratch);
        SCRATCH.set(scratch);
        // The region then runs its steps one by one.
        ensure!(outcome? == Outcome::Done, "irregular entries cannot be split into blocks");
        Ok(())
    }

    fn least_rows(&self) -> usize {
        FEWEST_BLOCK_ROWS
    }
}

impl RowSource for Machine {
    fn row_shapes(&self) -> Vec<Shape> {
        self.results.iter().map(|result| result.0.clone()).collect()
    }

    fn inputs_by_row(&self) -> Option<Vec<usize>> {
        let mut inputs = Vec::new();
        for reader in &self.readers {
            match reader.feature.from {
                Source::Dense { values } | Source::Padded { values, .. } => inputs.push(values),
                Source::Cross { .. } => {}
                _ => return None,
            }
            if let Source::Dense { .. } = reader.feature.from {
                inputs.extend(reader.feature.weights.map(|weights| weights.values));
            }
        }
        for task in &self.tasks {
            if let Work::Copy { values } | Work::Product { values, .. } | Work::Pool { mask: Some(values), .. } =
                task.work
            {
                inputs.push(values);
            }
        }
        // An input that is also a table or a matrix shows every row all of its rows.
        let is_read_whole = |column: &Column| match column.is {
            Kind::Product { matrix, .. } => inputs.contains(&matrix),
            _ => column.is.table().is_some_and(|table| table.shards.iter().any(|shard| inputs.contains(shard))),
        };
        (!self.columns.iter().any(is_read_whole)).then_some(inputs)
    }

    fn measure(&self, inputs: Inputs) -> Result<[usize; 2]> {
        let batch = self.batch(inputs)?;
        let ids_per_row = if batch > 1 { self.id_count(inputs, batch) / batch } else { 0 };
        Ok([batch, ids_per_row.saturating_mul(WORK_PER_ID)])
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

//! A finished program, and how it runs: stage by stage, with each thread taking whole blocks of rows.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use smallvec::SmallVec;

use super::builder::{BufferInfo, Origin};
use super::stages::{Place, Stage, stages};
use super::{Block, Buffer, RowAxis, RowBuilder, RowValue};
use crate::error::{Error, Result, ensure};
use crate::kernels::blocks::for_row_blocks;
use crate::kernels::memory::{CACHE_LINE, with_scratch};
use crate::kernels::strided::{Span, gather};
use crate::kernels::threads::Threads;
use crate::tensor::{DType, Shape, Tensor};
use crate::{Call, Inputs};

/// With fewer rows for each thread, a product is better cut by its columns, so that each thread reads half the weights.
const ROWS_PER_THREAD: usize = 16;

/// What an input or an output of a program looks like.
#[derive(Clone, Debug, PartialEq)]
pub struct RowShape {
    pub dtype: DType,
    /// In a batch of one row.
    pub sizes: Shape,
    /// `None` if the tensor is the same size whatever the batch.
    pub rows: Option<RowAxis>,
    /// The real sizes of the axes between the first and the last, if each position along those is a row too.
    pub positions: Shape,
}

impl RowShape {
    fn passes(&self) -> usize {
        self.rows.map_or(1, |rows| rows.passes(&self.sizes))
    }

    /// The shape in a batch of so many rows.
    fn in_batch(&self, batch: usize) -> Shape {
        let mut sizes = self.sizes.clone();
        if let Some(rows) = self.rows {
            sizes[rows.axis] *= batch / self.positions.iter().product::<usize>();
            sizes[1..][..self.positions.len()].copy_from_slice(&self.positions);
        }
        sizes
    }

    /// Whether a tensor has this shape in a batch of so many rows.
    #[inline]
    fn describes(&self, tensor: &Tensor, batch: usize) -> bool {
        if !self.positions.is_empty() {
            return tensor.dtype() == self.dtype && *tensor.shape() == *self.in_batch(batch);
        }
        let fits = |(axis, (&size, &own)): (usize, (&usize, &usize))| match self.rows {
            Some(rows) if rows.axis == axis => own.checked_mul(batch) == Some(size),
            _ => own == size,
        };
        tensor.dtype() == self.dtype
            && tensor.rank() == self.sizes.len()
            && tensor.shape().iter().zip(&self.sizes).enumerate().all(fits)
    }
}

/// What the caller sees of a run.
pub struct Watch<'a> {
    /// Asked before each block.
    pub should_stop: &'a (dyn Fn() -> bool + Sync),
    /// Told an instruction's owner and when it began, as it ends.
    pub record: Option<&'a (dyn Fn(usize, Instant) + Sync)>,
}

/// Where a whole buffer is during a run.
#[derive(Clone, Copy)]
enum Home {
    Input(usize),
    Constant(usize),
    /// Among the tensors that the run makes.
    Made(usize),
    Register,
}

pub struct RowProgram {
    stages: Vec<Stage>,
    /// With their positions.
    inputs: Vec<(usize, RowShape)>,
    outputs: Vec<(Buffer, RowShape)>,
    constants: Vec<Tensor>,
    buffers: Vec<BufferInfo>,
    homes: Vec<Home>,
}

type Made = SmallVec<[Option<Tensor>; 8]>;

impl RowBuilder {
    pub fn finish(mut self, outputs: Vec<(RowValue, RowShape)>, block_rows: Option<usize>) -> Result<RowProgram> {
        let outputs: Vec<_> = outputs.into_iter().map(|(value, shape)| (self.dense(&value), shape)).collect();
        let results: Vec<Buffer> = outputs.iter().map(|output| output.0).collect();
        let mut stages = stages(self.instructions, &self.buffers, &results);
        if let Some(rows) = block_rows {
            stages.iter_mut().for_each(|stage| (stage.least_rows, stage.block_rows) = (rows, rows));
        }

        let mut homes = vec![Home::Register; self.buffers.len()];
        let mut inputs = Vec::new();
        let mut regrouped = 0;
        for (info, home) in self.buffers.iter().zip(&mut homes) {
            if let Origin::Input(position, shape) = &info.origin {
                *home = if shape.passes() == 1 { Home::Input(*position) } else { Home::Made(regrouped) };
                regrouped += usize::from(shape.passes() > 1);
                inputs.push((*position, shape.clone()));
            }
        }
        for (index, buffer) in stages.iter().flat_map(|stage| &stage.writes).enumerate() {
            homes[buffer.0] = Home::Made(regrouped + index);
        }
        let mut constants = Vec::new();
        for buffer in stages.iter().flat_map(|stage| &stage.reads) {
            if let Origin::Constant(constant) = &self.buffers[buffer.0].origin {
                homes[buffer.0] = Home::Constant(constants.len());
                constants.push(constant.tensor()?.clone());
            }
        }
        Ok(RowProgram { stages, inputs, outputs, constants, buffers: self.buffers, homes })
    }
}

impl RowProgram {
    /// Fails for inputs of other shapes than it was built for, for a batch of no rows, and where an op would.
    pub fn run(&self, call: &mut Call, watch: &Watch) -> Result<()> {
        let mut made = Made::new();
        let outcome = self.run_into(call, watch, &mut made);
        made.into_iter().flatten().for_each(|tensor| call.pool.recycle(tensor));
        outcome
    }

    /// Whether the inputs have the shapes that it was built for, and so many rows if any.
    pub fn batch(&self, inputs: Inputs) -> Option<usize> {
        let with_rows = self.inputs.iter().find_map(|(position, shape)| Some((*position, shape.rows?.axis, shape)));
        let batch = match (with_rows, self.stages.iter().find_map(|stage| stage.sources.first())) {
            (Some((position, axis, shape)), _) => {
                let count = inputs.tensor(position).ok()?.shape().get(axis)? / shape.sizes[axis];
                count.checked_mul(shape.positions.iter().product())?
            }
            (None, Some((source, range))) => source.measure(inputs.range(range.clone())).ok()?[0],
            (None, None) => 1,
        };
        let fits = |(position, shape): &(usize, RowShape)| {
            inputs.tensor(*position).is_ok_and(|tensor| shape.describes(tensor, batch))
        };
        (batch > 0 && self.inputs.iter().all(fits)).then_some(batch)
    }

    fn run_into(&self, call: &mut Call, watch: &Watch, made: &mut Made) -> Result<()> {
        let inputs = call.inputs;
        let batch = self.batch(inputs).ok_or_else(declined)?;
        for (position, shape) in self.inputs.iter().filter(|input| input.1.passes() > 1) {
            made.push(Some(swap_outer_axes(call, inputs.tensor(*position)?, [shape.passes(), batch])?));
        }
        for stage in &self.stages {
            let first_own = made.len();
            for info in stage.writes.iter().map(|buffer| &self.buffers[buffer.0]) {
                made.push(Some(call.pool.alloc(info.dtype, &[batch.saturating_mul(info.width)])?));
            }
            let (earlier, own) = made.split_at_mut(first_own);
            self.run_stage(stage, Batch { inputs, rows: batch, watch }, earlier, own, call.threads)?;
            for buffer in &stage.releases {
                if let Home::Made(index) = self.homes[buffer.0] {
                    made[index].take().into_iter().for_each(|tensor| call.pool.recycle(tensor));
                }
            }
        }
        for (buffer, shape) in &self.outputs {
            let sizes = shape.in_batch(batch);
            let tensor = self.whole(*buffer, inputs, made)?;
            let output = match shape.passes() {
                1 => tensor.reshaped(&sizes)?,
                passes => swap_outer_axes(call, tensor, [batch, passes])?.reshaped(&sizes)?,
            };
            call.output(output)?;
        }
        Ok(())
    }

    #[inline]
    fn whole<'a>(&'a self, buffer: Buffer, inputs: Inputs<'a>, made: &'a [Option<Tensor>]) -> Result<&'a Tensor> {
        match self.homes[buffer.0] {
            Home::Input(position) => inputs.tensor(position),
            Home::Constant(index) => Ok(&self.constants[index]),
            Home::Made(index) => made[index].as_ref().ok_or_else(declined),
            Home::Register => Err(declined()),
        }
    }

    fn run_stage(
        &self,
        stage: &Stage,
        batch: Batch,
        earlier: &[Option<Tensor>],
        own: &mut [Option<Tensor>],
        threads: &Threads,
    ) -> Result<()> {
        let mut reads = SmallVec::<[Read; 32]>::new();
        for &buffer in &stage.reads {
            let bytes = self.whole(buffer, batch.inputs, earlier)?.bytes();
            reads.push(Read { bytes, is_shared: self.buffers[buffer.0].is_shared() });
        }
        let mut writes = SmallVec::<[&mut [u8]; 8]>::new();
        for tensor in own.iter_mut().flatten() {
            writes.push(tensor.bytes_mut()?);
        }
        let mut row_work = stage.work;
        for (source, range) in &stage.sources {
            let [rows, work] = source.measure(batch.inputs.range(range.clone()))?;
            ensure!(rows == batch.rows, "the sources differ in their rows");
            row_work = row_work.saturating_add(work);
        }

        let sharing = threads.for_work(row_work.saturating_mul(batch.rows));
        let goes_round = sharing.count() > 1 && batch.rows >= sharing.count() * stage.least_rows.min(ROWS_PER_THREAD);
        let (across, within) =
            if goes_round { (sharing, Threads::caller_alone()) } else { (Threads::caller_alone(), threads) };
        let blocks = match sharing.count() > 1 && !goes_round {
            true => 1,
            false => batch.rows.div_ceil(stage.block_rows).next_multiple_of(across.count()),
        };
        let has_failed = AtomicBool::new(false);
        for_row_blocks(across, &mut writes, batch.rows, blocks, &|rows, writes| {
            let is_off = has_failed.load(Relaxed) || (batch.watch.should_stop)();
            if is_off || run_block(stage, batch, rows, &reads, writes, within).is_err() {
                has_failed.store(true, Relaxed);
            }
        });
        if has_failed.into_inner() { Err(declined()) } else { Ok(()) }
    }
}

#[derive(Clone, Copy)]
struct Batch<'a> {
    inputs: Inputs<'a>,
    rows: usize,
    watch: &'a Watch<'a>,
}

struct Read<'a> {
    bytes: &'a [u8],
    is_shared: bool,
}

fn run_block(
    stage: &Stage,
    batch: Batch,
    rows: Range<usize>,
    reads: &[Read],
    writes: &mut [&mut [u8]],
    threads: &Threads,
) -> Result<()> {
    let room = |row_bytes: &usize| (row_bytes * rows.len()).next_multiple_of(CACHE_LINE);
    with_scratch(stage.registers.iter().map(room).sum(), |mut scratch: &mut [u8]| {
        let mut own = SmallVec::<[&mut [u8]; 32]>::new();
        own.extend(writes.iter_mut().map(|write| &mut **write));
        own.extend(stage.registers.iter().map(|bytes| scratch.split_off_mut(..room(bytes)).unwrap_or_default()));
        let mut taken = SmallVec::<[&mut [u8]; 4]>::new();
        for instruction in &stage.instructions {
            let began = batch.watch.record.map(|record| (record, Instant::now()));
            taken.extend(instruction.outputs.iter().map(|&(place, _)| std::mem::take(&mut own[place])));
            let mut outputs = SmallVec::<[&mut [u8]; 4]>::new();
            for (bytes, &(_, row_bytes)) in taken.iter_mut().zip(&instruction.outputs) {
                outputs.push(&mut bytes[..rows.len() * row_bytes]);
            }
            let mut inputs = SmallVec::<[&[u8]; 32]>::new();
            for &(place, row_bytes) in &instruction.inputs {
                inputs.push(match place {
                    Place::Own(place) => &own[place][..rows.len() * row_bytes],
                    Place::Read(place) if reads[place].is_shared => reads[place].bytes,
                    Place::Read(place) => &reads[place].bytes[rows.start * row_bytes..rows.end * row_bytes],
                });
            }
            instruction.kernel.run(&mut Block {
                rows: rows.clone(),
                batch: batch.rows,
                inputs: &inputs,
                outputs: &mut outputs,
                tensors: batch.inputs.range(instruction.tensors.clone()),
                threads,
            })?;
            drop((inputs, outputs));
            for &(place, _) in instruction.outputs.iter().rev() {
                own[place] = taken.pop().unwrap_or_default();
            }
            if let Some((record, began)) = began {
                record(instruction.owner, began);
            }
        }
        Ok(())
    })
}

/// Takes a tensor as `first × second` runs, and gives it as `second × first`.
fn swap_outer_axes(call: &mut Call, tensor: &Tensor, [first, second]: [usize; 2]) -> Result<Tensor> {
    let run = tensor.len() / (first * second);
    let spans =
        [Span { len: second, stride: run }, Span { len: first, stride: second * run }, Span { len: run, stride: 1 }];
    let mut swapped = call.pool.alloc(tensor.dtype(), &[tensor.len()])?;
    gather(swapped.bytes_mut()?, tensor.bytes(), tensor.dtype().size().unwrap_or(1), &spans);
    Ok(swapped)
}

#[cold]
fn declined() -> Error {
    Error::invalid("these inputs have to go through the ops one by one")
}

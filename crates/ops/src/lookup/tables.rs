//! Where a column finds its table: among the inputs of each call, or in memory that was laid out for lookups.
//!
//! A row should not straddle cache lines, nor cost a walk of the page tables. The loader puts weights on cache lines
//! within huge pages, and those are read where they lie. Any other constant table is copied once.

use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use half::{bf16, f16};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use smol_str::format_smolstr;

use super::group::{Group, Input, Stored, TableSpec};
use crate::error::{Error, Result, ensure};
use crate::kernels::lookup::block::Strip;
use crate::kernels::lookup::combine::{Bags, Reduction, ask_for_first_rows, combine, combine_widened};
use crate::kernels::lookup::element::Element;
use crate::kernels::lookup::rows::{gather, gather_widened};
use crate::kernels::lookup::table::{BadId, Partition, Table, TableLayout};
use crate::kernels::memory::{AlignedBuffer, CACHE_LINE, LINE_FLOATS};
use crate::kernels::simd::Isa;
use crate::tensor::{DType, Tensor};
use crate::{Form, Inputs, Setup};

/// What one loaded model copies at most. Further tables stay where they are, so a model may still exceed the memory.
const MOST_COPIED_BYTES: usize = 4 << 30;
/// The floats in a huge page. A table of so many gets a buffer of its own, which all nodes of a model share.
const LARGE: usize = 1 << 19;

/// One node's constant tables as they are laid out, each with its type and the length of its rows, by input.
pub struct Copies(FxHashMap<Input, (Bytes, (DType, usize))>);

impl Copies {
    pub fn make(setup: &Setup, group: &Group) -> Result<Self> {
        let crate::Environment { resources, forms, .. } = setup.environment;
        let spent = resources.get_or_create(&"graphfuse//table copies".into(), || AtomicUsize::new(0))?;
        let may_copy = |values: &[f32]| {
            let add = |spent: usize| Some(spent + size_of_val(values)).filter(|&total| total <= MOST_COPIED_BYTES);
            spent.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok()
        };
        let mut shards: Vec<Input> = group
            .columns
            .iter()
            .filter_map(|column| column.is.table())
            .flat_map(|table| table.shards.clone())
            .collect();
        shards.sort_unstable();
        shards.dedup();

        let (mut copies, mut small, mut small_len) = (FxHashMap::default(), Vec::new(), 0);
        let mut sources = Vec::new();
        for shard in shards {
            let Some(tensor) = setup.constant(shard)? else { continue };
            // Narrow elements are copied four bytes at a time too.
            let (Ok(values), &[_, stride]) = (bytemuck::try_cast_slice(tensor.bytes()), tensor.shape()) else {
                continue;
            };
            let rows = (tensor.dtype(), stride);
            if let Some(placed) = tensor.borrowed_bytes().filter(|bytes| bytes.as_ptr().addr() % CACHE_LINE == 0) {
                copies.insert(shard, (placed, rows));
            } else if values.len() >= LARGE {
                // The entry holds the original, so that its address names nothing else.
                let name = format_smolstr!("graphfuse//table at {:p} of {}", values.as_ptr(), values.len());
                let copy = || {
                    let make = || forms.get_or_make(&[tensor], "tables", || lay_out(&[(values, 0)], values.len()));
                    (tensor.clone(), may_copy(values).then(make).map(LaidOut).map(Bytes::from_owner))
                };
                let shared = resources.get_or_create(&name, copy)?;
                copies.extend(shared.1.as_ref().map(|buffer| (shard, (buffer.slice(..size_of_val(values)), rows))));
            } else if may_copy(values) {
                small.push((shard, rows, (values, small_len)));
                sources.push(tensor);
                small_len += values.len().next_multiple_of(LINE_FLOATS);
            }
        }
        let placed: Vec<_> = small.iter().map(|&(.., placed)| placed).collect();
        let buffer = Bytes::from_owner(LaidOut(forms.get_or_make(&sources, "tables", || lay_out(&placed, small_len))));
        for (shard, rows, (values, start)) in small {
            let start = start * size_of::<f32>();
            copies.insert(shard, (buffer.slice(start..start + size_of_val(values)), rows));
        }
        Ok(Self(copies))
    }
}

/// A buffer of `len` floats that holds each table from its start on.
fn lay_out(tables: &[(&[f32], usize)], len: usize) -> AlignedBuffer {
    // A part of a huge page would be given small pages.
    let mut buffer = AlignedBuffer::zeroed(if len >= LARGE / 2 { len.next_multiple_of(LARGE) } else { len });
    tables.iter().for_each(|&(values, start)| buffer[start..][..values.len()].copy_from_slice(values));
    buffer
}

struct LaidOut(Form<AlignedBuffer>);

impl AsRef<[u8]> for LaidOut {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0[..])
    }
}

enum Shard {
    Input(Input),
    Placed(Bytes),
}

pub struct BoundTable {
    layout: TableLayout,
    stored: Stored,
    /// The elements of a row with its trailer.
    stride: usize,
    shards: SmallVec<[Shard; 1]>,
}

impl BoundTable {
    pub fn new(spec: &TableSpec, copies: &Copies) -> Self {
        let partition = if spec.div_rows == 0 { Partition::Mod } else { Partition::Div { total: spec.div_rows } };
        let max_norm = (spec.max_norm > 0.0).then_some(spec.max_norm);
        let stride = spec.width.saturating_add(if spec.stored == Stored::Int8 { i8::TRAILER } else { 0 });
        let shard = |input: &Input| match copies.0.get(input) {
            Some((placed, rows)) if *rows == (spec.stored.dtype(), stride) => Shard::Placed(placed.clone()),
            _ => Shard::Input(*input),
        };
        let layout = TableLayout::new(spec.shards.len(), partition, spec.width, max_norm);
        Self { layout, stored: spec.stored, stride, shards: spec.shards.iter().map(shard).collect() }
    }

    pub fn combine(&self, isa: Isa, inputs: Inputs, bags: &Bags, how: &Reduction, strip: &mut Strip) -> Result<()> {
        match self.stored {
            Stored::Float32 => self.lend(inputs, |table| combine(isa, table, bags, how, strip)),
            Stored::Float16 => self.lend::<f16>(inputs, |table| combine_widened(isa, table, *bags, how, strip)),
            Stored::Bfloat16 => self.lend::<bf16>(inputs, |table| combine_widened(isa, table, *bags, how, strip)),
            Stored::Int8 => self.lend::<i8>(inputs, |table| combine_widened(isa, table, *bags, how, strip)),
            Stored::CompactInt8 => self.lend::<u8>(inputs, |table| combine_widened(isa, table, *bags, how, strip)),
        }
    }

    #[inline]
    pub fn gather(&self, isa: Isa, inputs: Inputs, ids: &[i64], strip: &mut Strip) -> Result<()> {
        match self.stored {
            Stored::Float32 => self.lend(inputs, |table| gather(table, ids, strip)),
            Stored::Float16 => self.lend::<f16>(inputs, |table| gather_widened(isa, table, ids, strip)),
            Stored::Bfloat16 => self.lend::<bf16>(inputs, |table| gather_widened(isa, table, ids, strip)),
            Stored::Int8 => self.lend::<i8>(inputs, |table| gather_widened(isa, table, ids, strip)),
            Stored::CompactInt8 => self.lend::<u8>(inputs, |table| gather_widened(isa, table, ids, strip)),
        }
    }

    #[inline]
    pub fn ask_for_first_rows(&self, inputs: Inputs, ids: &[i64]) {
        if let [shard] = &self.shards[..]
            && let Ok(bytes) = self.bytes(shard, inputs)
        {
            ask_for_first_rows(bytes, self.stride.wrapping_mul(self.stored.dtype().size().unwrap_or(0)), ids);
        }
    }

    /// `E` is the type that the table stores.
    #[inline(always)]
    fn lend<E: Element>(&self, inputs: Inputs, read: impl FnOnce(Table<E>) -> Result<(), BadId>) -> Result<()> {
        // A tensor is aligned for its own type, unless it is empty.
        let values = |shard| Ok(bytemuck::try_cast_slice(self.bytes(shard, inputs)?).unwrap_or_default());
        let whole: [&[E]; 1];
        let several: SmallVec<[&[E]; 32]>;
        let shards: &[&[E]] = if let [shard] = &self.shards[..] {
            whole = [values(shard)?];
            &whole
        } else {
            several = self.shards.iter().map(values).collect::<Result<_>>()?;
            &several
        };
        let rows = || shards.iter().map(|shard| shard.len() / self.stride).sum();
        read(Table { layout: &self.layout, shards }).map_err(|BadId(id)| out_of_range(id, rows()))
    }

    #[inline(always)]
    fn bytes<'a>(&'a self, shard: &'a Shard, inputs: Inputs<'a>) -> Result<&'a [u8]> {
        match shard {
            Shard::Placed(bytes) => Ok(bytes),
            Shard::Input(input) => self.checked(inputs.tensor(*input)?),
        }
    }

    fn checked<'a>(&self, shard: &'a Tensor) -> Result<&'a [u8]> {
        let [_, width] = shard.dims("a table")?;
        ensure!(width == self.stride, "the table must be {} wide, but it is {width}", self.stride);
        let dtype = self.stored.dtype();
        ensure!(shard.dtype() == dtype, "the table must be of {dtype}, but it is of {}", shard.dtype());
        Ok(shard.bytes())
    }
}

#[cold]
fn out_of_range(id: i64, rows: usize) -> Error {
    Error::invalid(format_args!("the id {id} is out of range for a table of {rows} rows"))
}

//! Finds a column's table among the inputs of a call.

use smallvec::SmallVec;

use super::group::{Input, TableSpec};
use crate::error::{Error, Result, ensure};
use crate::kernels::lookup::table::{BadId, Partition, Table, TableLayout};
use crate::ops::{Inputs, Setup};
use crate::tensor::Tensor;

pub struct BoundTable {
    layout: TableLayout,
    shards: Vec<Input>,
    width: usize,
}

impl BoundTable {
    pub fn new(_setup: &Setup, spec: &TableSpec) -> Result<Self> {
        let partition = if spec.div_rows == 0 { Partition::Mod } else { Partition::Div { total: spec.div_rows } };
        let max_norm = (spec.max_norm > 0.0).then_some(spec.max_norm);
        let layout = TableLayout::new(spec.shards.len(), partition, spec.width, max_norm);
        Ok(Self { layout, shards: spec.shards.clone(), width: spec.width })
    }

    #[inline]
    pub fn lend(&self, inputs: Inputs, read: impl FnOnce(Table) -> Result<(), BadId>) -> Result<()> {
        let mut shards: SmallVec<[&[f32]; 32]> = SmallVec::new();
        for &shard in &self.shards {
            shards.push(self.values(inputs.tensor(shard)?)?);
        }
        read(Table { layout: &self.layout, shards: &shards }).map_err(|BadId(id)| {
            let rows: usize = shards.iter().map(|shard| shard.len() / self.width).sum();
            Error::invalid(format_args!("the id {id} is out of range for a table of {rows} rows"))
        })
    }

    #[inline]
    fn values<'a>(&self, shard: &'a Tensor) -> Result<&'a [f32]> {
        let [_, width] = shard.dims("a table")?;
        ensure!(width == self.width, "the table must be {} wide, but it is {width}", self.width);
        shard.values()
    }
}

//! Embedding tables in bfloat16, or in int8 with a scale for each row.

use std::collections::BTreeMap;

use half::bf16;
use rustc_hash::FxHashMap;

use super::parts::{add_constant, replace};
use super::rows;
use crate::error::Result;
use crate::graph::{Graph, NodeId, Port};
use crate::ops::lookup::group::{Combine, Group, Kind, Pool, Stored};
use crate::ops::lookup::{GROUP, single};
use crate::ops::{Site, attrs};
use crate::optimize::OptimizeOptions;
use crate::optimize::chains::{floats, own_attrs};
use crate::tensor::{DType, Tensor};

/// A smaller table stays in cache as it is.
const LEAST_ELEMENTS: usize = 1 << 10;

pub struct Table {
    /// Each shard's float constant, and its narrow value.
    shards: Vec<(Port, Tensor)>,
    pub bytes: [usize; 2],
}

impl Table {
    pub fn node(&self) -> NodeId {
        self.shards[0].0.node
    }
}

/// For each table that a node looks into, the positions of its shards among the inputs.
fn tables_of(site: &Site) -> Option<Vec<Vec<usize>>> {
    if site.def.name == "GatherV2" {
        let is_plain = site.input(2).int() == Some(0) && site.attr("batch_dims") == Ok(0i64);
        return (is_plain && matches!(site.input(1).dtype?, DType::I32 | DType::I64)).then(|| vec![vec![0]]);
    }
    let group = match site.def.name {
        GROUP => Group::read(site),
        _ => site.def.attr("Ttable").map(|_| single::group(site))?,
    };
    Some(group.ok()?.columns.iter().filter_map(|column| Some(column.is.table()?.shards.clone())).collect())
}

/// The constant tables that nothing reads but lookups among `nodes`.
pub fn find(graph: &Graph, nodes: &[NodeId], options: &OptimizeOptions) -> Result<Vec<Table>> {
    let mut uses: BTreeMap<Vec<Port>, Vec<(NodeId, usize)>> = BTreeMap::new();
    for &id in nodes {
        for positions in graph.with_site(id, tables_of).flatten().unwrap_or_default() {
            let Some(shards) = positions.iter().map(|&at| graph[id].inputs().get(at).copied()).collect() else {
                continue;
            };
            uses.entry(shards).or_default().extend(positions.into_iter().map(|at| (id, at)));
        }
    }
    let mut tables = Vec::new();
    for (shards, mut uses) in uses {
        uses.sort();
        uses.dedup();
        let is_free = |&shard: &Port| graph[shard.node].op() == "Const" && !graph[shard.node].pinned;
        let readers: usize = shards.iter().map(|&shard| graph.readers(shard).len()).sum();
        if shards.iter().all(is_free) && readers == uses.len() {
            tables.extend(narrowed(graph, &shards, options).transpose()?);
        }
    }
    Ok(tables)
}

fn narrowed(graph: &Graph, shards: &[Port], options: &OptimizeOptions) -> Option<Result<Table>> {
    let width = usize::try_from(graph.fact(*shards.first()?).dim(1).known()?).ok().filter(|&width| width > 0)?;
    let read = |&shard: &Port| {
        let is_matrix = graph.fact(shard).static_shape()?.get(1..) == Some(&[width]);
        floats(graph.fact(shard))
            .filter(|values| is_matrix && values.iter().all(|value| value.abs() <= bf16::MAX.to_f32()))
    };
    let values: Vec<&[f32]> = shards.iter().map(read).collect::<Option<_>>()?;
    let elements: usize = values.iter().map(|values| values.len()).sum();
    (elements >= LEAST_ELEMENTS).then(|| {
        let shards: Vec<(Port, Tensor)> =
            shards.iter().copied().zip(rows::narrowed(&values, width, options.precision, options.target)?).collect();
        let narrow_bytes = shards.iter().map(|(_, narrow)| narrow.bytes().len()).sum();
        Ok(Table { shards, bytes: [elements * size_of::<f32>(), narrow_bytes] })
    })
}

pub fn write(graph: &mut Graph, tables: &[&Table]) -> Result<()> {
    let mut narrow: FxHashMap<Port, Port> = FxHashMap::default();
    let mut lookups = Vec::new();
    for (shard, value) in tables.iter().flat_map(|table| &table.shards) {
        narrow.insert(*shard, add_constant(graph, shard.node, &value.dtype().to_string(), value.clone(), *shard)?);
        lookups.extend(graph.readers(*shard).iter().map(|reader| reader.node));
    }
    lookups.sort();
    lookups.dedup();
    for id in lookups {
        let node = &graph[id];
        let mut inputs: Vec<Port> = node.inputs().iter().map(|input| *narrow.get(input).unwrap_or(input)).collect();
        let (mut op, mut attrs) = (node.op().to_owned(), own_attrs(node));
        attrs.retain(|name, _| !matches!(name, "Tinputs" | "Ttable"));
        // The narrow op has no axis, but must still wait for what a gather's waits for.
        let axis = node
            .inputs()
            .get(2)
            .filter(|axis| op == "GatherV2" && graph[axis.node].sources().next().is_some())
            .copied();
        if op == "GatherV2" {
            let width = graph.fact(node.inputs()[0]).dim(1).known().unwrap_or_default();
            (op, inputs, attrs) = (single::GATHER.to_owned(), vec![inputs[1], inputs[0]], attrs! { width: width });
        } else if let Some(group) = graph.with_site(id, Group::read).filter(|_| op == GROUP) {
            let mut group = group?;
            for column in &mut group.columns {
                if let Kind::Rows { table, .. }
                | Kind::Combine(Combine { table, .. })
                | Kind::Pool(Pool { table, .. }) = &mut column.is
                {
                    table.stored = graph.fact(inputs[table.shards[0]]).dtype.map_or(table.stored, Stored::of);
                }
            }
            attrs = group.attrs();
        }
        let new = replace(graph, id, &op, &inputs, attrs)?;
        if let Some(axis) = axis {
            // A control edge from a Switch itself would hold for both of its sides.
            let copy = graph.add(&format!("{}/axis", graph[new].name()), "Identity", &[axis], attrs! {})?;
            graph.add_control(new, copy);
        }
    }
    Ok(())
}

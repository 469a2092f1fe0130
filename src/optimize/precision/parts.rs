//! The tables and layers of a float32 model that can be narrow, and the model with any choice of them.

use rustc_hash::FxHashSet;

use super::layers::{self, Layer};
use super::samples::Samples;
use super::tables::{self, Table};
use super::{NarrowPart, Precision, encoding};
use crate::error::Result;
use crate::graph::{Graph, NodeId, Port};
use crate::model::{Endpoint, Model};
use crate::ops::{Attrs, Target, attrs};
use crate::optimize::OptimizeOptions;
use crate::optimize::catalog::whole_name;
use crate::tensor::Tensor;

/// They are numbered with the tables first.
pub struct Parts {
    /// Its graph is analyzed.
    wide: Model,
    tables: Vec<Table>,
    layers: Vec<Layer>,
    /// The nodes whose values callers fetch.
    fetched: FxHashSet<NodeId>,
}

impl Parts {
    pub fn find(
        mut wide: Model,
        options: &OptimizeOptions,
        samples: Option<&Samples>,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let mut interfaces: Vec<_> = wide.signatures.values().cloned().collect();
        interfaces.extend(wide.interface(&options.selection).ok());
        let graph = &mut wide.graph;
        let nodes = |graph: &Graph, endpoints: &[Endpoint]| -> Vec<NodeId> {
            endpoints.iter().filter_map(|endpoint| Some(graph.tensor(&endpoint.tensor).ok()?.node)).collect()
        };
        let fetched: FxHashSet<_> = interfaces.iter().flat_map(|interface| nodes(graph, &interface.outputs)).collect();
        for interface in &interfaces {
            nodes(graph, &interface.inputs).into_iter().for_each(|id| graph.mark_fed(id));
        }
        for pattern in &options.keep {
            let pattern = whole_name(pattern)?;
            graph.ids().into_iter().for_each(|id| graph[id].pinned |= pattern.is_match(graph[id].name()));
        }
        let order = graph.analyze()?;

        // Other signatures are neither calibrated nor measured, so a budget leaves them wide.
        let graph = &wide.graph;
        let sampled = samples
            .map(|samples| graph.ancestors(nodes(graph, &samples.interface().outputs), |id| !graph[id].is_fed()));
        let is_sampled = |id: NodeId| sampled.as_ref().is_some_and(|sampled| sampled[id.index()]);
        let is_open =
            |&id: &NodeId| !graph[id].pinned && !graph[id].is_fed() && (options.max_error.is_none() || is_sampled(id));
        let open: Vec<NodeId> = order.into_iter().filter(is_open).collect();
        let tables = tables::find(graph, &open, options)?;
        let mut layers = Vec::new();
        if options.precision == Precision::Int8 && options.target == Target::Graphfuse {
            let candidates = layers::find(graph, &open);
            let mut watched: Vec<Port> =
                candidates.iter().filter(|it| is_sampled(it.node())).flat_map(|it| it.watched()).collect();
            watched.sort();
            watched.dedup();
            let mixed = candidates.iter().filter_map(|it| it.mixed()).collect();
            let seen = samples.map(|samples| samples.observe(&wide, &watched, &mixed)).transpose()?.unwrap_or_default();
            let count = candidates.len();
            layers = candidates
                .into_iter()
                .filter_map(|it| it.quantized(graph, &seen).transpose())
                .collect::<Result<_>>()?;
            if layers.len() < count {
                let cause =
                    if samples.is_some() { "calibration found no finite range" } else { "they need calibration feeds" };
                notes.push(format!("{} layers stay in float32, since {cause}", count - layers.len()));
            }
        }
        if tables.is_empty() && layers.is_empty() {
            notes.push(format!("nothing in this model gains from {} on this target", options.precision));
        } else if samples.is_none() {
            notes.push("there are no calibration feeds or warm-up requests, so the error is not measured".into());
        }
        Ok(Self { wide, tables, layers, fetched })
    }

    pub fn wide(&self) -> &Model {
        &self.wide
    }

    pub fn describe(&self) -> Vec<NarrowPart> {
        let tables = self.tables.iter().map(|table| (table.node(), "table", table.bytes));
        let layers = self.layers.iter().map(|layer| (layer.node(), layer.kind(), layer.bytes()));
        let describe = |(node, kind, bytes): (NodeId, _, _)| {
            let name = self.wide.graph[node].name().to_string();
            NarrowPart { name, kind, is_narrow: true, bytes, error: None, time_us: None }
        };
        tables.chain(layers).map(describe).collect()
    }

    pub fn model_with(&self, chosen: &[bool]) -> Result<Model> {
        fn picked<'a, T>(parts: &'a [T], chosen: &[bool]) -> Vec<&'a T> {
            parts.iter().zip(chosen).filter_map(|(part, &is_chosen)| is_chosen.then_some(part)).collect()
        }
        let mut model = self.wide.clone();
        let (tables, layers) = chosen.split_at(self.tables.len());
        let layers = picked(&self.layers, layers);
        encoding::write(&mut model.graph, &layers, &self.fetched)?;
        tables::write(&mut model.graph, &picked(&self.tables, tables))?;
        Ok(model)
    }
}

/// Adds a constant that is named after `owner`, and lies in the same loop as `beside`.
pub fn add_constant(graph: &mut Graph, owner: NodeId, suffix: &str, value: Tensor, beside: Port) -> Result<Port> {
    let name = format!("{}/{suffix}", graph[owner].name());
    let id = graph.add(&name, "Const", &[], attrs! { dtype: value.dtype(), value: value })?;
    graph[beside.node].controls().to_vec().into_iter().for_each(|source| graph.add_control(id, source));
    Ok(id.port(0))
}

/// Puts a new node in the place of `old`, under its name.
pub fn replace(graph: &mut Graph, old: NodeId, op: &str, inputs: &[Port], attrs: Attrs) -> Result<NodeId> {
    let name = graph[old].name().clone();
    let new = graph.add(&name, op, inputs, attrs)?;
    graph[old].controls().to_vec().into_iter().for_each(|source| graph.add_control(new, source));
    graph.outputs(old).for_each(|port| graph.move_readers(port, new.port(port.index as usize)));
    graph.move_control_readers(old, &[new]);
    graph[new].origins = graph.remove(old).origins;
    graph.rename(new, &name);
    Ok(new)
}

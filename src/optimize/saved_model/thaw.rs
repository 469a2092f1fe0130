//! Moves large weights that the optimizer has made from the graph, which holds 2 GB at most, into the checkpoint.

use rustc_hash::FxHashSet;
use smol_str::SmolStr;

use super::LARGEST_FROZEN_VARIABLE;
use super::state::add_reader;
use crate::error::Result;
use crate::format::checkpoint::{self, Read};
use crate::graph::split_tensor_name;
use crate::model::Model;
use crate::ops::{Attr, attrs};
use crate::optimize::Boundary;
use crate::tensor::{Constant, DType};

/// Returns each new variable, with what restores it.
pub fn large_constants(model: &mut Model, boundary: &Boundary) -> Result<Vec<(SmolStr, Read)>> {
    let graph = &mut model.graph;
    let mut variables = Vec::new();
    let Some(checkpoint) = &mut model.envelope.checkpoint else { return Ok(variables) };
    let fed: FxHashSet<&str> = boundary.feeds.iter().map(|feed| split_tensor_name(&feed.tensor).0).collect();
    for id in graph.ids() {
        let node = &graph[id];
        let is_free =
            node.op() == "Const" && node.controls().is_empty() && !node.pinned && !fed.contains(node.name().as_str());
        let is_large = |value: &&Constant| {
            matches!(value.dtype(), DType::F32 | DType::BF16 | DType::I8 | DType::U8)
                && value.stored_bytes() > LARGEST_FROZEN_VARIABLE
        };
        let Some(value) = node.attr::<&Constant>("value").ok().filter(|_| is_free).filter(is_large).cloned() else {
            continue;
        };
        let name = node.name().clone();
        let variable = graph.unused_name(&format!("{name}/variable"));
        let shape = Attr::Shape(Some(value.shape().iter().map(|&size| size as i64).collect()));
        let attrs = attrs! { dtype: value.dtype(), shape: shape, shared_name: variable.as_str() };
        let handle = graph.add(&variable, "VarHandleOp", &[], attrs)?;
        let reader = add_reader(graph, handle, &name)?;
        graph.move_readers(id.port(0), reader.port(0));
        graph.move_control_readers(id, &[reader]);
        graph.remove(id);
        graph.rename(reader, &name);

        let read = Read::whole(format!("graphfuse/{variable}"), value.dtype());
        checkpoint::set_tensor(checkpoint, &read.key, value.tensor()?);
        model.variables.insert(variable.clone(), value);
        variables.push((variable, read));
    }
    Ok(variables)
}

//! What is known of the variables of a running TensorFlow, and how a rewritten graph must read them.
//!
//! Once anything has gathered from a variable, TensorFlow copies it on every whole read. Other graphs, which the plugin
//! never sees together with this one, may use the same variable. So each is read just as it was: rows through its
//! handle if the graph gathered from it, and else whole.

use std::sync::Arc;

use graphfuse::internal::graph::{Graph, Node, NodeId, Reader};
use graphfuse::internal::ops::{Attr, Attrs, Contents, Effect, Fact};
use graphfuse::{DType, Error, Result};

use super::rewrite::FindOp;

const WHOLE_READ: &str = "ReadVariableOp";

/// States what each argument and handle is, and pins the whole reads, so that no fused lookup takes their handles.
pub fn describe(graph: &mut Graph, needed: &[bool], find_op: FindOp) {
    // Two handles may name one variable, and a Python function needs no handle at all.
    let may_write = |node: &Node| {
        let has_effect = matches!(node.effect(), Effect::Writes | Effect::Calls);
        has_effect && find_op(node.op()).is_none_or(|def| def.is_stateful)
    };
    let read_only = !graph.nodes().any(|(id, node)| needed[id.index()] && may_write(node));
    for id in graph.ids() {
        let node = &graph[id];
        let variable = match (node.op(), node.attr("T")) {
            ("VarHandleOp", _) => Some(declared(node, "dtype", "shape")),
            ("_Arg", Ok(DType::Resource)) => Some(declared(node, "_handle_dtypes", "_handle_shapes")),
            _ => None,
        };
        if let Some(value) = variable.filter(|value| value.dtype.is_some()) {
            let contents = Some(Arc::new(Contents::Variable { value, read_only }));
            graph.assume(id, &Fact { contents, ..Fact::of_type(DType::Resource) });
        } else if node.op() == "_Arg" {
            graph.assume(id, &declared(node, "T", "_output_shapes"));
        } else if node.op() == WHOLE_READ && needed[id.index()] {
            graph[id].pinned = true;
        }
    }
}

/// The fact that two attributes give, each of which may be a list of one.
fn declared(node: &Node, dtype: &str, shape: &str) -> Fact {
    let only = |name| match node.attr_value(name)? {
        Attr::List(items) => items.first(),
        value => Some(value),
    };
    let dtype = if let Some(Attr::Type(dtype)) = only(dtype) { Some(*dtype) } else { None };
    Fact::declared(dtype, if let Some(Attr::Shape(sizes)) = only(shape) { sizes.as_deref() } else { None })
}

/// Normalizing made each gather one from a whole read. Those that no fused op took become gathers again.
pub fn gather_again(graph: &mut Graph) -> Result<()> {
    graph.analyze()?;
    let new_reads = graph.nodes().filter(|(_, node)| node.op() == WHOLE_READ && !node.pinned);
    for read in new_reads.map(|(id, _)| id).collect::<Vec<_>>() {
        for reader in graph.readers(read.port(0)).to_vec() {
            gather_through_handle(graph, read, reader)?;
        }
        let earlier = graph[read].controls().to_vec();
        graph.move_control_readers(read, &earlier);
        graph.remove(read);
    }
    Ok(())
}

fn gather_through_handle(graph: &mut Graph, read: NodeId, reader: Reader) -> Result<()> {
    let (old, node) = (reader.node, &graph[reader.node]);
    let attrs = Attrs::new().with("dtype", graph[read].attr::<DType>("dtype")?);
    let (op, attrs) = match (node.op(), reader.input, node.attr::<i64>("batch_dims")) {
        ("GatherV2", 0, Ok(batch_dims)) if graph.fact(node.inputs()[2]).int() == Some(batch_dims) => {
            ("ResourceGather", attrs.with("batch_dims", batch_dims))
        }
        ("GatherNd", 0, _) => ("ResourceGatherNd", attrs),
        _ => return Err(node.blame(Error::unsupported("it would copy a whole variable on every call"))),
    };
    let (name, inputs) = (node.name().clone(), [graph[read].inputs()[0], node.inputs()[1]]);
    let earlier = [node.controls(), graph[read].controls()].concat();
    let new = graph.add(&name, op, &inputs, attrs)?;
    earlier.into_iter().for_each(|source| graph.add_control(new, source));
    graph.move_readers(old.port(0), new.port(0));
    graph.move_control_readers(old, &[new]);
    graph.remove(old);
    graph.rename(new, &name);
    Ok(())
}

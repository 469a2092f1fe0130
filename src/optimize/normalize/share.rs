//! Shares nodes that have the same op, attributes and sources.

use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHasher};
use smallvec::SmallVec;

use crate::graph::{Graph, Node, NodeId, Port};
use crate::ops::Attr;
use crate::optimize::Context;
use crate::rewrite::Rewriter;
use crate::tensor::DType;

pub const NAME: &str = "share_duplicates";

/// So many bytes from each end of a constant tell nearly all weights apart.
const HASHED_BYTES: usize = 512;
/// Nodes that agree in their hash and differ all the same are rare, unless a model is made to have them.
const MOST_CANDIDATES: usize = 8;

/// The nodes seen so far, by a hash. An entry may be stale, so a candidate is compared in full.
#[derive(Default)]
pub struct Duplicates(FxHashMap<u64, SmallVec<[NodeId; 2]>>);

pub fn visit(rewriter: &mut Rewriter, context: &mut Context, id: NodeId) {
    if !rewriter.is_pure(id) || rewriter[id].op() == "NoOp" {
        return;
    }
    let candidates = context.duplicates.0.entry(hash(rewriter, id)).or_default();
    candidates.retain(|&mut other| other != id && rewriter.get(other).is_some());
    let original = candidates.iter().copied().find(|&other| are_equal(rewriter, id, other));
    if !original.is_some_and(|original| rewriter.merge(NAME, id, original)) && candidates.len() < MOST_CANDIDATES {
        candidates.push(id);
    }
}

/// The inputs and the control inputs, in order where their order means nothing.
fn sources(graph: &Graph, id: NodeId) -> (SmallVec<[Port; 4]>, SmallVec<[NodeId; 4]>) {
    let node = &graph[id];
    let (mut inputs, mut controls) = (SmallVec::from_slice(node.inputs()), SmallVec::from_slice(node.controls()));
    if node.def().is_some_and(|def| def.commutative) && graph.fact(id.port(0)).dtype != Some(DType::String) {
        inputs.sort_unstable();
    }
    controls.sort_unstable();
    (inputs, controls)
}

/// The attributes that bear on the result, whether or not a default is written out.
fn attrs(node: &Node) -> impl Iterator<Item = (&str, &Attr)> {
    let is_default = |name, value| node.def().and_then(|def| def.attr(name)?.default.as_ref()) == Some(value);
    node.attrs
        .iter()
        .map(|(name, value)| (name.as_str(), value))
        .filter(move |&(name, value)| !name.starts_with('_') && !is_default(name, value))
}

fn are_equal(graph: &Graph, a: NodeId, b: NodeId) -> bool {
    graph[a].op() == graph[b].op() && sources(graph, a) == sources(graph, b) && attrs(&graph[a]).eq(attrs(&graph[b]))
}

fn hash(graph: &Graph, id: NodeId) -> u64 {
    let mut hasher = FxHasher::default();
    (graph[id].op(), sources(graph, id)).hash(&mut hasher);
    attrs(&graph[id]).for_each(|(_, value)| hash_attr(value, &mut hasher));
    hasher.finish()
}

fn hash_attr(attr: &Attr, hasher: &mut FxHasher) {
    match attr {
        Attr::Int(value) => value.hash(hasher),
        Attr::Float(value) => value.to_bits().hash(hasher),
        Attr::Bool(value) => value.hash(hasher),
        Attr::Type(value) => value.hash(hasher),
        Attr::Bytes(value) => value.hash(hasher),
        Attr::List(items) => items.iter().for_each(|item| hash_attr(item, hasher)),
        Attr::Tensor(value) => {
            let bytes = (!value.is_large_splat()).then(|| value.raw().ok()).flatten().unwrap_or_default();
            let (head, tail) = bytes.split_at(bytes.len().min(HASHED_BYTES));
            (value.shape(), head, &tail[tail.len().saturating_sub(HASHED_BYTES)..]).hash(hasher);
        }
        _ => {}
    }
}

//! The record of which rewrites happened, and the cap on how many may.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use crate::graph::{Graph, NodeId, Port};

/// A drawing of more nodes than this shows nothing.
const MOST_DRAWN_NODES: usize = 80;

#[derive(Clone, Debug, Default)]
pub struct Journal {
    /// By the name of the rule or pass.
    pub entries: BTreeMap<SmolStr, Entry>,
    pub total: usize,
    /// No rewrite happens after this many.
    pub limit: Option<usize>,
    /// The rule or pass of the latest rewrite, and the node at which it happened.
    pub latest: Option<(SmolStr, SmolStr)>,
}

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub count: usize,
    /// The nodes that the first rewrite removed, and those that it added.
    pub example: Option<(Drawing, Drawing)>,
}

/// Some nodes of a graph, each after its sources, apart from that graph.
pub type Drawing = Vec<DrawnNode>;

#[derive(Clone, Debug)]
pub struct DrawnNode {
    pub name: SmolStr,
    pub op: SmolStr,
    pub inputs: Vec<DrawnInput>,
}

#[derive(Clone, Debug)]
pub struct DrawnInput {
    /// The name of its node, which may lie outside the drawing.
    pub source: SmolStr,
    pub type_and_shape: String,
    pub is_literal: bool,
}

impl Journal {
    pub fn is_full(&self) -> bool {
        self.limit.is_some_and(|limit| self.total >= limit)
    }

    pub fn count(&self, name: &str) -> usize {
        self.entries.get(name).map_or(0, |entry| entry.count)
    }

    pub fn record(&mut self, name: &str, node: &SmolStr) -> &mut Entry {
        let name = SmolStr::new(name);
        self.total += 1;
        self.latest = Some((name.clone(), node.clone()));
        let entry = self.entries.entry(name).or_default();
        entry.count += 1;
        entry
    }
}

pub(super) fn draw(graph: &Graph, nodes: &[NodeId]) -> Drawing {
    let mut nodes = nodes[..nodes.len().min(MOST_DRAWN_NODES)].to_vec();
    nodes.sort_by_key(|&id| (graph[id].level(), id));
    let drawn = |&id: &NodeId| {
        let inputs = graph[id].inputs().iter().take(MOST_DRAWN_NODES);
        let drawn = |&input: &Port| {
            let (source, type_and_shape) = (graph[input.node].name().clone(), graph.fact(input).to_string());
            DrawnInput { source, type_and_shape, is_literal: graph[input.node].op() == "Const" }
        };
        let inputs = inputs.map(drawn).collect();
        DrawnNode { name: graph[id].name().clone(), op: graph[id].op().into(), inputs }
    };
    nodes.iter().map(drawn).collect()
}

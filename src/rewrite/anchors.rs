//! What a new value must still wait for.
//!
//! A replacement often reads less than the old value did. What it no longer reads may have run an assertion, or made the
//! old value dead on one side of a cond. A control edge from each such place keeps both.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::graph::{Graph, Guard, NodeId, Port};
use crate::ops::Effect;

/// Past this many nodes the search stops and anchors where it is, which is always right and merely keeps more alive.
const MOST_STEPS: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Anchor {
    Node(NodeId),
    /// A value that only a node which reads it can stand for: one side of a Switch, or a value that may be fed, since
    /// waiting for its node would run that even when it is.
    Value(Port),
}

/// The places that `old` depends on and that matter, less those that a value under `guard` reaches through `kept`.
pub(super) fn find(graph: &Graph, old: NodeId, kept: &[Port], guard: &Guard) -> SmallVec<[Anchor; 2]> {
    let mut anchors = SmallVec::new();
    let matters = |id: NodeId| graph[id].follows_effects() || !guard.implies(graph.node_guard(id));
    if !matters(old) {
        return anchors;
    }
    let reached = reached_through(graph, kept);
    let (mut seen, mut pending) = (FxHashSet::default(), vec![old]);
    while let Some(id) = pending.pop() {
        let node = &graph[id];
        let data = node.inputs().iter().map(|input| (input.node, Some(*input)));
        for (source, input) in data.chain(node.controls().iter().map(|&source| (source, None))) {
            // A dead node does nothing, but what comes before its branch still runs.
            if graph.node_guard(source).is_never() {
                pending.extend((graph[source].follows_effects() && seen.insert(source)).then_some(source));
                continue;
            }
            let needs_side = |&input: &Port| {
                let side = graph.guard(input);
                side != *graph.node_guard(source) && !side.is_never() && !guard.implies(&side)
            };
            if let Some(side) = input.filter(needs_side) {
                let is_pivot = id != old && node.op() == "Identity" && node.controls().is_empty();
                let anchor = if is_pivot { Anchor::Node(id) } else { Anchor::Value(side) };
                anchors.extend((!anchors.contains(&anchor)).then_some(anchor));
            } else if graph[source].is_fed() {
                let anchor = input.map_or(Anchor::Node(source), Anchor::Value);
                let is_kept = input.is_some() && reached.contains(&source);
                anchors.extend((matters(source) && !is_kept && !anchors.contains(&anchor)).then_some(anchor));
            } else if matters(source) && !reached.contains(&source) && seen.insert(source) {
                let is_transparent = graph.is_pure(source) && graph[source].effect() != Effect::Checks;
                if is_transparent && seen.len() < MOST_STEPS {
                    pending.push(source);
                } else {
                    anchors.push(Anchor::Node(source));
                }
            }
        }
    }
    anchors
}

/// Some of the nodes that have certainly run once all of `kept` are there, nearest first.
fn reached_through(graph: &Graph, kept: &[Port]) -> FxHashSet<NodeId> {
    let mut queue: Vec<NodeId> = kept.iter().map(|port| port.node).collect();
    let mut reached: FxHashSet<NodeId> = queue.iter().copied().collect();
    for position in 0..kept.len() + MOST_STEPS {
        let Some(node) = queue.get(position).map(|&id| &graph[id]) else { break };
        if node.follows_effects() && !node.is_merge() && !node.is_fed() {
            queue.extend(node.sources().filter(|&source| graph[source].follows_effects() && reached.insert(source)));
        }
    }
    reached
}

//! Joins neighbouring convolutions into one step, where their kernel gains from keeping what lies between in cache.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::order::Request;
use super::plan::{Action, Label, Step};
use crate::graph::{Graph, NodeId, Reader};
use crate::ops::nn::chain_length;
use crate::ops::{Fact, Site};

/// Nodes of the op table, each read only by the first input of the next.
pub type Links = SmallVec<[NodeId; 3]>;

const LONGEST_CHAIN: usize = 3;

/// A joined step has the inputs of all its links, end to end, and stands where the last one stood.
pub fn join(steps: &mut Vec<Step>, graph: &Graph, request: &Request) {
    let candidate = |(position, step): (usize, &Step)| match &step.action {
        Action::Unprepared(links) if step.cost.is_some() && step.label.op == "GraphfuseConv" => {
            Some((links[0], position))
        }
        _ => None,
    };
    let candidates: Vec<(NodeId, usize)> = steps.iter().enumerate().filter_map(candidate).collect();
    let positions: FxHashMap<NodeId, usize> = candidates.iter().copied().collect();
    let next = |&id: &NodeId| {
        let is_seen_outside =
            graph[id].is_fed() || request.results.contains(&id.port(0)) || !graph[id].control_readers().is_empty();
        let &[Reader { node, input: 0 }] = graph.readers(id.port(0)) else { return None };
        (!is_seen_outside && positions.contains_key(&node)).then_some(node)
    };
    let (mut is_taken, mut is_absorbed) = (vec![false; steps.len()], vec![false; steps.len()]);
    for (first, position) in candidates {
        let mut links: Links = std::iter::successors(Some(first), next).take(LONGEST_CHAIN).collect();
        links.truncate(if is_taken[position] { 0 } else { with_sites(graph, &links, chain_length) });
        let parts: Vec<usize> = links.iter().map(|id| positions[id]).collect();
        if let [earlier @ .., last] = &parts[..]
            && !earlier.is_empty()
        {
            steps[*last] = joined(links, &parts.iter().map(|&part| &steps[part]).collect::<Vec<_>>());
            parts.iter().for_each(|&part| is_taken[part] = true);
            earlier.iter().for_each(|&part| is_absorbed[part] = true);
        }
    }
    let mut is_absorbed = is_absorbed.into_iter();
    steps.retain(|_| is_absorbed.next() == Some(false));
}

fn joined(links: Links, parts: &[&Step]) -> Step {
    let last = parts[parts.len() - 1];
    let names: Vec<&str> = parts.iter().map(|part| part.label.name.as_str()).collect();
    let origins = parts.iter().flat_map(|part| &part.label.origins).cloned().collect();
    Step {
        action: Action::Unprepared(links),
        inputs: parts.iter().flat_map(|part| &part.inputs).copied().collect(),
        consumes: None,
        cost: parts.iter().filter_map(|part| part.cost).reduce(|cost, next| cost.followed_by(next)),
        label: Arc::new(Label { name: names.join(" + ").into(), op: last.label.op.clone(), origins }),
        ..last.clone()
    }
}

/// Shows several nodes to their ops at once.
pub fn with_sites<R>(graph: &Graph, links: &[NodeId], visit: impl FnOnce(&[Site]) -> R) -> R {
    let facts_of = |&id: &NodeId| graph[id].inputs().iter().map(|&port| graph.fact(port)).collect::<Vec<&Fact>>();
    let facts: Vec<_> = links.iter().map(facts_of).collect();
    let nodes = links.iter().map(|&id| &graph[id]).zip(&facts);
    visit(
        &nodes
            .filter_map(|(node, inputs)| Some(Site { def: node.def()?, attrs: &node.attrs, inputs }))
            .collect::<Vec<_>>(),
    )
}

//! Orders in which every node follows its sources. Nothing here recurses, so a chain of any length will do.

use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashSet;

use super::{Graph, NodeId, Port};
use crate::error::{Error, Result};

/// The room between levels, into which new nodes fit without moving their readers.
const LEVEL_GAP: u64 = 1 << 20;

impl Graph {
    /// All nodes, each after its sources. The back edge of a loop does not count, and any other cycle is an error.
    pub fn order(&self) -> Result<Vec<NodeId>> {
        self.order_from(self.nodes().map(|(id, _)| id), |_| true)
    }

    /// The roots and what they depend on, depth first, going past only the nodes that `through` accepts.
    ///
    /// The order follows from the roots and the edges alone, not from the nodes' ids.
    pub fn order_from(
        &self,
        roots: impl IntoIterator<Item = NodeId>,
        through: impl Fn(NodeId) -> bool,
    ) -> Result<Vec<NodeId>> {
        #[derive(Clone, Copy, PartialEq)]
        enum Mark {
            New,
            Open,
            Done,
        }
        let mut marks = vec![Mark::New; self.id_bound()];
        let (mut order, mut path) = (Vec::new(), Vec::new());
        let mut roots: std::collections::VecDeque<NodeId> = roots.into_iter().collect();
        while let Some(root) = roots.pop_front() {
            if marks[root.index()] == Mark::New {
                marks[root.index()] = Mark::Open;
                path.push((root, self[root].sources()));
            }
            while let Some((id, sources)) = path.last_mut() {
                match sources.next().filter(|_| through(*id)) {
                    Some(source) if self[source].is_next_iteration() && self[*id].is_merge() => roots.push_back(source),
                    Some(source) if marks[source.index()] == Mark::New => {
                        marks[source.index()] = Mark::Open;
                        path.push((source, self[source].sources()));
                    }
                    Some(source) if marks[source.index()] == Mark::Open => {
                        return Err(self.cycle_error(path.iter().map(|step| step.0).collect(), source));
                    }
                    Some(_) => {}
                    None => {
                        marks[id.index()] = Mark::Done;
                        order.push(*id);
                        path.pop();
                    }
                }
            }
        }
        Ok(order)
    }

    /// Names the shortest cycle through `start` among `suspects`.
    fn cycle_error(&self, suspects: FxHashSet<NodeId>, start: NodeId) -> Error {
        let edges = suspects.iter().flat_map(|&id| self[id].sources().map(move |source| (source, id)));
        let view =
            DiGraph::<(), ()>::from_edges(edges.filter(|edge| suspects.contains(&edge.0)).map(|(a, b)| (a.0, b.0)));
        let start = NodeIndex::new(start.index());
        let closes_it = |id| view.contains_edge(id, start);
        let cycle =
            petgraph::algo::astar(&view, start, closes_it, |_| 1usize, |_| 0).map_or(vec![start], |found| found.1);
        let names: Vec<_> =
            cycle.iter().take(8).map(|&id| format!("`{}`", self[NodeId(id.index() as u32)].name)).collect();
        let more = if cycle.len() > names.len() { " -> ..." } else { "" };
        Error::invalid(format_args!("the graph has a cycle: {}{more} -> {}", names.join(" -> "), names[0]))
    }

    pub(super) fn assign_levels(&mut self, order: &[NodeId]) {
        for (position, &id) in order.iter().enumerate() {
            self[id].level = (position as u64 + 1) * LEVEL_GAP;
        }
    }

    /// Raises a node above its sources after it got new ones, and its dependents above it in turn.
    pub fn settle_level(&mut self, id: NodeId) {
        let forward = self[id].sources().map(|source| &self[source]).filter(|source| !source.is_next_iteration());
        let floor = forward.map(|source| source.level).max().unwrap_or(0);
        self.raise_above(id, floor);
    }

    /// Raises a node above `floor`, and its dependents above it in turn.
    pub fn raise_above(&mut self, id: NodeId, floor: u64) {
        if self[id].level > floor {
            return;
        }
        // Lowest first, so that a node is raised once and not once for each path to it.
        let mut pending = std::collections::BinaryHeap::from([(std::cmp::Reverse(self[id].level), floor, id)]);
        while let Some((_, floor, id)) = pending.pop() {
            if self[id].level <= floor {
                self[id].level = floor + 1;
                let too_low = self[id].dependents().filter(|&reader| self[reader].level <= floor + 1);
                if !self[id].is_next_iteration() {
                    pending.extend(too_low.map(|reader| (std::cmp::Reverse(self[reader].level), floor + 1, reader)));
                }
            }
        }
    }

    /// The first of `starts` that is one of `targets` or depends on one. Levels keep the search between them.
    pub fn first_depending_on(&self, starts: impl IntoIterator<Item = NodeId>, targets: &[NodeId]) -> Option<NodeId> {
        let lowest = targets.iter().map(|&id| self[id].level).min()?;
        let may_lead_there = |id: NodeId| self[id].level >= lowest && !self[id].is_next_iteration();
        let mut starts = starts.into_iter().filter(|&id| may_lead_there(id)).peekable();
        starts.peek()?;
        let (targets, mut seen) = (FxHashSet::from_iter(targets), FxHashSet::default());
        starts.find(|&start| {
            let mut pending = vec![start];
            while let Some(id) = pending.pop() {
                if targets.contains(&id) {
                    return true;
                }
                pending.extend(self[id].sources().filter(|&source| may_lead_there(source) && seen.insert(source)));
            }
            false
        })
    }

    /// Keeps only the nodes of `order`, which holds all their sources, and numbers them anew in that order.
    ///
    /// Every earlier id becomes meaningless, so facts must be made again with [`Self::analyze`].
    pub fn renumber(&mut self, order: &[NodeId]) {
        self.prune(order.iter().copied());
        let mut new_ids = vec![NodeId(0); self.id_bound()];
        order.iter().enumerate().for_each(|(position, id)| new_ids[id.index()] = NodeId(position as u32));
        let renumber = |id: &mut NodeId| *id = new_ids[id.index()];
        self.by_name.retain(|_, id| self.nodes[id.index()].is_some());
        self.nodes = order.iter().map(|id| self.nodes[id.index()].take()).collect();
        for node in self.nodes.iter_mut().flatten() {
            node.inputs.iter_mut().for_each(|Port { node, .. }| renumber(node));
            node.controls.iter_mut().for_each(renumber);
            let readers = node.outputs.iter_mut().flat_map(|output| &mut output.readers);
            readers.chain(&mut node.control_readers).for_each(|reader| renumber(&mut reader.node));
        }
        self.by_name.values_mut().for_each(renumber);
        self.suffixes.clear();
    }
}

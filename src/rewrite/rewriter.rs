//! A graph under rewriting, with the nodes that are due for another look.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Deref;

use super::{Journal, Patch};
use crate::graph::{Graph, Node, NodeId, Port};
use crate::model::Library;
use crate::ops::{Effect, Target};

#[derive(Clone, Copy, Default, PartialEq)]
enum Due {
    #[default]
    No,
    Visit,
    /// Its sources changed, so its facts may have.
    Refresh,
}

/// Reads as its graph. Changes go through [`Self::patch`].
pub struct Rewriter<'a> {
    pub(super) graph: &'a mut Graph,
    pub journal: &'a mut Journal,
    pub target: Target,
    /// The functions that expansions have made, which belong in the model's library.
    pub functions: Library,
    /// Lowest level first, so that a node with many inputs is visited once, after all of them.
    queue: BinaryHeap<Reverse<(u64, NodeId)>>,
    /// The nodes that a stage starts with, lowest level last. They are too many to sift through the heap.
    planned: Vec<(u64, NodeId)>,
    due: Vec<Due>,
    /// For each node, a hash of the set of entry points that need it. It is empty if there is only one.
    demand: Vec<u64>,
}

impl Deref for Rewriter<'_> {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        self.graph
    }
}

impl<'a> Rewriter<'a> {
    /// The graph has been analyzed.
    pub fn new(graph: &'a mut Graph, journal: &'a mut Journal, target: Target) -> Self {
        Self {
            graph,
            journal,
            target,
            functions: Library::new(),
            queue: BinaryHeap::new(),
            planned: Vec::new(),
            due: Vec::new(),
            demand: Vec::new(),
        }
    }

    /// Starts a change on behalf of the rule or pass `name`. New nodes are named after `root`.
    pub fn patch<'p>(&'p mut self, name: &'p str, root: NodeId) -> Patch<'p, 'a> {
        Patch::new(self, name, root)
    }

    /// The graph, for a change that is no replacement of values. The caller records it and touches what it changed.
    pub fn unguarded(&mut self) -> &mut Graph {
        self.graph
    }

    /// Counts a change at `node` that is about to be made without a patch. If this is false, it must not be made.
    pub fn record(&mut self, name: &str, node: NodeId) -> bool {
        let allowed = !self.journal.is_full();
        if allowed {
            self.journal.record(name, self.graph[node].name());
        }
        allowed
    }

    /// Notes which nodes each entry point needs, so that no patch ties one to the inputs or the errors of another.
    pub fn separate(&mut self, entry_points: &[Vec<NodeId>]) {
        self.demand.clear();
        // What computes a tensor that may be fed runs only when it is not.
        let is_computed = |node: &&Node| node.sources().any(|source| self.graph[source].sources().next().is_some());
        let optional = self.graph.nodes().map(|(_, node)| node).filter(|node| node.is_fed()).filter(is_computed);
        let entry_points =
            Vec::from_iter(entry_points.iter().cloned().chain(optional.map(|node| node.sources().collect())));
        for (index, roots) in entry_points.iter().enumerate().filter(|_| entry_points.len() > 1) {
            let mark = fastrand::Rng::with_seed(index as u64).u64(..);
            let needed = self.graph.ancestors(roots.iter().copied(), |id| !self.graph[id].is_fed());
            self.demand.resize(needed.len(), 0);
            self.demand.iter_mut().zip(needed).filter(|(_, needed)| *needed).for_each(|(demand, _)| *demand ^= mark);
        }
    }

    /// Equal for two nodes that the same entry points need.
    pub fn demand(&self, id: NodeId) -> u64 {
        self.demand.get(id.index()).copied().unwrap_or(0)
    }

    pub(super) fn set_demand(&mut self, id: NodeId, demand: u64) {
        if !self.demand.is_empty() {
            self.demand.resize(self.graph.id_bound(), 0);
            self.demand[id.index()] = demand;
        }
    }

    /// Notes that `id` now also serves the entry points of `other`.
    pub(super) fn join_demand(&mut self, id: NodeId, other: NodeId) {
        if self.demand(id) != self.demand(other) {
            self.set_demand(id, fastrand::Rng::with_seed(id.0.into()).u64(..));
        }
    }

    /// Queues every node that `is_wanted`.
    pub fn enqueue_where(&mut self, is_wanted: impl Fn(&Node) -> bool) {
        self.due.resize(self.graph.id_bound(), Due::No);
        for (id, node) in self.graph.nodes() {
            if self.due[id.index()] == Due::No && is_wanted(node) {
                self.due[id.index()] = Due::Visit;
                self.planned.push((node.level(), id));
            }
        }
        self.planned.sort_unstable_by_key(|&entry| Reverse(entry));
    }

    /// Queues a node whose sources changed.
    pub fn touch(&mut self, id: NodeId) {
        if self.due.len() <= id.index() {
            self.due.resize(self.graph.id_bound(), Due::No);
        }
        if std::mem::replace(&mut self.due[id.index()], Due::Refresh) == Due::No {
            self.queue.push(Reverse((self.graph[id].level(), id)));
        }
    }

    pub fn touch_dependents(&mut self, id: NodeId) {
        let dependents: smallvec::SmallVec<[NodeId; 8]> = self.graph[id].dependents().collect();
        dependents.into_iter().for_each(|dependent| self.touch(dependent));
    }

    /// The next queued node with its facts up to date, and whether it was touched.
    pub fn next_due(&mut self) -> Option<(NodeId, bool)> {
        loop {
            let is_next = |planned: &mut (u64, NodeId)| self.queue.peek().is_none_or(|touched| *planned < touched.0);
            let (_, id) = self.planned.pop_if(is_next).or_else(|| self.queue.pop().map(|touched| touched.0))?;
            let touched = std::mem::take(&mut self.due[id.index()]) == Due::Refresh;
            if self.graph.get(id).is_some() {
                // The guards of a Switch's sides name its predicate, which may now be another node.
                if touched && (self.graph.refresh(id) || self.graph[id].is_switch()) {
                    self.touch_dependents(id);
                }
                return Some((id, touched));
            }
        }
    }

    /// Gives all the dependents of `duplicate` to `original`, which has the same op, attributes and sources.
    pub fn merge(&mut self, name: &str, duplicate: NodeId, original: NodeId) -> bool {
        if self.graph[duplicate].pinned || !self.record(name, duplicate) {
            return false;
        }
        self.join_demand(original, duplicate);
        let dependents: smallvec::SmallVec<[NodeId; 8]> = self.graph[duplicate].dependents().collect();
        for port in self.graph.outputs(duplicate) {
            self.graph.move_readers(port, original.port(port.index as usize));
        }
        self.graph.move_control_readers(duplicate, &[original]);
        self.graph.remove(duplicate);
        for dependent in dependents {
            self.graph.raise_above(dependent, self.graph[original].level());
            self.touch(dependent);
        }
        true
    }

    /// Removes `old` for the nodes `added`, which give `values` for its outputs and have done its work at `finished`.
    pub fn substitute(&mut self, old: NodeId, values: &[Port], finished: NodeId, added: &[NodeId]) {
        let dependents: Vec<NodeId> = self.graph[old].dependents().collect();
        self.graph.outputs(old).zip(values).for_each(|(port, &value)| self.graph.move_readers(port, value));
        // A value may have an assertion in front of it, which those who wait must still see.
        let awaited: Vec<NodeId> = values.iter().map(|value| value.node).chain([finished]).collect();
        self.graph.move_control_readers(old, &awaited);
        let floor = awaited.iter().map(|&id| self.graph[id].level()).max().unwrap_or(0);
        dependents.iter().for_each(|&id| self.graph.raise_above(id, floor));
        for &id in added {
            self.set_demand(id, self.demand(old));
        }
        added.iter().chain(&dependents).for_each(|&id| self.touch(id));
        let sources: Vec<NodeId> = self.graph[old].sources().collect();
        self.graph.remove(old);
        self.collect(added.iter().copied().chain(sources));
    }

    /// Removes those of `candidates` that nothing needs, and so on through their sources.
    pub fn collect(&mut self, candidates: impl IntoIterator<Item = NodeId>) {
        let mut pending: smallvec::SmallVec<[NodeId; 16]> = candidates.into_iter().collect();
        while let Some(id) = pending.pop() {
            if self.graph.get(id).is_some_and(|node| is_removable(node) && node.dependents().next().is_none()) {
                pending.extend(self.graph[id].sources());
                self.graph.remove(id);
            }
        }
    }
}

/// Whether a node goes once nothing depends on it. Callers may still feed an input that is no longer read.
pub(super) fn is_removable(node: &Node) -> bool {
    !node.pinned && node.effect() != Effect::Input
}

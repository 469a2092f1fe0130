//! When a value exists at all, in a graph with Switch, Merge and loop frames.
//!
//! A value may stand in for another only under the same guard: otherwise it could be alive where that one is dead.

use std::sync::Arc;

use smol_str::SmolStr;

use super::{Graph, NodeId, Port};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Gate {
    /// The untaken side of a constant predicate.
    Never,
    /// The predicate has this value.
    Branch(Port, bool),
    /// The value lies in the loop of this name, which is inside so many others.
    Frame(usize, SmolStr),
    /// This node is alive, for reasons that are not tracked.
    Alive(NodeId),
}

/// The conditions that must all hold for a value to be alive, in order. Most values have none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Guard(Option<Arc<Vec<Gate>>>);

impl Guard {
    fn of(mut gates: Vec<Gate>) -> Self {
        gates.sort();
        gates.dedup();
        Self((!gates.is_empty()).then(|| Arc::new(gates)))
    }

    fn gates(&self) -> &[Gate] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }

    fn with(&self, gate: Gate) -> Self {
        Self::of(self.gates().iter().cloned().chain([gate]).collect())
    }

    fn keeping(&self, keep: impl Fn(&Gate) -> bool) -> Self {
        Self::of(self.gates().iter().filter(|gate| keep(gate)).cloned().collect())
    }

    pub fn is_unconditional(&self) -> bool {
        self.0.is_none()
    }

    /// Whether the value is dead in every run.
    pub fn is_never(&self) -> bool {
        self.gates().first() == Some(&Gate::Never)
    }

    /// How many loop frames lie around the value.
    pub fn loop_depth(&self) -> usize {
        self.gates().iter().filter(|gate| matches!(gate, Gate::Frame(..))).count()
    }

    /// Whether `other` holds wherever this guard does.
    pub fn implies(&self, other: &Self) -> bool {
        other.gates().iter().all(|gate| self.gates().binary_search(gate).is_ok())
    }

    /// The guard of a node that needs both values.
    pub fn and(self, other: &Self) -> Self {
        match () {
            () if self.implies(other) => self,
            () if other.implies(&self) => other.clone(),
            () => Self::of([self.gates(), other.gates()].concat()),
        }
    }
}

impl Graph {
    /// When a node runs, which is when a control edge from it is alive.
    pub fn node_guard(&self, id: NodeId) -> &Guard {
        &self[id].guard
    }

    /// When a value is alive.
    pub fn guard(&self, port: Port) -> Guard {
        let node = &self[port.node];
        match node.inputs[..] {
            [_, predicate] if node.is_switch() => match self.taken_side(port.node) {
                Some(taken) if taken == port => node.guard.clone(),
                Some(_) => node.guard.with(Gate::Never),
                None => node.guard.with(Gate::Branch(self.origin(predicate), port.index == 1)),
            },
            _ => node.guard.clone(),
        }
    }

    /// The output that a cond's Switch takes in every run, if its predicate is a constant.
    pub fn taken_side(&self, switch: NodeId) -> Option<Port> {
        let predicate = *self[switch].inputs.get(1).filter(|port| self[port.node].op() != "LoopCond")?;
        let value = self.fact(predicate).small_value().filter(|value| value.rank() == 0 && !self[switch].fed)?;
        Some(switch.port(value.item::<bool>().ok()?.into()))
    }

    /// Looks through the copies that a cond makes of its predicate.
    fn origin(&self, mut port: Port) -> Port {
        while let ("Identity", &[source], false) = (self[port.node].op(), self[port.node].inputs(), self[port.node].fed)
        {
            port = source;
        }
        port
    }

    pub(super) fn derive_guard(&self, id: NodeId) -> Guard {
        let node = &self[id];
        if node.is_merge() {
            return self.merge_guard(id);
        }
        let guard = node.inputs.iter().fold(Guard::default(), |guard, &input| guard.and(&self.guard(input)));
        let guard = node.controls.iter().fold(guard, |guard, &source| guard.and(&self[source].guard));
        let depth = guard.loop_depth();
        match node.op() {
            "Enter" | "RefEnter" => {
                guard.with(Gate::Frame(depth, node.attr::<&str>("frame_name").unwrap_or("").into()))
            }
            "Exit" | "RefExit" => guard.keeping(|gate| match gate {
                Gate::Never => true,
                Gate::Frame(outer, _) => outer + 1 < depth,
                Gate::Branch(Port { node: source, .. }, _) | Gate::Alive(source) => {
                    self.get(*source).is_none_or(|source| source.guard.loop_depth() < depth)
                }
            }),
            _ if node.fed && !guard.is_unconditional() => guard.with(Gate::Alive(id)),
            _ => guard,
        }
    }

    /// The two sides of one predicate cancel. Any other Merge is alive for reasons of its own.
    fn merge_guard(&self, id: NodeId) -> Guard {
        let forward = self[id].inputs.iter().filter(|input| !self[input.node].is_next_iteration());
        let guards: Vec<Guard> = forward.map(|&input| self.guard(input)).filter(|guard| !guard.is_never()).collect();
        let Some(first) = guards.first() else { return Guard::default().with(Gate::Never) };
        let shared = first.keeping(|gate| guards.iter().all(|guard| guard.gates().contains(gate)));
        let own: Vec<Guard> = guards.iter().map(|guard| guard.keeping(|gate| !shared.gates().contains(gate))).collect();
        let is_complete = match &own[..] {
            [a, b] if !a.is_unconditional() && !b.is_unconditional() => {
                matches!((a.gates(), b.gates()), ([Gate::Branch(p, x)], [Gate::Branch(q, y)]) if p == q && x != y)
            }
            _ => own.iter().any(Guard::is_unconditional),
        };
        if is_complete { shared } else { shared.with(Gate::Alive(id)) }
    }
}

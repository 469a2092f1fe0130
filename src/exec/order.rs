//! Which nodes a plan needs, and in which order. The nodes of a loop frame are gathered into one item.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::{Error, Result, ensure};
use crate::graph::{Graph, Node, NodeId, Port};
use crate::limits::Limits;
use crate::model::Endpoint;
use crate::ops::Effect;

/// What is wanted of a graph.
#[derive(Clone, Default)]
pub struct Request {
    /// Values that are given, so that what computes them is cut off. `None` is an argument that is left out.
    pub arguments: Vec<Option<Port>>,
    pub results: Vec<Port>,
    /// Nodes that run for their effects.
    pub targets: Vec<NodeId>,
}

pub enum Item {
    Node(NodeId),
    Loop { enters: Vec<NodeId>, items: Vec<Item> },
}

/// Whether a node has a value only if it is fed.
pub fn is_placeholder(node: &Node) -> bool {
    node.effect() == Effect::Input && node.inputs().is_empty()
}

pub fn is_enter(node: &Node) -> bool {
    matches!(node.op(), "Enter" | "RefEnter")
}

pub fn is_exit(node: &Node) -> bool {
    matches!(node.op(), "Exit" | "RefExit")
}

/// The sources that have to run for a node: all but those whose value is given.
pub fn awaited<'a>(graph: &'a Graph, id: NodeId, given: &'a FxHashSet<Port>) -> impl Iterator<Item = NodeId> {
    let is_given_input = |source: NodeId| graph[source].effect() == Effect::Input && given.contains(&source.port(0));
    let inputs = graph[id].inputs().iter().filter(|port| !given.contains(port)).map(|port| port.node);
    inputs.chain(graph[id].controls().iter().copied().filter(move |&source| !is_given_input(source)))
}

impl Request {
    /// Finds the ports of an interface, and derives the facts that hold whatever is fed there.
    pub fn between(graph: &mut Graph, inputs: &[Endpoint], outputs: &[Endpoint]) -> Result<Self> {
        let mut port_of = |endpoint: &Endpoint| {
            let port = graph.tensor(&endpoint.tensor)?;
            graph.ensure_port(port).map(|()| port)
        };
        let arguments = inputs.iter().map(|input| port_of(input).map(Some)).collect::<Result<Vec<_>>>()?;
        let results = outputs.iter().map(port_of).collect::<Result<_>>()?;
        arguments.iter().flatten().for_each(|port| graph.mark_fed(port.node));
        graph.analyze()?;
        Ok(Self { arguments, results, targets: Vec::new() })
    }

    pub fn given(&self) -> FxHashSet<Port> {
        self.arguments.iter().flatten().copied().collect()
    }

    /// The nodes that have to run, each after its sources.
    pub fn needed(&self, graph: &Graph) -> Result<Vec<NodeId>> {
        let given = self.given();
        let computed = self.results.iter().filter(|port| !given.contains(port)).map(|port| port.node);
        let roots: Vec<NodeId> = self.targets.iter().copied().chain(computed).collect();
        let (mut needed, mut pending) = (vec![false; graph.id_bound()], roots.clone());
        while let Some(id) = pending.pop() {
            if !std::mem::replace(&mut needed[id.index()], true) {
                pending.extend(awaited(graph, id, &given));
            }
        }
        let mut order = graph.order_from(roots, |id| needed[id.index()])?;
        order.retain(|id| needed[id.index()]);
        Ok(order)
    }

    pub fn items(&self, graph: &Graph, limits: &Limits) -> Result<Vec<Item>> {
        let order = self.needed(graph)?;
        if !order.iter().any(|&id| is_enter(&graph[id]) || is_exit(&graph[id]) || graph[id].is_next_iteration()) {
            return Ok(order.into_iter().map(Item::Node).collect());
        }
        let frames = Frames::find(graph, self.given(), &order, limits)?;
        for port in self.results.iter().filter(|port| !frames.given.contains(port)) {
            if frames.of_outputs[&port.node] != OUTERMOST {
                return Err(graph[port.node].blame(Error::invalid("a value inside a loop cannot be an output")));
            }
        }
        frames.items(OUTERMOST)
    }
}

const OUTERMOST: usize = 0;

#[derive(Default)]
struct Frame {
    parent: usize,
    depth: usize,
    enters: Vec<NodeId>,
    /// What runs directly in this frame, in the order of the whole graph.
    members: Vec<Member>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Member {
    Node(NodeId),
    Frame(usize),
}

/// An Enter runs in the outer frame and an Exit in the inner one; their outputs lie in the other.
struct Frames<'a> {
    graph: &'a Graph,
    given: FxHashSet<Port>,
    frames: Vec<Frame>,
    running_in: FxHashMap<NodeId, usize>,
    of_outputs: FxHashMap<NodeId, usize>,
}

impl<'a> Frames<'a> {
    fn find(graph: &'a Graph, given: FxHashSet<Port>, order: &[NodeId], limits: &Limits) -> Result<Self> {
        let frames = vec![Frame::default()];
        let mut found = Self { graph, given, frames, running_in: Default::default(), of_outputs: Default::default() };
        let mut by_name = FxHashMap::default();
        for &id in order {
            found.place(id, &mut by_name, limits).map_err(|error| graph[id].blame(error))?;
        }
        for &id in order {
            if awaited(graph, id, &found.given).any(|source| found.of_outputs[&source] != found.running_in[&id]) {
                return Err(graph[id].blame(Error::invalid("the inputs come from different loop frames")));
            }
        }
        Ok(found)
    }

    fn place(&mut self, id: NodeId, by_name: &mut FxHashMap<(usize, &'a [u8]), usize>, limits: &Limits) -> Result<()> {
        let node = &self.graph[id];
        let placed = awaited(self.graph, id, &self.given).find_map(|source| self.of_outputs.get(&source));
        let frame = placed.copied().unwrap_or(OUTERMOST);
        let leaves_iteration = is_exit(node) || node.is_next_iteration();
        ensure!(frame != OUTERMOST || !leaves_iteration, "the node is not inside a loop");
        self.frames[frame].members.push(Member::Node(id));
        let mut of_outputs = if is_exit(node) { self.frames[frame].parent } else { frame };
        if is_enter(node) {
            of_outputs = *by_name.entry((frame, node.attr("frame_name")?)).or_insert(self.frames.len());
            if of_outputs == self.frames.len() {
                let depth = self.frames[frame].depth + 1;
                limits.check_call_depth(depth)?;
                self.frames.push(Frame { parent: frame, depth, ..Frame::default() });
                self.frames[frame].members.push(Member::Frame(of_outputs));
            }
            self.frames[of_outputs].enters.push(id);
        }
        self.running_in.insert(id, frame);
        self.of_outputs.insert(id, of_outputs);
        Ok(())
    }

    /// The members of the same frame that must run first.
    fn predecessors(&self, member: Member) -> Vec<Member> {
        let as_member = |source: NodeId| match &self.graph[source] {
            node if is_enter(node) || node.is_next_iteration() => None,
            node if is_exit(node) => Some(Member::Frame(self.running_in[&source])),
            _ => Some(Member::Node(source)),
        };
        match member {
            Member::Node(id) => awaited(self.graph, id, &self.given).filter_map(as_member).collect(),
            Member::Frame(frame) => self.frames[frame].enters.iter().map(|&id| Member::Node(id)).collect(),
        }
    }

    /// Sorts a frame's members, moving as few as it can: an inner loop has to wait for all of its Enters.
    fn items(&self, frame: usize) -> Result<Vec<Item>> {
        let members = &self.frames[frame].members;
        let positions: FxHashMap<Member, usize> = members.iter().copied().zip(0..).collect();
        let (mut waiting_for, mut successors) = (vec![0; members.len()], vec![Vec::new(); members.len()]);
        for (position, &member) in members.iter().enumerate() {
            for predecessor in self.predecessors(member) {
                waiting_for[position] += 1;
                successors[positions[&predecessor]].push(position);
            }
        }
        let mut ready: BinaryHeap<_> = (0..members.len()).filter(|&at| waiting_for[at] == 0).map(Reverse).collect();
        let mut items = Vec::new();
        while let Some(Reverse(position)) = ready.pop() {
            items.push(match members[position] {
                Member::Node(id) => Item::Node(id),
                Member::Frame(inner) => {
                    Item::Loop { enters: self.frames[inner].enters.clone(), items: self.items(inner)? }
                }
            });
            for &successor in &successors[position] {
                waiting_for[successor] -= 1;
                if waiting_for[successor] == 0 {
                    ready.push(Reverse(successor));
                }
            }
        }
        ensure!(items.len() == members.len(), "a loop needs its own result before it can start");
        Ok(items)
    }
}

//! A node, and its ends of the edges.

use bytes::Bytes;
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::{Guard, NodeId, Port};
use crate::error::{Error, Result, bail};
use crate::ops::{self, Attr, Attrs, Effect, Fact, FromAttr, OpDef};

/// One place where a value is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reader {
    pub node: NodeId,
    /// The position among that node's inputs, or among its control inputs.
    pub input: u32,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Output {
    pub fact: Fact,
    pub readers: SmallVec<[Reader; 2]>,
}

/// What few nodes have, and no rewrite looks at.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extra {
    pub device: SmolStr,
    /// The encoded `NodeDef` fields that the IR has no place for, such as debug information.
    pub other_fields: Bytes,
    /// For an op outside the table, within a function: how each output is written there, as in `values:0`.
    pub port_names: Vec<SmolStr>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub(super) name: SmolStr,
    pub(super) op: SmolStr,
    pub(super) def: Option<&'static OpDef>,
    /// A change here must leave the number of outputs as it is.
    pub attrs: Attrs,
    pub extra: Option<Box<Extra>>,
    /// The original nodes that this one stands for. It is empty on an original.
    pub origins: Vec<SmolStr>,
    /// The node must stay as it is, under its name. Only its inputs may be rewired.
    pub pinned: bool,
    /// A caller may feed its outputs, so nothing follows from its op or its inputs.
    pub(super) fed: bool,
    pub(super) inputs: SmallVec<[Port; 3]>,
    pub(super) controls: SmallVec<[NodeId; 4]>,
    /// Where each edge stands in its source's list of readers, so that it is removed in constant time.
    pub(super) input_slots: SmallVec<[u32; 4]>,
    pub(super) control_slots: SmallVec<[u32; 4]>,
    pub(super) outputs: SmallVec<[Output; 1]>,
    pub(super) control_readers: SmallVec<[Reader; 2]>,
    /// What is known about the first output from outside the graph.
    pub(super) assumed: Option<Box<Fact>>,
    pub(super) guard: Guard,
    pub(super) follows_effects: bool,
    pub(super) level: u64,
}

impl Node {
    pub fn new(name: impl Into<SmolStr>, op: &str, attrs: Attrs) -> Self {
        match ops::find(op) {
            Some(def) => Self::of(name.into(), def, attrs),
            None => Self::unlinked(name.into(), op.into(), None, attrs),
        }
    }

    pub fn of(name: SmolStr, def: &'static OpDef, attrs: Attrs) -> Self {
        Self::unlinked(name, SmolStr::new_static(def.name), Some(def), attrs)
    }

    fn unlinked(name: SmolStr, op: SmolStr, def: Option<&'static OpDef>, attrs: Attrs) -> Self {
        Self {
            name,
            op,
            def,
            attrs,
            extra: None,
            origins: Vec::new(),
            pinned: false,
            fed: false,
            inputs: SmallVec::new(),
            controls: SmallVec::new(),
            input_slots: SmallVec::new(),
            control_slots: SmallVec::new(),
            outputs: SmallVec::new(),
            control_readers: SmallVec::new(),
            assumed: None,
            guard: Guard::default(),
            follows_effects: false,
            level: 0,
        }
    }

    /// A copy with no edges and no facts, for another graph.
    pub fn detached(&self, name: impl Into<SmolStr>) -> Self {
        Self {
            extra: self.extra.clone(),
            origins: self.origins.clone(),
            ..Self::unlinked(name.into(), self.op.clone(), self.def, self.attrs.clone())
        }
    }

    #[inline]
    pub fn name(&self) -> &SmolStr {
        &self.name
    }

    #[inline]
    pub fn op(&self) -> &str {
        &self.op
    }

    /// The op's entry, if it is in the table.
    #[inline]
    pub fn def(&self) -> Option<&'static OpDef> {
        self.def
    }

    /// An op outside the table may do anything.
    pub fn effect(&self) -> Effect {
        self.def.map_or(Effect::Writes, |def| def.effect)
    }

    #[inline]
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The nodes that must have run before this one.
    #[inline]
    pub fn controls(&self) -> &[NodeId] {
        &self.controls
    }

    /// The nodes that this one depends on, through inputs and control inputs, with repeats.
    pub fn sources(&self) -> impl DoubleEndedIterator<Item = NodeId> + Clone {
        self.inputs.iter().map(|port| port.node).chain(self.controls.iter().copied())
    }

    /// The nodes that depend on this one, with repeats and in no fixed order.
    pub fn dependents(&self) -> impl Iterator<Item = NodeId> {
        self.outputs.iter().flat_map(|output| &output.readers).chain(&self.control_readers).map(|reader| reader.node)
    }

    pub fn dependent_count(&self) -> usize {
        self.outputs.iter().map(|output| output.readers.len()).sum::<usize>() + self.control_readers.len()
    }

    pub fn control_readers(&self) -> &[Reader] {
        &self.control_readers
    }

    /// For an op outside the table, this reaches only to the last output that was ever read.
    pub fn output_count(&self) -> usize {
        self.outputs.len()
    }

    pub fn is_fed(&self) -> bool {
        self.fed
    }

    /// Greater than the level of every source, but for the back edge of a loop.
    pub fn level(&self) -> u64 {
        self.level
    }

    /// Whether running this node involves an op that has an effect or is a check: itself, or one that it depends on.
    pub fn follows_effects(&self) -> bool {
        self.follows_effects
    }

    /// An attribute as written, or else its default.
    pub fn attr_value(&self, name: &str) -> Option<&Attr> {
        self.def.map_or_else(|| self.attrs.get(name), |def| def.value(&self.attrs, name))
    }

    /// Reads an attribute or its default as the Rust type `T`.
    pub fn attr<'a, T: FromAttr<'a>>(&'a self, name: &str) -> Result<T> {
        match (self.def, self.attrs.get(name).and_then(T::from_attr)) {
            (_, Some(value)) => Ok(value),
            (Some(def), None) => def.read(&self.attrs, name),
            (None, None) => bail!("the attribute `{name}` is missing, or is not {}", T::KIND),
        }
    }

    /// Names this node in an error.
    pub fn blame(&self, error: Error) -> Error {
        error.at_node(&self.name, &self.op)
    }

    pub fn is_switch(&self) -> bool {
        matches!(self.op(), "Switch" | "RefSwitch")
    }

    pub fn is_merge(&self) -> bool {
        matches!(self.op(), "Merge" | "RefMerge")
    }

    /// Whether the edges from this node are the back edges of a loop.
    pub fn is_next_iteration(&self) -> bool {
        matches!(self.op(), "NextIteration" | "RefNextIteration")
    }
}

//! What a graph asks of each of its values, found by walking from the readers back to the inputs.
//!
//! These are guesses that make a random feed likely to run. Nothing depends on their being right.

use rustc_hash::FxHashMap;

use crate::graph::{Graph, Node, NodeId, Port};
use crate::ops::{Contents, Fact};
use crate::tensor::{Constant, DType};

#[derive(Clone, Debug, Default)]
pub struct Demand {
    /// Integers must lie below this.
    pub bound: Option<i64>,
    /// Rows may be padded with -1, 0.0 or the empty string.
    pub may_be_missing: bool,
    /// Negative ids are dropped.
    pub may_be_negative: bool,
    /// The keys of the tables in which the value is looked up.
    pub vocabularies: Vec<Constant>,
    /// Strings must spell numbers.
    pub is_number_text: bool,
    /// The first dimension runs over the entries of a sparse or ragged tensor.
    pub is_per_entry: bool,
    pub role: Option<Role>,
    /// The rank, and the last size, that the weights which read it ask for.
    pub layout: Option<(usize, usize)>,
    /// The features that are parsed from it, if it holds `tf.Example`s.
    pub features: Vec<Feature>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    DenseShape,
    RowOfEntry,
    RowSplits,
}

#[derive(Clone, Debug)]
pub struct Feature {
    pub key: Vec<u8>,
    pub dtype: DType,
    /// How many values one item has, and whether an example may hold any number of items.
    pub block: usize,
    pub repeats: bool,
    pub demand: Demand,
}

impl Demand {
    fn below(&mut self, bound: Option<i64>) {
        self.bound = self.bound.into_iter().chain(bound).min();
    }

    /// Takes on what is asked of a value whose elements are this one's.
    fn share_elements(&mut self, other: &Self) {
        self.below(other.bound);
        self.may_be_missing |= other.may_be_missing;
        self.may_be_negative |= other.may_be_negative;
        self.is_number_text |= other.is_number_text;
        self.role = self.role.or(other.role);
        self.vocabularies
            .extend(other.vocabularies.iter().take(4usize.saturating_sub(self.vocabularies.len())).cloned());
        if self.features.is_empty() {
            self.features.clone_from(&other.features);
        }
    }
}

pub struct Demands<'g> {
    graph: &'g Graph,
    by_port: FxHashMap<Port, Demand>,
}

impl<'g> Demands<'g> {
    /// `order` has each node after its sources.
    pub fn of(graph: &'g Graph, order: &[NodeId]) -> Self {
        let mut demands = Self { graph, by_port: FxHashMap::default() };
        for &id in order.iter().rev() {
            demands.pass_back(id);
            demands.raise(id);
        }
        demands
    }

    pub fn on(&self, port: Port) -> Demand {
        self.by_port.get(&port).cloned().unwrap_or_default()
    }

    fn ask(&mut self, node: &Node, input: usize, change: impl FnOnce(&mut Demand)) {
        if let Some(&port) = node.inputs().get(input).filter(|&&port| self.graph.value(port).is_none()) {
            change(self.by_port.entry(port).or_default());
        }
    }

    fn input(&self, node: &Node, index: usize) -> &'g Fact {
        static UNKNOWN: Fact = Fact::UNKNOWN;
        node.inputs().get(index).map_or(&UNKNOWN, |&port| self.graph.fact(port))
    }

    /// Hands what is asked of a node's outputs on to the inputs that they are made of.
    fn pass_back(&mut self, id: NodeId) {
        let node = &self.graph[id];
        let (all, is_elementwise) = (0..node.inputs().len(), node.def().is_some_and(|def| def.elementwise));
        let asked: Vec<(usize, Demand)> = self
            .graph
            .outputs(id)
            .filter_map(|port| Some((port.index as usize, self.by_port.get(&port)?.clone())))
            .collect();
        for (output, mut demand) in asked {
            let constant = self.input(node, 1).int();
            let carriers = match node.op() {
                "Identity" | "Reshape" | "Cast" | "ExpandDims" | "Squeeze" | "GatherV2" | "GatherNd" | "Slice"
                | "StridedSlice" | "Unpack" | "SplitV" | "Tile" | "Transpose" | "DynamicPartition" | "Switch"
                | "Enter" | "EnsureShape" | "Prod" | "Pad" | "CheckNumerics" | "StringLower" | "StaticRegexReplace"
                | "StringStrip" => 0..1,
                "Unique" if output == 0 => 0..1,
                "StringSplit" | "StringSplitV2" if output == 1 => 0..1,
                "SparseFillEmptyRows" | "SparseReorder" | "SparseReshape" if output < 2 => output..output + 1,
                "Split" => 1..2,
                "SparseToDense" => 2..3,
                "Select" | "SelectV2" => 1..3,
                "ConcatV2" | "Pack" | "Merge" | "Maximum" => all.clone(),
                "FloorDiv" | "AddV2" if constant.is_some_and(|constant| constant > 0) => {
                    let scaled = |(bound, by): (i64, i64)| {
                        if node.op() == "AddV2" { bound - by } else { bound.saturating_mul(by) }
                    };
                    demand.bound = demand.bound.zip(constant).map(scaled).map(|bound| bound.max(1));
                    0..1
                }
                _ => 0..0,
            };
            carriers.for_each(|input| self.ask(node, input, |own| own.share_elements(&demand)));

            let keeps_entries = match node.op() {
                "GatherV2" => 0..2,
                "Where" if self.input(node, 0).rank() == Some(1) => 0..1,
                "LookupTableFindV2" => 1..2,
                "Reshape" | "ExpandDims" | "Squeeze" | "StridedSlice" | "Identity" | "Cast" | "Unique" | "AsString"
                | "Bucketize" => 0..1,
                op if op.starts_with("StringTo") => 0..1,
                _ if is_elementwise => all.clone(),
                _ => 0..0,
            };
            keeps_entries.for_each(|input| self.ask(node, input, |own| own.is_per_entry |= demand.is_per_entry));
            all.clone()
                .filter(|_| is_elementwise)
                .for_each(|input| self.ask(node, input, |own| own.layout = own.layout.or(demand.layout)));
        }
    }

    /// Notes what a node itself asks of its inputs.
    fn raise(&mut self, id: NodeId) {
        let node = &self.graph[id];
        let size = |input, axis| self.input(node, input).dim(axis).known();
        let (entries, roles): (&[usize], &[(usize, Role)]) = match node.op() {
            "SparseFillEmptyRows" | "SparseReorder" | "SparseTensorDenseMatMul" => (&[0, 1], &[(2, Role::DenseShape)]),
            "SparseReshape" => (&[0], &[(1, Role::DenseShape)]),
            "SparseToDense" => (&[0, 2], &[(1, Role::DenseShape)]),
            "RaggedTensorToTensor" => (&[1], &[(3, Role::RowSplits)]),
            "RaggedTensorToSparse" => (&[1], &[(0, Role::RowSplits)]),
            op if op.starts_with("SparseSegment") => (&[1, 2], &[(2, Role::RowOfEntry)]),
            op if op.starts_with("Segment") => (&[0, 1], &[(1, Role::RowOfEntry)]),
            _ => (&[], &[]),
        };
        let bound = match node.op() {
            "GatherV2" => Some((1, self.input(node, 2).int().and_then(|axis| size(0, axis)))),
            "ResourceGather" => match self.input(node, 0).contents.as_deref() {
                Some(Contents::Variable { value, .. }) => Some((1, value.dim(0).known())),
                _ => None,
            },
            "OneHot" | "DenseBincount" | "Bincount" => Some((0, self.input(node, 1).int())),
            op if op.starts_with("SparseSegment") => Some((1, size(0, 0))),
            op if op.starts_with("UnsortedSegment") => Some((1, self.input(node, 2).int())),
            _ => None,
        };
        let layout = match node.op() {
            "MatMul" => size(1, i64::from(node.attr("transpose_b") == Ok(true))).map(|width| (2, width as usize)),
            "Conv2D" | "DepthwiseConv2dNative" => size(1, 2).map(|channels| (4, channels as usize)),
            _ => None,
        };
        entries.iter().for_each(|&input| self.ask(node, input, |own| own.is_per_entry = true));
        roles.iter().for_each(|&(input, role)| self.ask(node, input, |own| own.role = Some(role)));
        bound.into_iter().for_each(|(input, bound)| self.ask(node, input, |own| own.below(bound)));
        layout.into_iter().for_each(|layout| self.ask(node, 0, |own| own.layout = Some(layout)));
        match (node.op(), self.input(node, 1).int(), self.input(node, 0).contents.as_deref()) {
            ("NotEqual", None | Some(-1), _) => self.ask(node, 0, |own| own.may_be_missing = true),
            ("GreaterEqual", Some(0), _) => self.ask(node, 0, |own| own.may_be_negative = true),
            ("StringToNumber", ..) => self.ask(node, 0, |own| own.is_number_text = true),
            ("LookupTableFindV2" | "LookupTableFind", _, Some(Contents::FixedTable { keys, .. })) => {
                self.ask(node, 1, |own| own.vocabularies.extend(keys.value.clone()));
            }
            ("ParseExample" | "ParseExampleV2", ..) => {
                let features = self.features(id).unwrap_or_default();
                self.ask(node, 0, |own| own.features.extend(features));
            }
            _ => {}
        }
    }

    fn features(&self, id: NodeId) -> Option<Vec<Feature>> {
        let (node, def) = (&self.graph[id], self.graph[id].def()?);
        let dense_shapes: Vec<Option<&[i64]>> = node.attr("dense_shapes").ok()?;
        let mut features = Vec::new();
        for kind in ["sparse", "dense", "ragged"] {
            let Ok(keys) = def.positions(&def.inputs, &format!("{kind}_keys"), &node.attrs) else { continue };
            let keys = keys.map(|input| self.input(node, input).value.as_ref()?.tensor().ok()?.strings().ok());
            let keys: Vec<&[u8]> = keys.collect::<Option<Vec<_>>>()?.iter().flat_map(|keys| keys.iter()).collect();
            let outputs = def.positions(&def.outputs, &format!("{kind}_values"), &node.attrs).ok()?;
            for (position, (key, output)) in keys.into_iter().zip(outputs).enumerate() {
                let sizes = if kind == "dense" { (*dense_shapes.get(position)?)? } else { &[-1] };
                let block =
                    sizes.iter().try_fold(1usize, |block, size| block.checked_mul(size.unsigned_abs() as usize))?;
                let (dtype, demand) = (self.graph.fact(id.port(output)).dtype?, self.on(id.port(output)));
                features.push(Feature { key: key.to_vec(), dtype, block, repeats: sizes.first() == Some(&-1), demand });
            }
        }
        Some(features)
    }
}

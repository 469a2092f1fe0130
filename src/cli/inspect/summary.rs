//! The facts that `inspect` shows.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::error::Result;
use crate::exec::can_run;
use crate::format::record::Record;
use crate::graph::{Graph, Node, NodeId};
use crate::model::{Endpoint, Interface, Model, Selection, functions_named_by};
use crate::optimize::op_counts;
use crate::tensor::Constant;

const LARGEST_WEIGHTS: usize = 5;

#[derive(Serialize)]
pub struct Summary {
    /// `GraphDef`, `MetaGraphDef` or `SavedModel`.
    pub format: &'static str,
    /// The version that was taken from a folder of versions.
    pub version: Option<String>,
    pub tensorflow_version: Option<String>,
    pub tags: Vec<String>,
    pub other_tags: Vec<Vec<String>>,
    pub has_object_graph: bool,
    pub signatures: BTreeMap<String, Ends>,
    /// Of the selection: by default the default signature's, or a graph's placeholders and sinks.
    #[serde(flatten)]
    pub ends: Ends,
    pub nodes: usize,
    pub functions: usize,
    pub ops: BTreeMap<String, usize>,
    /// Among the nodes that an output or the init op needs.
    pub ops_without_kernel: BTreeMap<String, usize>,
    pub weight_bytes: usize,
    pub constants: Weights,
    pub variables: Weights,
    pub largest_weights: Vec<Weight>,
    /// Assets, warm-up requests and the like, with their sizes.
    pub files: BTreeMap<String, usize>,
    pub optimized: Option<Record>,
}

#[derive(Default, Serialize)]
pub struct Ends {
    pub inputs: Vec<End>,
    pub outputs: Vec<End>,
}

#[derive(Serialize)]
pub struct End {
    pub name: String,
    pub tensor: String,
    pub dtype: Option<String>,
    /// Null for an unknown rank, and -1 for an unknown size.
    pub shape: Option<Vec<i64>>,
}

#[derive(Serialize)]
pub struct Weights {
    pub count: usize,
    pub bytes: usize,
}

#[derive(Serialize)]
pub struct Weight {
    pub name: String,
    pub dtype: String,
    pub shape: Vec<usize>,
    pub bytes: usize,
}

impl Summary {
    pub fn of(mut model: Model, selection: &Selection) -> Result<Self> {
        model.graph.analyze()?;
        let is_chosen = *selection != Selection::default();
        let chosen =
            if is_chosen { model.interface(selection)? } else { model.interface(selection).unwrap_or_default() };
        let shown = model.signatures.iter().filter(|(key, _)| !is_chosen || selection.signature.as_ref() == Some(key));
        let outputs = shown.clone().flat_map(|(_, signature)| &signature.outputs).chain(&chosen.outputs);
        let fetched = outputs.filter_map(|output| Some(model.graph.tensor(&output.tensor).ok()?.node));
        let roots = fetched.chain(model.initializers.iter().filter_map(|name| model.graph.find(name))).collect();

        let graphs = std::iter::once(&model.graph).chain(model.functions.values().map(|function| function.body()));
        let constants: Vec<(&str, &Constant)> =
            graphs.flat_map(Graph::nodes).filter_map(|(_, node)| constant(node)).collect();
        let variables: Vec<(&str, &Constant)> =
            model.variables.iter().map(|(name, value)| (name.as_str(), value)).collect();
        let mut largest = [&constants[..], &variables].concat();
        largest.sort_by_key(|(_, value)| std::cmp::Reverse(value.byte_len()));
        let (constants, variables) = (Weights::of(&constants), Weights::of(&variables));

        let (meta, export) = (model.envelope.meta.as_ref(), model.envelope.export.as_ref());
        let files = export.iter().flat_map(|export| &export.files);
        let ops = op_counts(&model);
        Ok(Self {
            format: export.map(|_| "SavedModel").or(meta.map(|_| "MetaGraphDef")).unwrap_or("GraphDef"),
            version: export.and_then(|export| export.version.clone()),
            tensorflow_version: meta.map(|meta| meta.tensorflow_version.clone()).filter(|version| !version.is_empty()),
            tags: meta.map(|meta| meta.tags.clone()).unwrap_or_default(),
            other_tags: export.map(|export| export.other_tags.clone()).unwrap_or_default(),
            has_object_graph: meta.is_some_and(|meta| meta.has_object_graph()),
            signatures: shown.map(|(key, signature)| (key.clone(), Ends::of(signature, &model.graph))).collect(),
            ends: Ends::of(&chosen, &model.graph),
            nodes: ops.values().sum(),
            functions: model.functions.len(),
            ops,
            ops_without_kernel: ops_without_kernel(&model, roots),
            weight_bytes: constants.bytes.saturating_add(variables.bytes),
            constants,
            variables,
            largest_weights: largest.into_iter().take(LARGEST_WEIGHTS).map(Weight::of).collect(),
            files: files.map(|(name, bytes)| (name.display().to_string(), bytes.len())).collect(),
            optimized: Record::read(&model),
        })
    }
}

fn constant(node: &Node) -> Option<(&str, &Constant)> {
    (node.op() == "Const").then(|| Some((node.name().as_str(), node.attr("value").ok()?)))?
}

fn ops_without_kernel(model: &Model, roots: Vec<NodeId>) -> BTreeMap<String, usize> {
    let needed = model.graph.ancestors(roots, |_| true);
    let mut pending: Vec<&Node> =
        model.graph.nodes().filter(|(id, _)| needed[id.index()]).map(|(_, node)| node).collect();
    let (mut missing, mut seen) = (BTreeMap::new(), std::collections::BTreeSet::new());
    while let Some(node) = pending.pop() {
        if !can_run(node, &model.functions) {
            *missing.entry(node.op().to_owned()).or_default() += 1;
        }
        for function in functions_named_by(node, &model.functions).filter(|function| seen.insert(&function.name)) {
            pending.extend(function.body().nodes().map(|(_, node)| node));
        }
    }
    missing
}

impl Ends {
    fn of(interface: &Interface, graph: &Graph) -> Self {
        let end = |endpoint: &Endpoint| {
            let mut fact = endpoint.declared.clone();
            graph.tensor(&endpoint.tensor).iter().for_each(|&port| fact.learn(graph.fact(port)));
            End {
                name: endpoint.key.clone(),
                tensor: endpoint.tensor.clone(),
                dtype: fact.dtype.map(|dtype| dtype.to_string()),
                shape: fact.dims().map(|dims| dims.iter().map(|dim| dim.known().unwrap_or(-1)).collect()),
            }
        };
        Self {
            inputs: interface.inputs.iter().map(end).collect(),
            outputs: interface.outputs.iter().map(end).collect(),
        }
    }
}

impl Weights {
    fn of(weights: &[(&str, &Constant)]) -> Self {
        Self {
            count: weights.len(),
            bytes: weights.iter().map(|(_, value)| value.byte_len()).fold(0, usize::saturating_add),
        }
    }
}

impl Weight {
    fn of((name, value): (&str, &Constant)) -> Self {
        Self {
            name: name.to_owned(),
            dtype: value.dtype().to_string(),
            shape: value.shape().to_vec(),
            bytes: value.byte_len(),
        }
    }
}

//! Takes a graph that is about to run through the optimizer, and gives it back as Grappler expects it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use graphfuse::internal::format;
use graphfuse::internal::graph::{Graph, Node};
use graphfuse::internal::ops::Attr;
use graphfuse::internal::optimize::{Catalog, Listing, Optimizer, Purpose};
use graphfuse::internal::rewrite::Phase;
use graphfuse::{Error, Model, OptimizeOptions, Report, Result, Target};

use super::item::Item;
use super::{Settings, layers, variables};
use crate::proto::{GraphDef, NodeDef, OpDef, decode};

/// Asks the running TensorFlow for its definition of an op.
pub type FindOp<'a> = &'a dyn Fn(&str) -> Option<OpDef>;

/// The phases that pay inside TensorFlow, whose own optimizers have already fused convolutions and dense layers.
const PHASES: [Phase; 4] = [Phase::Normalize, Phase::User, Phase::Lookup, Phase::Kpfused];

/// Every lookup starts from one of these.
const LOOKUP_OPS: [&str; 6] =
    ["ResourceGather", "Gather", "GatherV2", "SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"];

pub fn options(Settings { disable, rules, dump }: Settings) -> Result<OptimizeOptions> {
    let mut options = OptimizeOptions::default();
    (options.disable, options.rules, options.dump) = (disable, rules, dump);
    (options.inside_tensorflow, options.keep_variables) = (true, true);
    let catalog = Catalog::load(&options)?;
    let pays = |listing: &Listing| PHASES.contains(&listing.stage.0) || layers::PASSES.contains(&&*listing.name);
    options.disable.extend(catalog.listings().into_iter().filter(|listing| !pays(listing)).map(|listing| listing.name));
    catalog.select(&options)?;
    Ok(options)
}

/// Spares most graphs all further work.
pub fn has_candidates(graph: &GraphDef) -> Result<bool> {
    let ops = graph.node.iter().map(|node| Ok(decode::<NodeDef>(node.clone())?.op)).collect::<Result<Vec<_>>>()?;
    Ok(ops.iter().any(|op| LOOKUP_OPS.contains(&op.as_str())))
}

/// Fuses the graph. With `None`, nothing was gained, and the model must be thrown away.
pub fn rewrite(model: &mut Model, item: &Item, options: &OptimizeOptions, find_op: FindOp) -> Result<Option<Report>> {
    let Some(device) = only_cpu(&model.graph) else { return Ok(None) };
    let options = with_own_dump(options, model)?;
    let graph = &mut model.graph;
    let names: HashSet<String> = graph.nodes().map(|(_, node)| node.name().to_string()).collect();
    let needed = graph.ancestors(item.preserved.iter().filter_map(|name| graph.find(name)), |_| true);
    let before = working_nodes(graph);

    variables::describe(graph, &needed, find_op);
    graph.analyze()?;
    layers::pin_those_that_stay(graph);
    let boundary = item.boundary(graph);
    let mut optimizer = Optimizer::new(&options, Purpose::Run)?;
    optimizer.main_graph(graph, &boundary, &mut model.functions)?;
    if !graph.nodes().any(|(_, node)| is_fused(node) && node.op() != layers::FUSED_OP) {
        return Ok(None);
    }
    variables::gather_again(graph)?;
    if working_nodes(graph) >= before {
        return Ok(None);
    }
    item.restore_names(graph, |name| names.contains(name))?;
    complete_nodes(graph, &device, find_op)?;
    optimizer.finish(model).map(Some)
}

fn is_fused(node: &Node) -> bool {
    node.def().is_some_and(|def| def.target != Target::Tensorflow)
}

/// The device of every node, if that is one CPU. Fusing across devices would move work from where it was placed.
fn only_cpu(graph: &Graph) -> Option<String> {
    let devices = graph.nodes().filter_map(|(_, node)| Some(node.extra.as_ref()?.device.as_str()));
    let devices: BTreeSet<&str> = devices.filter(|device| !device.is_empty()).collect();
    match Vec::from_iter(devices)[..] {
        [] => Some(String::new()),
        [device] if device.to_uppercase().rsplit(['/', ':']).nth(1) == Some("CPU") => Some(device.to_owned()),
        _ => None,
    }
}

/// Gives each graph a numbered folder, which starts with the graph as Grappler gave it.
fn with_own_dump(options: &OptimizeOptions, model: &Model) -> Result<OptimizeOptions> {
    static GRAPHS: AtomicUsize = AtomicUsize::new(1);
    let mut options = options.clone();
    if let Some(folder) = &mut options.dump {
        folder.push(GRAPHS.fetch_add(1, Relaxed).to_string());
        std::fs::create_dir_all(&folder).map_err(|error| Error::io(folder, &error))?;
        let text = format::to_text(model, format::Style::CompactWithoutWeights)?;
        format::write_file(&folder.join("00-grappler.pbtxt"), |file| file.write_all(text.as_bytes()))?;
    }
    Ok(options)
}

fn working_nodes(graph: &Graph) -> usize {
    graph.nodes().filter(|(_, node)| !matches!(node.op(), "Const" | "NoOp" | "Identity")).count()
}

/// Grappler's later passes count on every node having its device and all its attributes.
fn complete_nodes(graph: &mut Graph, device: &str, find_op: FindOp) -> Result<()> {
    let mut definitions = HashMap::new();
    for id in graph.ids() {
        let node = &mut graph[id];
        let definition = definitions.entry(node.op().to_owned()).or_insert_with_key(|op| find_op(op));
        let Some(definition) = definition else {
            return Err(node.blame(Error::unsupported("TensorFlow lacks this op")));
        };
        for attr in &definition.attr {
            if let (None, Some(default)) = (node.attrs.get(&attr.name), &attr.default_value) {
                node.attrs.set(attr.name.as_str(), Attr::Opaque(default.clone()));
            }
        }
        node.extra.get_or_insert_default().device = device.into();
    }
    Ok(())
}

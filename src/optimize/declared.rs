//! What a written model may take from the shapes that its inputs declare.
//!
//! TensorFlow's C++ session, and so TensorFlow Serving, holds no feed to them. They are therefore hidden from the
//! rewrites. Where fusions need them, the result checks them, so that it refuses a feed rather than answer it wrongly.

use smol_str::SmolStr;

use super::outcome::{op_counts, served_op_counts};
use super::{OptimizeOptions, Report, inputs};
use crate::error::Result;
use crate::graph::{Graph, NodeId, Reader};
use crate::model::Model;
use crate::ops::{Attr, Effect, Target, attrs};
use crate::tensor::DType;

const SHOWN_INPUTS: usize = 3;

type Rewrite<'a> = &'a dyn Fn(Model, &OptimizeOptions) -> Result<(Model, Report)>;

/// A placeholder that declares more than is certain.
struct Input {
    name: SmolStr,
    dtype: DType,
    declared: Vec<i64>,
    /// What the user promises, or else the rank without which the original fails.
    certain: Option<Vec<i64>>,
}

/// Calls `rewrite` on the model with as much of the declared shapes as the result can rely on.
pub fn rewrite_for_any_feed(mut model: Model, options: &OptimizeOptions, rewrite: Rewrite) -> Result<(Model, Report)> {
    let is_lone_graph = model.envelope.export.is_none() || options.freeze;
    // No server loads such a file, and graphfuse's sessions check their feeds.
    if is_lone_graph && options.target == Target::Graphfuse {
        return rewrite(model, options);
    }
    let inputs = uncertain_inputs(&model, options)?;
    // A graph that was frozen at one size, batch and all, is mostly arithmetic on that size.
    let is_fixed = |input: &Input| is_lone_graph && input.declared.iter().all(|&size| size >= 0);
    let is_foreign = |op: &String| crate::ops::find(op).is_some_and(|def| def.target > options.target);
    let must_expand = op_counts(&model).keys().any(is_foreign);
    let is_checked = |input: &Input| model.graph.find(&check_name(input)).is_some();
    let (wanted, unwanted): (Vec<&Input>, Vec<&Input>) = inputs
        .iter()
        .partition(|input| options.target != Target::Tensorflow || must_expand || is_fixed(input) || is_checked(input));
    if wanted.is_empty() {
        return rewrite_hiding(model, &unwanted, options, rewrite);
    }

    let may_do_without = !must_expand && !inputs.iter().any(is_checked);
    let original = model.clone();
    wanted.iter().for_each(|input| remove_check(&mut model.graph, input));
    let (mut relying, mut report) = rewrite_hiding(model, &unwanted, options, rewrite)?;
    let quietly = OptimizeOptions { dump: None, explain: false, ..options.clone() };
    if (may_do_without || escapes_a_check(&relying, &original, &wanted, options))
        && let Ok((free, free_report)) = rewrite_hiding(original, &Vec::from_iter(&inputs), &quietly, rewrite)
        && ((may_do_without && free_report.ops_after == report.ops_after)
            || escapes_a_check(&relying, &free, &wanted, options))
    {
        return Ok((free, Report { misses: report.misses, ..free_report }));
    }
    let mut checked = Vec::new();
    for input in wanted {
        checked.extend(add_check(&mut relying.graph, input)?.then_some(&input.name));
    }
    report.ops_after = served_op_counts(&relying);
    report.notes.extend(note_on_checks(&checked));
    Ok((relying, report))
}

/// Whether an output has ceased to read an input for its declared shape alone, so that no check could refuse another.
fn escapes_a_check(relying: &Model, free: &Model, inputs: &[&Input], options: &OptimizeOptions) -> bool {
    let read_by = |model: &Model, output: &str| {
        let graph = &model.graph;
        let needed = graph.ancestors(graph.tensor(output).map(|port| port.node), |_| true);
        Vec::from_iter(inputs.iter().map(|input| graph.find(&input.name).is_some_and(|id| needed[id.index()])))
    };
    let chosen = free.interface(&options.selection).ok();
    let mut outputs = chosen.iter().chain(free.signatures.values()).flat_map(|interface| &interface.outputs);
    outputs.any(|output| {
        let mut reads = read_by(free, &output.tensor).into_iter().zip(read_by(relying, &output.tensor));
        reads.any(|(would_read, reads)| would_read && !reads)
    })
}

fn rewrite_hiding(
    mut model: Model,
    hidden: &[&Input],
    options: &OptimizeOptions,
    rewrite: Rewrite,
) -> Result<(Model, Report)> {
    let declare = |graph: &mut Graph, input: &Input, sizes| {
        if let Some(id) = graph.find(&input.name).filter(|&id| graph[id].effect() == Effect::Input) {
            graph[id].attrs.set("shape", Attr::Shape(sizes));
        }
    };
    hidden.iter().for_each(|input| declare(&mut model.graph, input, input.certain.clone()));
    let (mut model, report) = rewrite(model, options)?;
    hidden.iter().for_each(|input| declare(&mut model.graph, input, Some(input.declared.clone())));
    Ok((model, report))
}

fn uncertain_inputs(model: &Model, options: &OptimizeOptions) -> Result<Vec<Input>> {
    let graph = &model.graph;
    let mut promised = rustc_hash::FxHashMap::default();
    for (name, sizes) in &options.input_shapes {
        promised.extend(inputs::ports_named(model, name)?.into_iter().map(|port| (port.node, inputs::as_attr(sizes))));
    }
    // The placeholders of saving and of training are none of the callers' business.
    let mut outputs: Vec<&str> = options.selection.outputs.iter().map(String::as_str).collect();
    outputs.extend(model.signatures.values().flat_map(|signature| &signature.outputs).map(|output| &*output.tensor));
    let needed = graph.ancestors(outputs.iter().filter_map(|name| Some(graph.tensor(name).ok()?.node)), |_| true);
    let is_served = |id: NodeId| outputs.is_empty() || needed[id.index()];

    let placeholders = graph.nodes().filter(|(id, node)| node.effect() == Effect::Input && is_served(*id));
    let inputs = placeholders.filter_map(|(id, node)| {
        let declared = node.attr::<Option<&[i64]>>("shape").ok()??.to_vec();
        let needed_rank = || is_rank_needed(graph, id, declared.len()).then(|| vec![-1; declared.len()]);
        let certain = promised.remove(&id).or_else(needed_rank);
        let dtype = node.attr("dtype").ok().filter(|dtype| !matches!(dtype, DType::Resource | DType::Variant))?;
        (certain.as_ref() != Some(&declared)).then(|| Input { name: node.name().clone(), dtype, declared, certain })
    });
    let mut inputs: Vec<Input> = inputs.collect();
    inputs.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(inputs)
}

/// Whether every reader of a placeholder fails on a feed of another rank.
fn is_rank_needed(graph: &Graph, placeholder: NodeId, rank: usize) -> bool {
    let needed_by = |reader: &Reader| {
        let node = &graph[reader.node];
        match (node.op(), reader.input) {
            ("MatMul", _) => Some(2),
            ("DepthwiseConv2dNative" | "MaxPool" | "AvgPool", 0) => Some(4),
            ("Transpose", 0) => {
                let order = Some(&graph[node.inputs().get(1)?.node]).filter(|order| order.op() == "Const")?;
                let order = order.attr::<&crate::tensor::Constant>("value").ok()?.tensor().ok()?.ints().ok()?;
                // One that moves nothing is removed once the rank is known, and would then no longer hold a feed to it.
                (!order.is_sorted()).then_some(order.len())
            }
            _ => None,
        }
    };
    graph.readers(placeholder.port(0)).iter().all(|reader| needed_by(reader) == Some(rank))
}

fn check_name(input: &Input) -> String {
    format!("{}/declared_shape", input.name)
}

/// Returns whether anything reads the input, and so needs the check.
fn add_check(graph: &mut Graph, input: &Input) -> Result<bool> {
    let Some(placeholder) = graph.find(&input.name) else { return Ok(false) };
    let readers = graph.readers(placeholder.port(0)).to_vec();
    if readers.is_empty() {
        return Ok(false);
    }
    graph.refresh(placeholder);
    let attrs = attrs! { T: input.dtype, shape: Attr::Shape(Some(input.declared.clone())) };
    let check = graph.add(&check_name(input), "EnsureShape", &[placeholder.port(0)], attrs)?;
    readers.into_iter().for_each(|reader| graph.set_input(reader, check.port(0)));
    Ok(true)
}

/// Takes out the check of an earlier optimization, so that optimizing again changes nothing.
fn remove_check(graph: &mut Graph, input: &Input) {
    let (Some(placeholder), Some(check)) = (graph.find(&input.name), graph.find(&check_name(input))) else { return };
    let node = &graph[check];
    let is_ours = node.op() == "EnsureShape" && node.attr("shape") == Ok(Some(&input.declared[..]));
    if is_ours && node.inputs() == [placeholder.port(0)] && node.control_readers().is_empty() {
        graph.move_readers(check.port(0), placeholder.port(0));
        graph.remove(check);
    }
}

fn note_on_checks(inputs: &[&SmolStr]) -> Option<String> {
    let shown: Vec<String> = inputs.iter().take(SHOWN_INPUTS).map(|name| format!("`{name}`")).collect();
    let more =
        if inputs.len() > shown.len() { format!(" and {} more", inputs.len() - shown.len()) } else { String::new() };
    (!shown.is_empty()).then(|| {
        format!(
            "the rewrites rely on the declared shape of {}{more}, so the result refuses a feed of another",
            shown.join(", ")
        )
    })
}

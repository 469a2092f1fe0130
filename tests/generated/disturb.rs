//! Small changes to a graph, each of which should stop some rule from firing, or make the patch work for its living.

use fastrand::Rng;
use graphfuse::internal::graph::{Graph, NodeId, Port, Reader};
use graphfuse::internal::ops::{Attr, Attrs, Effect};
use graphfuse::internal::tensor::Constant;
use graphfuse::{DType, Tensor};

use crate::compose::Draft;

/// One that finds no place to apply changes nothing.
pub struct Disturbance(pub &'static str, pub fn(&mut Draft, &mut Rng) -> Option<()>);

pub const DISTURBANCES: &[Disturbance] = &[
    Disturbance("an attribute changed", change_attribute),
    Disturbance("an attribute changed", change_attribute),
    Disturbance("a constant changed", change_constant),
    Disturbance("a constant changed", change_constant),
    Disturbance("a constant's rank changed", change_constant_rank),
    Disturbance("an input's shape changed", change_input_shape),
    Disturbance("a type changed", change_type),
    Disturbance("an op changed", change_op),
    Disturbance("operands swapped", swap_operands),
    Disturbance("an edge moved", move_edge),
    Disturbance("a node put in", insert_node),
    Disturbance("an intermediate fetched", |draft, rng| any_value(draft, rng).map(|port| draft.outputs.push(port))),
    Disturbance("an intermediate fed", feed_intermediate),
    Disturbance("an intermediate read elsewhere", read_elsewhere),
    Disturbance("a control edge", add_control_edge),
    Disturbance("an assertion", add_assertion),
];

const SIBLINGS: &[&[&str]] = &[
    &["AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "FloorMod", "FloorDiv"],
    &["Relu", "Relu6", "Elu", "Sigmoid", "Tanh", "Neg", "Square", "Abs"],
    &["Greater", "GreaterEqual", "Less", "LessEqual"],
    &["Equal", "NotEqual"],
    &["LogicalAnd", "LogicalOr"],
    &["Sum", "Mean", "Max", "Prod"],
    &["Select", "SelectV2"],
    &["ZerosLike", "OnesLike"],
    &["MaxPool", "AvgPool"],
    &["SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"],
    &["SegmentSum", "SegmentMean", "SegmentMax"],
];

/// The nodes that the outputs need and that no cond or loop governs.
fn plain_nodes(draft: &Draft) -> Vec<NodeId> {
    let graph = &draft.model.graph;
    let needed = graph.ancestors(draft.outputs.iter().map(|port| port.node), |_| true);
    let is_plain = |id: NodeId| graph.node_guard(id).is_unconditional() && graph[id].effect() != Effect::Control;
    graph.ids().into_iter().filter(|&id| needed[id.index()] && is_plain(id)).collect()
}

fn any_node(draft: &Draft, rng: &mut Rng, fits: impl Fn(&Graph, NodeId) -> bool) -> Option<NodeId> {
    rng.choice(plain_nodes(draft).into_iter().filter(|&id| fits(&draft.model.graph, id)).collect::<Vec<_>>())
}

fn is_tensor(graph: &Graph, port: Port) -> bool {
    !graph.fact(port).volatile
        && graph.fact(port).dtype.is_some_and(|dtype| dtype.size().is_some() || dtype == DType::String)
}

pub fn any_edge(draft: &Draft, rng: &mut Rng) -> Option<(Reader, Port)> {
    let node = any_node(draft, rng, |graph, id| !graph[id].inputs().is_empty())?;
    let input = rng.usize(..draft.model.graph[node].inputs().len());
    let source = draft.model.graph[node].inputs()[input];
    is_tensor(&draft.model.graph, source).then_some((Reader { node, input: input as u32 }, source))
}

fn any_value(draft: &Draft, rng: &mut Rng) -> Option<Port> {
    any_edge(draft, rng).map(|edge| edge.1)
}

pub fn placeholder(graph: &mut Graph, name: &str, dtype: DType) -> Option<Port> {
    let attrs = Attrs::new().with("dtype", dtype).with("shape", Attr::Shape(Some(Vec::new())));
    Some(graph.add(name, "Placeholder", &[], attrs).ok()?.port(0))
}

fn changed(attr: &Attr, rng: &mut Rng) -> Option<Attr> {
    Some(match attr {
        Attr::Int(value) => (value + [-1, 1, 1, 2][rng.usize(..4)]).into(),
        Attr::Float(value) => [0.0, 2.0 * value, -value, 1.5][rng.usize(..4)].into(),
        Attr::Bool(value) => (!value).into(),
        Attr::Bytes(text) => [("SAME", "VALID"), ("VALID", "SAME"), ("NHWC", "NCHW")]
            .iter()
            .find(|pair| pair.0.as_bytes() == *text)?
            .1
            .into(),
        Attr::List(items) if !items.is_empty() => {
            let (mut items, at) = (items.clone(), rng.usize(..items.len()));
            items[at] = changed(&items[at], rng)?;
            Attr::List(items)
        }
        _ => return None,
    })
}

fn change_attribute(draft: &mut Draft, rng: &mut Rng) -> Option<()> {
    let free = |graph: &Graph, id: NodeId| {
        let Some(def) = graph[id].def() else { return Vec::new() };
        let counts_outputs = |name| def.outputs.iter().any(|output| output.length_attr() == Some(name));
        let free = def.attrs.iter().filter(|attr| attr.matters() && !counts_outputs(attr.name));
        free.filter(|attr| matches!(attr.kind, "int" | "float" | "bool" | "string")).map(|attr| attr.name).collect()
    };
    let id = any_node(draft, rng, |graph, id| !free(graph, id).is_empty())?;
    let name = rng.choice(free(&draft.model.graph, id))?;
    let value = changed(draft.model.graph[id].attr_value(name)?, rng)?;
    draft.model.graph[id].attrs.set(name, value);
    Some(())
}

/// Gives one reader of a constant a changed copy of it.
fn with_constant(
    draft: &mut Draft,
    rng: &mut Rng,
    change: impl FnOnce(&Tensor, &mut Rng) -> Option<Tensor>,
) -> Option<()> {
    let id = any_node(draft, rng, |graph, id| graph[id].op() == "Const")?;
    let graph = &mut draft.model.graph;
    let value = change(graph[id].attr::<&Constant>("value").ok()?.tensor().ok()?, rng)?;
    let reader = *rng.choice(graph.readers(id.port(0)))?;
    let copy =
        graph.add("changed", "Const", &[], Attrs::new().with("dtype", value.dtype()).with("value", value)).ok()?;
    graph.set_input(reader, copy.port(0));
    Some(())
}

/// The tensor with one element replaced by a nearby or an awkward value.
pub fn poked(tensor: &Tensor, rng: &mut Rng, floats: &[f32]) -> Option<Tensor> {
    let at = rng.usize(..tensor.len().max(1));
    match tensor.dtype() {
        DType::F32 => {
            let mut values = tensor.values::<f32>().ok()?.to_vec();
            *values.get_mut(at)? = if rng.bool() { values.get(at)? + 1.0 } else { *rng.choice(floats)? };
            Tensor::new(tensor.shape(), &values).ok()
        }
        DType::Bool => {
            let mut values = tensor.values::<bool>().ok()?.to_vec();
            *values.get_mut(at)? ^= true;
            Tensor::new(tensor.shape(), &values).ok()
        }
        dtype => {
            let mut values = tensor.ints().ok()?;
            let old = *values.get(at)?;
            let plus = |step| old.saturating_add(step);
            values[at] = *rng.choice(&[plus(1), plus(-1), plus(1), 0, 1, -1, -2, plus(50)])?;
            Tensor::from_ints(dtype, tensor.shape(), &values).ok()
        }
    }
}

fn change_constant(draft: &mut Draft, rng: &mut Rng) -> Option<()> {
    with_constant(draft, rng, |tensor, rng| poked(tensor, rng, &[0.0, -0.0, 1.0, -1.0, f32::INFINITY, f32::NAN]))
}

fn change_constant_rank(draft: &mut Draft, rng: &mut Rng) -> Option<()> {
    with_constant(draft, rng, |tensor, rng| {
        let mut shape = tensor.shape().to_vec();
        (0..rng.usize(1..=3)).for_each(|_| shape.insert(if rng.bool() { 0 } else { shape.len() }, 1));
        if rng.u8(..4) == 0 { tensor.view(0, &[]).ok() } else { tensor.reshaped(&shape).ok() }
    })
}

fn change_input_shape(draft: &mut Draft, rng: &mut Rng) -> Option<()> {
    let id = any_node(draft, rng, |graph, id| graph[id].op() == "Placeholder")?;
    let mut sizes = draft.model.graph[id].attr::<Option<&[i64]>>("shape").ok()??.to_vec();
    let at = rng.usize(..=sizes.len());
    match rng.u8(..6) {
        0 => sizes.insert(at, [-1, 1, 2][rng.usize(..3)]),
        1 => _ = (at < sizes.len()).then(|| sizes.remove(at)),
        2 => *sizes.get_mut(at)? = -1,
        _ => *sizes.get_mut(at)? = rng.i64(0..6),
    }
    draft.model.graph[id].attrs.set("shape", Attr::Shape(Some(sizes).filter(|_| rng.u8(..8) > 0)));
    Some(())
}

/// Turns every float32 into a float64, or every int32 into an int64, where the ops allow it.
fn change_type(draft: &mut Draft, rng: &mut Rng) -> Option<()> {
    let (old, new) = [(DType::F32, DType::F64), (DType::I32, DType::I64), (DType::I64, DType::I32)][rng.usize(..3)];
    let convert = |tensor: &Tensor| match old {
        DType::F32 => {
            Tensor::new(tensor.shape(), &tensor.values::<f32>().ok()?.iter().map(|&x| f64::from(x)).collect::<Vec<_>>())
                .ok()
        }
        _ => Tensor::from_ints(new, tensor.shape(), &tensor.ints().ok()?).ok(),
    };
    let graph = &mut draft.model.graph;
    for id in graph.ids() {
        for attr in &graph[id].def()?.attrs {
            let value = match graph[id].attr_value(attr.name) {
                Some(Attr::Type(dtype)) if *dtype == old => Attr::Type(new),
                Some(Attr::Tensor(value)) if value.dtype() == old => convert(value.tensor().ok()?)?.into(),
                _ => continue,
            };
            graph[id].attrs.set(attr.name, value);
        }
    }
    Some(())
}

fn change_op(draft: &mut Draft, rng: &mut Rng) -> Option<()> {
    let siblings = |graph: &Graph, id: NodeId| SIBLINGS.iter().find(|ops| ops.contains(&graph[id].op()));
    let id = any_node(draft, rng, |graph, id| siblings(graph, id).is_some())?;
    let graph = &mut draft.model.graph;
    // These two would turn a float's rounding error into any difference at all.
    let is_steady =
        |op: &&str| !op.starts_with("Floor") || graph.fact(id.port(0)).dtype.is_some_and(|dtype| !dtype.is_float());
    let op = rng.choice(*siblings(graph, id)?).copied().filter(is_steady)?;
    let (inputs, mut attrs) = (graph[id].inputs().to_vec(), graph[id].attrs.clone());
    attrs.retain(|name, _| graphfuse::internal::ops::find(op).is_some_and(|def| def.attr(name).is_some()));
    let new = graph.add("sibling", op, &inputs, attrs).ok()?.port(0);
    graph.move_readers(id.port(0), new);
    draft.outputs.iter_mut().filter(|output| output.node == id).for_each(|output| *output = new);
    Some(())
}

fn swap_operands(draft: &mut Draft, rng: &mut Rng) -> Option<()> {
    let node = any_node(draft, rng, |graph, id| graph[id].inputs().len() > 1)?;
    let graph = &mut draft.model.graph;
    let first = rng.u32(..graph[node].inputs().len() as u32 - 1);
    let [a, b] = [first, first + 1].map(|input| graph[node].inputs()[input as usize]);
    (graph.fact(a).dtype == graph.fact(b).dtype).then(|| {
        graph.set_input(Reader { node, input: first }, b);
        graph.set_input(Reader { node, input: first + 1 }, a);
    })
}

fn move_edge(draft: &mut Draft, rng: &mut Rng) -> Option<()> {
    let (reader, old) = any_edge(draft, rng)?;
    let is_alike = |graph: &Graph, id: NodeId| {
        let (fact, wanted) = (graph.fact(id.port(0)), graph.fact(old));
        graph[id].level() < graph[reader.node].level()
            && id != old.node
            && fact.dtype == wanted.dtype
            && !fact.contradicts(wanted)
    };
    let new = any_node(draft, rng, is_alike)?;
    draft.model.graph.set_input(reader, new.port(0));
    Some(())
}

fn insert_node(draft: &mut Draft, rng: &mut Rng) -> Option<()> {
    let (reader, source) = any_edge(draft, rng)?;
    let graph = &mut draft.model.graph;
    let choices = if graph.fact(source).dtype? == DType::F32 { 6 } else { 2 };
    let op = ["Identity", "Snapshot", "Relu", "Neg", "Tanh", "CheckNumerics"][rng.usize(..choices)];
    let attrs = if op == "CheckNumerics" { Attrs::new().with("message", "checked") } else { Attrs::new() };
    let new = graph.add("between", op, &[source], attrs).ok()?;
    graph.set_input(reader, new.port(0));
    Some(())
}

fn feed_intermediate(draft: &mut Draft, rng: &mut Rng) -> Option<()> {
    let port = any_value(draft, rng)?;
    (draft.model.graph[port.node].effect() == Effect::Pure).then(|| draft.fed.push(port))
}

fn read_elsewhere(draft: &mut Draft, rng: &mut Rng) -> Option<()> {
    let port = any_value(draft, rng)?;
    let op = ["Shape", "Size", "Snapshot", "ZerosLike"][rng.usize(..4)];
    draft.outputs.push(draft.model.graph.add("elsewhere", op, &[port], Attrs::new()).ok()?.port(0));
    Some(())
}

fn waits(graph: &Graph, id: NodeId) -> bool {
    !matches!(graph[id].effect(), Effect::Input | Effect::Handle)
}

fn add_control_edge(draft: &mut Draft, rng: &mut Rng) -> Option<()> {
    let later = any_node(draft, rng, waits)?;
    let earlier = any_node(draft, rng, |graph, id| graph[id].level() < graph[later].level())?;
    draft.model.graph.add_control(later, earlier);
    Some(())
}

fn add_assertion(draft: &mut Draft, rng: &mut Rng) -> Option<()> {
    let guarded = any_node(draft, rng, waits)?;
    let graph = &mut draft.model.graph;
    let fails = placeholder(graph, "fails", DType::Bool)?;
    let holds = graph.add("holds", "LogicalNot", &[fails], Attrs::new()).ok()?.port(0);
    let assertion = graph.add("assertion", "Assert", &[holds, holds], Attrs::new()).ok()?;
    graph.add_control(guarded, assertion);
    Some(())
}

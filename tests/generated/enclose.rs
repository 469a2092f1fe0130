//! Puts a cond, a loop or a call around a graph, in TensorFlow's old forms and its new ones.

use std::sync::Arc;

use fastrand::Rng;
use graphfuse::internal::graph::{Graph, NodeId, Port, Reader};
use graphfuse::internal::model::Function;
use graphfuse::internal::ops::{Attr, Attrs, Builder, Effect, FunctionRef};
use graphfuse::{DType, Tensor};

use crate::compose::{Draft, copy_nodes};
use crate::disturb::{Disturbance, any_edge, placeholder};

pub const ENCLOSURES: &[Disturbance] = &[
    Disturbance("a cond around it", |draft, rng| switch_and_merge(draft, rng, true)),
    Disturbance("a cond around a part", |draft, rng| switch_and_merge(draft, rng, false)),
    Disturbance("a frame around it", frame),
    Disturbance("a call around it", |draft, rng| functional(draft, rng, "StatefulPartitionedCall")),
    Disturbance("an If around it", |draft, rng| functional(draft, rng, "If")),
    Disturbance("a While around it", |draft, rng| functional(draft, rng, "While")),
];

/// Only a graph with no control flow or state of its own is enclosed.
fn is_simple(draft: &Draft) -> Option<()> {
    let graph = &draft.model.graph;
    let is_simple = |(_, node): (NodeId, &graphfuse::internal::graph::Node)| {
        matches!(node.effect(), Effect::Pure | Effect::Checks) || node.op() == "Placeholder"
    };
    (draft.fed.is_empty() && graph.nodes().all(is_simple)).then_some(())
}

fn predicate(graph: &mut Graph, rng: &mut Rng) -> Option<Port> {
    if rng.u8(..3) > 0 {
        let skips = placeholder(graph, "skips", DType::Bool)?;
        return graph.op("LogicalNot", &[skips]).ok();
    }
    graph.constant(Tensor::scalar(rng.u8(..4) > 0)).ok()
}

fn zero(graph: &mut Graph, dtype: DType) -> Option<Port> {
    graph.constant(Tensor::zeros(dtype, &[]).ok()?).ok()
}

fn sources(graph: &Graph) -> (Vec<NodeId>, Vec<NodeId>) {
    let leaves = graph.nodes().filter(|(_, node)| node.sources().next().is_none()).map(|(id, _)| id);
    leaves.partition(|&id| graph[id].op() == "Placeholder")
}

/// Has the present readers of `port` read what `through` makes of it.
fn route(graph: &mut Graph, port: Port, through: impl FnOnce(&mut Graph) -> Option<Port>) -> Option<()> {
    let readers = graph.readers(port).to_vec();
    let new = through(graph)?;
    readers.into_iter().for_each(|reader| graph.set_input(reader, new));
    Some(())
}

fn switch_and_merge(draft: &mut Draft, rng: &mut Rng, is_whole: bool) -> Option<()> {
    is_simple(draft)?;
    let edge = any_edge(draft, rng)?;
    let graph = &mut draft.model.graph;
    let (inputs, constants) = sources(graph);
    let taken = predicate(graph, rng)?;
    let pivots = graph.node("Switch", &[taken, taken], Attrs::new()).ok()?;
    let [otherwise, then] = [0, 1].map(|side| graph.op("Identity", &[pivots.port(side)]).unwrap().node);
    let switched = |graph: &mut Graph, port| Some(graph.node("Switch", &[port, taken], Attrs::new()).ok()?.port(1));
    let mut gates = vec![then];
    if is_whole {
        constants.into_iter().for_each(|id| graph.add_control(id, then));
        for id in inputs {
            route(graph, id.port(0), |graph| switched(graph, id.port(0)).inspect(|port| gates.push(port.node)))?;
        }
    } else {
        let new = switched(graph, edge.1)?;
        graph.set_input(edge.0, new);
        gates.push(new.node);
    }
    for output in &mut draft.outputs {
        let needed = graph.ancestors([output.node], |_| true);
        if gates.iter().any(|gate| needed[gate.index()]) {
            let other = zero(graph, graph.fact(*output).dtype?)?;
            graph.add_control(other.node, otherwise);
            *output = graph.op("Merge", &[other, *output]).ok()?;
        }
    }
    Some(())
}

/// A loop of two rounds, each of which computes the outputs anew.
fn frame(draft: &mut Draft, _: &mut Rng) -> Option<()> {
    is_simple(draft)?;
    let graph = &mut draft.model.graph;
    let (inputs, constants) = sources(graph);
    let is_enclosable =
        |id: &NodeId| graph[*id].control_readers().is_empty() && draft.outputs.iter().all(|output| output.node != *id);
    inputs.iter().all(is_enclosable).then_some(())?;
    let enter = |graph: &mut Graph, port, is_constant: bool| {
        graph.op_with("Enter", &[port], Attrs::new().with("frame_name", "loop").with("is_constant", is_constant)).ok()
    };
    let start = |graph: &mut Graph, dtype| {
        let first = zero(graph, dtype).and_then(|zero| enter(graph, zero, false))?;
        graph.op("Merge", &[first, first]).ok()
    };
    let close = |graph: &mut Graph, merge: Port, next: Port| {
        let back = graph.op("NextIteration", &[next]).ok()?;
        graph.set_input(Reader { node: merge.node, input: 1 }, back);
        Some(())
    };
    let counter = start(graph, DType::I32)?;
    let [one, two] = [1, 2].map(|value| graph.constant(Tensor::scalar(value)).unwrap());
    graph.add_control(two.node, counter.node);
    let goes_on = graph.op("Less", &[counter, two]).and_then(|less| graph.op("LoopCond", &[less])).ok()?;
    let pivot = graph
        .node("Switch", &[counter, goes_on], Attrs::new())
        .and_then(|switch| graph.op("Identity", &[switch.port(1)]))
        .ok()?;
    constants.into_iter().chain([one.node]).for_each(|id| graph.add_control(id, pivot.node));
    let incremented = graph.op("AddV2", &[pivot, one]).ok()?;
    close(graph, counter, incremented)?;
    for id in inputs {
        route(graph, id.port(0), |graph| {
            let inside = enter(graph, id.port(0), true).and_then(|entered| graph.op("Identity", &[entered]).ok())?;
            graph.add_control(inside.node, pivot.node);
            Some(inside)
        })?;
    }
    for output in &mut draft.outputs {
        let carried = start(graph, graph.fact(*output).dtype?)?;
        close(graph, carried, *output)?;
        *output = graph
            .node("Switch", &[carried, goes_on], Attrs::new())
            .and_then(|switch| graph.op("Exit", &[switch.port(0)]))
            .ok()?;
    }
    Some(())
}

/// Adds a function whose results `build` makes from its arguments.
fn function(
    draft: &mut Draft,
    name: &str,
    types: &[DType],
    build: impl FnOnce(&mut Graph, &[Port]) -> Option<Vec<Port>>,
) -> Option<Attr> {
    let mut body = Graph::default();
    let arg = |(index, &dtype): (usize, &DType)| {
        body.add(&format!("arg{index}"), "_Arg", &[], Attrs::new().with("T", dtype).with("index", index))
    };
    let args: Vec<Port> = types.iter().enumerate().map(arg).map(|id| id.unwrap().port(0)).collect();
    let results = build(&mut body, &args)?;
    for (index, &port) in results.iter().enumerate() {
        body.add("result", "_Retval", &[port], Attrs::new().with("index", index)).ok()?;
    }
    let mut function = Function::new(name.into(), body);
    function.result_names = (0..results.len()).map(|index| format!("out{index}").into()).collect();
    function.body_mut();
    draft.model.functions.insert(name.into(), Arc::new(function));
    Some(FunctionRef { name: name.into(), attrs: Attrs::new() }.into())
}

fn functional(draft: &mut Draft, rng: &mut Rng, op: &str) -> Option<()> {
    is_simple(draft)?;
    let (inner, outputs) = (draft.model.graph.clone(), draft.outputs.clone());
    let inputs = sources(&inner).0;
    inputs.iter().all(|&id| inner[id].control_readers().is_empty()).then_some(())?;
    let types = |ports: &[Port]| ports.iter().map(|&port| inner.fact(port).dtype).collect::<Option<Vec<_>>>();
    let mut arguments: Vec<Port> = inputs.iter().map(|id| id.port(0)).collect();
    let (input_types, output_types) = (types(&arguments)?, types(&outputs)?);
    let compute = |body: &mut Graph, args: &[Port]| {
        let copies = copy_nodes(&inner, body, "inner_");
        body.analyze().ok()?;
        let results: Vec<Port> = outputs
            .iter()
            .map(|port| body.op("Identity", &[copies[port.node.index()].port(port.index as usize)]).unwrap())
            .collect();
        for (input, &arg) in inputs.iter().zip(args) {
            body.move_readers(copies[input.index()].port(0), arg);
            body.remove(copies[input.index()]);
        }
        Some(results)
    };
    let zeros = |graph: &mut Graph| output_types.iter().map(|&dtype| zero(graph, dtype)).collect::<Option<Vec<_>>>();
    let (mut attrs, mut first_output) = (Attrs::new().with("Tout", output_types.clone()), 0);
    match op {
        "If" => {
            attrs.set("then_branch", function(draft, "then", &input_types, compute)?);
            attrs.set("else_branch", function(draft, "otherwise", &input_types, |body, _| zeros(body))?);
            arguments.insert(0, predicate(&mut draft.model.graph, rng)?);
        }
        "While" => {
            let (count, carried) = (inputs.len(), [&input_types[..], &[DType::Bool], &output_types].concat());
            let goes_on = function(draft, "goes_on", &carried, |body, args| {
                Some(vec![body.op("LogicalNot", &[args[count]]).ok()?])
            })?;
            let round = function(draft, "round", &carried, |body, args| {
                Some([&args[..count], &[body.constant(Tensor::scalar(true)).ok()?], &compute(body, args)?].concat())
            })?;
            (attrs, first_output) = (Attrs::new().with("cond", goes_on).with("body", round), count + 1);
            arguments.push(zero(&mut draft.model.graph, DType::Bool)?);
            arguments.extend(zeros(&mut draft.model.graph)?);
        }
        _ => attrs.set("f", function(draft, "called", &input_types, compute)?),
    }
    let call = draft.model.graph.add("enclosure", op, &arguments, attrs).ok()?;
    draft.outputs = (0..outputs.len()).map(|index| call.port(first_output + index)).collect();
    draft.model.graph.prune(inputs.into_iter().chain([call]));
    Some(())
}

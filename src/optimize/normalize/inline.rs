//! Replaces a call by a copy of the function's body.
//!
//! A call starts only once all its inputs are there, and its results appear only once all its effects have happened.
//! Two NoOps keep both; they go again wherever they turn out to order nothing.

use rustc_hash::FxHashMap;
use smol_str::format_smolstr;

use crate::error::{Error, Result};
use crate::graph::{Graph, NodeId, Port};
use crate::model::{Function, reachable_functions};
use crate::ops::{Attrs, Effect, FromAttr, FunctionRef};
use crate::optimize::Context;
use crate::rewrite::Rewriter;

pub const NAME: &str = "inline_calls";

pub fn visit(rewriter: &mut Rewriter, context: &mut Context, id: NodeId) {
    let node = &rewriter[id];
    let callee = match node.op() {
        "PartitionedCall" | "StatefulPartitionedCall" | "BatchFunction" => node.attr::<&FunctionRef>("f").ok().cloned(),
        op if node.def().is_none() && context.library.contains_key(op) => {
            Some(FunctionRef { name: op.into(), attrs: node.attrs.clone() })
        }
        _ => None,
    };
    if let Some(callee) = callee {
        inline(rewriter, context, NAME, id, &callee, 0);
    }
}

/// Puts `callee` in place of the node `call`, whose inputs from `first_argument` on are its arguments.
pub fn inline(
    rewriter: &mut Rewriter,
    context: &mut Context,
    name: &str,
    call: NodeId,
    callee: &FunctionRef,
    first_argument: usize,
) {
    let Some(function) = context.library.get(&callee.name) else { return };
    let node = &rewriter[call];
    let fits = function.args().len() + first_argument == node.inputs().len()
        && function.results().len() >= node.output_count();
    if node.pinned
        || !fits
        || rewriter.journal.is_full()
        || !can_be_copied(function, context)
        || !context.budget.take_nodes(function.body().len())
    {
        return;
    }
    let first_new = rewriter.id_bound();
    let copied = copy_body(rewriter.unguarded(), call, function, &callee.attrs, first_argument);
    let added: Vec<NodeId> = (first_new..rewriter.id_bound()).map(|index| NodeId(index as u32)).collect();
    let fits = |results: &[Port]| {
        rewriter.outputs(call).zip(results).all(|(old, &new)| !rewriter.fact(old).contradicts(rewriter.fact(new)))
    };
    match copied {
        Ok((results, finished)) if fits(&results) => {
            rewriter.record(name, call);
            rewriter.substitute(call, &results, finished, &added);
        }
        // The call then fails when it runs, with the error that it always had.
        _ => {
            added.iter().for_each(|&id| rewriter.unguarded().disconnect(id));
            added.iter().for_each(|&id| drop(rewriter.unguarded().remove(id)));
        }
    }
}

fn can_be_copied(function: &Function, context: &Context) -> bool {
    let is_portable = |(_, node): (NodeId, &crate::graph::Node)| {
        // A main graph numbers its ports, and the numbers of an unknown op's ports are not known.
        let has_named_ports = node.extra.as_ref().is_some_and(|extra| !extra.port_names.is_empty());
        let is_known_by_name =
            node.effect() == Effect::Handle && node.attr::<&str>("shared_name").is_ok_and(str::is_empty);
        let is_placeholder = node.effect() == Effect::Input && node.op() != "_Arg";
        !(is_known_by_name || is_placeholder || has_named_ports && !context.is_function_body)
    };
    !function.body().is_empty()
        && function.body().nodes().all(is_portable)
        && !reachable_functions([function.body()], context.library).contains(&function.name)
}

/// Returns the results, and a node that has run once the call would have.
fn copy_body(
    graph: &mut Graph,
    call: NodeId,
    function: &Function,
    values: &Attrs,
    first_argument: usize,
) -> Result<(Vec<Port>, NodeId)> {
    let (body, prefix) = (function.body(), graph[call].name().clone());
    let (inputs, controls) = (graph[call].inputs().to_vec(), graph[call].controls().to_vec());
    let is_conditional = !graph.node_guard(call).is_unconditional();
    let needs_gate = is_conditional || graph[call].sources().any(|source| graph[source].follows_effects());
    let has_frames = body.nodes().any(|(_, node)| node.is_next_iteration());
    let started = graph.add(&format!("{prefix}/started"), "NoOp", &[], Attrs::new())?;
    controls.iter().for_each(|&source| graph.add_control(started, source));

    let (args, results) = (function.args(), function.results());
    let mut copies = FxHashMap::<NodeId, NodeId>::default();
    for (position, &input) in inputs.iter().enumerate() {
        let arg = position.checked_sub(first_argument).map(|index| args[index]);
        let name = format!("{prefix}/{}", arg.map_or("selector", |arg| body[arg].name()));
        let declared = arg.and_then(|arg| body[arg].attr::<crate::DType>("T").ok());
        let copy =
            graph.add(&name, "Identity", &[input], declared.iter().map(|&dtype| ("T", dtype.into())).collect())?;
        if needs_gate {
            graph.add_control(started, copy);
        }
        copies.extend(arg.map(|arg| (arg, copy)));
    }

    let effects = function.effects();
    let order = body.order_from(results.iter().chain(&effects).copied(), |_| true)?;
    let order: Vec<NodeId> =
        order.into_iter().filter(|id| !matches!(body[*id].op(), "_Arg" | "_Retval" | "_Effects")).collect();
    for &id in &order {
        let mut node = body[id].detached(graph.unused_name(&format_smolstr!("{prefix}/{}", body[id].name())));
        node.attrs.substitute(values);
        if let Some(frame) = node.attrs.get("frame_name").and_then(<&str>::from_attr) {
            node.attrs.set("frame_name", format!("{prefix}/{frame}"));
        }
        copies.insert(id, graph.insert(node)?);
    }
    let copy_of =
        |id: NodeId| copies.get(&id).copied().ok_or_else(|| Error::invalid("a node reads a function's result"));
    for &id in &order {
        let copy = copy_of(id)?;
        body[id]
            .inputs()
            .iter()
            .try_for_each(|input| graph.push_input(copy, copy_of(input.node)?.port(input.index as usize)))?;
        body[id]
            .controls()
            .iter()
            .try_for_each(|&source| copy_of(source).map(|source| graph.add_control(copy, source)))?;
        // A pure node outside any branch may as well run early, and then has no edge that would hinder a fusion.
        let starts_the_body = body[id].sources().all(|source| body[source].op() == "_Arg");
        let must_wait = if has_frames || is_conditional {
            starts_the_body
        } else {
            !matches!(body[id].effect(), Effect::Pure | Effect::Control | Effect::Handle)
        };
        if needs_gate && must_wait && !body[id].is_merge() {
            graph.add_control(copy, started);
        }
    }

    let finished = graph.add(&format!("{prefix}/finished"), "NoOp", &[], Attrs::new())?;
    graph.add_control(finished, started);
    for &effect in &effects {
        let own = if body[effect].op() == "_Effects" { body[effect].controls() } else { std::slice::from_ref(&effect) };
        own.iter().try_for_each(|&source| copy_of(source).map(|source| graph.add_control(finished, source)))?;
    }
    for id in std::iter::once(started).chain(order.iter().map(|id| copies[id])).chain([finished]) {
        graph.settle_level(id);
        graph.refresh(id);
    }
    let mut outputs = Vec::new();
    for (index, &result) in results.iter().enumerate() {
        let &[source] = body[result].inputs() else { return Err(Error::invalid("a result has no value")) };
        let declared: Attrs = body[result].attr::<crate::DType>("T").iter().map(|&dtype| ("T", dtype.into())).collect();
        let output = graph.add(
            &format!("{prefix}/output_{index}"),
            "Identity",
            &[copy_of(source.node)?.port(source.index as usize)],
            declared,
        )?;
        graph.add_control(output, finished);
        graph.settle_level(output);
        graph.refresh(output);
        outputs.push(output.port(0));
    }
    Ok((outputs, finished))
}

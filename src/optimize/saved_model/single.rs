//! A model that leaves as one graph for one interface: a GraphDef, a frozen signature, or a model that is about to run.

use std::collections::BTreeMap;

use super::state::{State, add_writer};
use super::usage::{handles, is_variable, resource};
use crate::error::{Result, ensure};
use crate::format::INIT_ALL_TABLES;
use crate::format::restore::Restoring;
use crate::graph::{NodeId, split_tensor_name};
use crate::model::{Interface, Model, Selection};
use crate::ops::{Attr, Attrs, Effect, attrs};
use crate::optimize::{Boundary, Optimizer, Purpose};
use crate::tensor::Constant;

/// Protobuf's limit on one message.
const MOST_GRAPH_BYTES: usize = i32::MAX as usize;

pub fn rewrite(model: &mut Model, optimizer: &mut Optimizer, restoring: &Restoring) -> Result<()> {
    let (selection, is_saved) = (&optimizer.options.selection, optimizer.purpose == Purpose::Save);
    let interface = model.interface(selection)?;
    let mut boundary = match model.envelope.meta.is_some()
        && !selection.outputs.is_empty()
        && !interface.has_keyed_outputs()
        && is_saved
    {
        true => super::with_optional_placeholders(&interface, selection),
        false => Boundary::of([&interface]),
    };
    let mut state = State::new(model, &boundary, optimizer, restoring)?;
    if is_saved {
        check_freezable(model, &state, restoring)?;
    }
    let needs_init_node = model.graph.find(INIT_ALL_TABLES).is_some_and(|_| model.envelope.meta.is_none())
        || state.snapshot.as_ref().is_some_and(|snapshot| !snapshot.tables.is_empty());
    if let Some(snapshot) = state.snapshot.as_ref().filter(|snapshot| snapshot.left_in_files.is_empty()) {
        model.variables.extend(snapshot.variables.clone());
        model.tables = snapshot.tables.values().cloned().collect();
        (model.initializers, model.assets) = Default::default();
        let may_fold = !optimizer.options.keep_variables && !restoring.does_more;
        state.forget_initializers(&if may_fold { model.variables.clone() } else { BTreeMap::new() });
    }
    boundary.optional_feeds.extend(model.assets.iter().map(|(tensor, _)| tensor.clone()));
    super::optimize_main_graph(model, optimizer, &boundary, &mut state)?;

    model.variables.retain(|name, _| state.is_needed(name));
    let graph = &model.graph;
    model.tables.retain(|table| graph.find(&table.handle).is_some_and(|id| state.is_needed(&resource(&graph[id]))));
    if is_saved {
        store_state_in_graph(model, needs_init_node)?;
        put_initializers_last(model, &interface)?;
        leave_container(model, interface, selection, &mut optimizer.report.notes);
    }
    Ok(())
}

fn check_freezable(model: &Model, state: &State, restoring: &Restoring) -> Result<()> {
    let used = model.variables.iter().filter(|(name, _)| state.uses(name));
    let bytes = used.fold(0usize, |bytes, (_, value)| bytes.saturating_add(value.stored_bytes()));
    ensure!(
        bytes <= MOST_GRAPH_BYTES,
        Limit: "the variables take {bytes} bytes, and a .pb file holds 2 GB at most; write a SavedModel folder \
                instead, in which large tables stay variables"
    );
    ensure!(
        !restoring.does_more || model.envelope.checkpoint.is_none(),
        Unsupported: "restoring the checkpoint takes ops that cannot be frozen; write a SavedModel folder instead"
    );
    ensure!(
        state.snapshot.is_some() || model.assets.is_empty(),
        Unsupported: "the init op reads assets and cannot be run here, so it cannot be frozen; `run` says why"
    );
    Ok(())
}

/// Makes `init_all_tables` give every table, and every variable that is left, its contents from constants.
fn store_state_in_graph(model: &mut Model, needs_init_node: bool) -> Result<()> {
    let graph = &mut model.graph;
    let mut contents: Vec<(NodeId, Vec<Constant>)> = Vec::new();
    for (id, node) in handles(graph).filter(|(_, node)| is_variable(node)) {
        contents.extend(model.variables.remove(&resource(node)).map(|value| (id, vec![value])));
    }
    for table in std::mem::take(&mut model.tables) {
        contents.push((graph.require(&table.handle)?, vec![table.keys, table.values]));
    }
    let mut steps = Vec::new();
    for (handle, parts) in contents {
        let name = format!("{}/init", graph[handle].name());
        let mut ports = Vec::new();
        for value in parts {
            let (is_flat, attrs) = (value.shape().len() == 1, attrs! { dtype: value.dtype(), value: value });
            let mut port = graph.add(&format!("{name}/value"), "Const", &[], attrs)?.port(0);
            // A dense table takes its keys as a matrix of buckets, which TensorFlow's shape check refuses if it sees it.
            if !is_flat && ports.is_empty() && !is_variable(&graph[handle]) {
                let unknown = attrs! { shape: Attr::Shape(None) };
                port = graph.add(&format!("{name}/keys"), "PlaceholderWithDefault", &[port], unknown)?.port(0);
            }
            ports.push(port);
        }
        steps.push(add_writer(graph, handle, &name, &ports)?);
    }
    // Initializers that could not be run here stay, and come after what stands for restoring.
    let initializers = model.initializers.iter().map(|name| graph.require(name)).collect::<Result<Vec<_>>>()?;
    for id in graph.order_from(initializers.iter().copied(), |_| true)? {
        let takes_a_handle = graph[id].inputs().iter().any(|input| graph[input.node].effect() == Effect::Handle);
        steps.iter().filter(|_| takes_a_handle).for_each(|&step| graph.add_control(id, step));
    }
    steps.extend(initializers);
    if needs_init_node || !steps.is_empty() {
        let all =
            graph.find(INIT_ALL_TABLES).map_or_else(|| graph.add(INIT_ALL_TABLES, "NoOp", &[], Attrs::new()), Ok)?;
        steps.into_iter().filter(|&step| step != all).for_each(|step| graph.add_control(all, step));
        model.initializers = vec![INIT_ALL_TABLES.into()];
    }
    Ok(())
}

/// Gives the same order whether the initializers were just added or came with the graph.
fn put_initializers_last(model: &mut Model, interface: &Interface) -> Result<()> {
    if model.initializers.is_empty() {
        return Ok(());
    }
    let graph = &mut model.graph;
    let ends = interface.inputs.iter().chain(&interface.outputs).map(|end| split_tensor_name(&end.tensor).0);
    let named = ends.chain(model.initializers.iter().map(|name| name.as_str())).filter_map(|name| graph.find(name));
    let roots: Vec<NodeId> = named.chain(graph.ids()).collect();
    graph.ids().into_iter().for_each(|id| graph.sort_controls(id));
    graph.renumber(&graph.order_from(roots, |_| true)?);
    Ok(())
}

/// Keeps the signature that was frozen, if it was one, and says which tensors its keys stand for.
fn leave_container(model: &mut Model, interface: Interface, selection: &Selection, notes: &mut Vec<String>) {
    let chosen = model
        .signature(selection.signature.as_deref())
        .ok()
        .filter(|_| selection.outputs.is_empty() || interface.has_keyed_outputs());
    let key =
        model.signatures.iter().find(|(_, signature)| chosen.is_some_and(|chosen| std::ptr::eq(chosen, *signature)));
    let key = key.map(|(key, _)| key.clone());
    if let (Some(key), Some(_)) = (&key, &model.envelope.meta) {
        let endpoints = interface.inputs.iter().chain(&interface.outputs);
        let renamed = endpoints.filter(|endpoint| split_tensor_name(&endpoint.tensor) != (endpoint.key.as_str(), 0));
        let pairs: Vec<String> = renamed.map(|endpoint| format!("{} is {}", endpoint.key, endpoint.tensor)).collect();
        let more = if pairs.len() > 8 { ", and so on; `inspect` lists them all" } else { "" };
        notes.extend(
            (!pairs.is_empty())
                .then(|| format!("in the graph of `{key}`, {}{more}", pairs[..pairs.len().min(8)].join(", "))),
        );
    }
    model.signatures = key.map(|key| (key, interface)).into_iter().collect();
    let envelope = &mut model.envelope;
    (envelope.meta, envelope.checkpoint, envelope.export) = (None, None, None);
}

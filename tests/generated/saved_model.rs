//! Turns a generated graph into a SavedModel: its weights in a checkpoint, and several signatures, of which one writes.

use std::collections::BTreeMap;

use fastrand::Rng;
use graphfuse::internal::format::{Feed, checkpoint, is_weight};
use graphfuse::internal::graph::{Graph, NodeId, Port};
use graphfuse::internal::model::{Checkpoint, Endpoint, Export, Interface, MetaGraph};
use graphfuse::internal::ops::{Attr, Attrs, Builder, Effect};
use graphfuse::internal::tensor::Constant;
use graphfuse::{DType, LoadedModel, Model, OptimizeOptions, Outputs, Result, Runtime, Session, Target, Tensor};
use graphfuse_core::wire::Writer;

use crate::trial::{Reach, TOLERANCE, Trial, Verdict, agree, failed, step_by_step, within};

/// The calls that are made, in order. `halve` changes a weight that the others may read.
const CALLS: [&str; 5] = ["all", "first", "halve", "first", "all"];

pub fn check(trial: &Trial, reach: &mut Reach) -> Verdict {
    let rng = &mut Rng::with_seed(trial.seed);
    let Some(built) = build(trial, rng) else { return Ok(()) };
    let folder = tempfile::tempdir().unwrap();
    let through_files = |model: &Model, name: &str| {
        model.save(folder.path().join(name)).map_err(failed("saving"))?;
        Model::load(folder.path().join(name)).map_err(failed("loading"))
    };
    // Loading a file refuses some disturbed graphs that run.
    let Ok(original) = through_files(&built, "original") else { return Ok(()) };
    let mut rewrites = OptimizeOptions::default();
    (rewrites.target, rewrites.keep_variables) = (*rng.choice(Target::ALL).unwrap(), rng.u8(..4) == 0);
    rewrites.limits = trial.one_thread().limits;
    let (optimized, _) = original.clone().optimize(&rewrites).map_err(failed("optimizing"))?;
    let written = through_files(&optimized, "optimized")?;

    let load = |model: &Model, options| LoadedModel::new(&Runtime::shared(2), model.clone(), &options);
    let plain = load(&original, step_by_step(trial.one_thread()));
    let expected = play(trial, |key| plain.unoptimized_session(key)).map_err(failed("planning the original"))?;
    reach.count("as a SavedModel");
    let (from_file, in_memory) = (load(&written, trial.two_threads()), load(&original, trial.two_threads()));
    for (way, found) in [
        (rewrites.target.to_string(), play(trial, |key| from_file.unoptimized_session(key))),
        ("in memory".into(), play(trial, |key| in_memory.session(key))),
    ] {
        let found = found.map_err(failed("planning")).map_err(within(&way))?;
        for (call, ((request, expected), (_, found))) in expected.iter().zip(&found).enumerate() {
            // A fusion need not be among what one output needs.
            let fused = if CALLS[call] == "all" { &written } else { &Model::default() };
            let verdict = agree(request, expected, found, fused, TOLERANCE);
            trial.unless_rounding(request, verdict).map_err(within(format_args!("{way}, call {call}")))?;
        }
    }
    Ok(())
}

fn play(trial: &Trial, plan: impl Fn(&str) -> Result<Session>) -> Result<Vec<(Feed, Result<Outputs>)>> {
    let sessions = CALLS[..3].iter().map(|&key| Ok((key, plan(key)?))).collect::<Result<BTreeMap<_, _>>>()?;
    let call = |(key, request): (&str, &Feed)| {
        let request = if key == "halve" { Feed::new() } else { request.clone() };
        let answer = sessions[key].run(request.clone());
        (request, answer)
    };
    Ok(CALLS.into_iter().zip(trial.requests.iter().cycle().skip(trial.seed as usize / 8 % 8)).map(call).collect())
}

fn build(trial: &Trial, rng: &mut Rng) -> Option<Model> {
    let (mut model, selection) = (trial.case.model.clone(), &trial.case.selection);
    let has_state = model.graph.nodes().any(|(_, node)| matches!(node.effect(), Effect::Handle | Effect::Control));
    (!has_state && selection.inputs.is_empty()).then_some(())?;
    let inputs = model.interface(selection).ok()?.inputs;
    let graph = &mut model.graph;
    let is_free = |id: NodeId| graph[id].controls().is_empty() && graph[id].op() == "Const";
    let weight = |id: NodeId| {
        let value = graph[id].attr::<&Constant>("value").ok().filter(|value| is_free(id) && is_weight(value))?;
        Some((id, value.tensor().ok().filter(|value| value.dtype() == DType::F32)?.clone()))
    };
    let weights = Vec::from_iter(graph.ids().into_iter().filter_map(weight));
    let mut stored = Checkpoint::default();
    stored.index.insert(Vec::new(), Default::default());
    let filename = graph.constant(Tensor::from_strings(&[], ["model"]).ok()?).ok()?;
    let restore_all = graph.add("restore_all", "NoOp", &[], Attrs::new()).ok()?;
    let mut variables = Vec::new();
    for (id, value) in weights {
        checkpoint::set_tensor(&mut stored, graph[id].name().as_bytes(), &value);
        variables.push(make_variable(graph, id, &value, filename, restore_all)?);
    }
    add_halving(graph, rng.choice(variables)?)?;

    let outputs = Vec::from_iter(selection.outputs.iter().map(|name| Endpoint::named(name)));
    let signatures = [
        ("first", Interface { inputs: inputs.clone(), outputs: outputs[..1].to_vec() }),
        ("all", Interface { inputs, outputs }),
        ("halve", Interface { inputs: Vec::new(), outputs: vec![Endpoint::named("halved")] }),
    ];
    let meta = meta_graph(&format!("{}:0", model.graph[filename.node].name()), &signatures);
    let envelope = &mut model.envelope;
    (envelope.meta, envelope.checkpoint, envelope.export) = (Some(meta), Some(stored), Some(Export::default()));
    Some(model)
}

fn floats() -> Attrs {
    Attrs::new().with("dtype", DType::F32)
}

/// Has the readers of a constant read a variable, which is restored under the constant's name. Returns its handle.
fn make_variable(graph: &mut Graph, id: NodeId, value: &Tensor, filename: Port, restore_all: NodeId) -> Option<Port> {
    let (name, shape) = (graph[id].name().clone(), value.shape().iter().map(|&size| size as i64).collect());
    let attrs = floats().with("shape", Attr::Shape(Some(shape))).with("shared_name", name.as_str());
    let handle = graph.op_with("VarHandleOp", &[], attrs).ok()?;
    let read = graph.op_with("ReadVariableOp", &[handle], floats()).ok()?;
    graph.move_readers(id.port(0), read);
    let mut list = |text: &str| graph.constant(Tensor::from_strings(&[1], [text]).ok()?).ok();
    let inputs = [filename, list(&name)?, list("")?];
    let restored = graph.op_with("RestoreV2", &inputs, Attrs::new().with("dtypes", [DType::F32])).ok()?;
    let assign = graph.node("AssignVariableOp", &[handle, restored], floats()).ok()?;
    graph.add_control(restore_all, assign);
    Some(handle)
}

fn add_halving(graph: &mut Graph, variable: Port) -> Option<()> {
    let (old, half) = (graph.op_with("ReadVariableOp", &[variable], floats()), graph.constant(Tensor::scalar(0.5f32)));
    let new = graph.op("Mul", &[old.ok()?, half.ok()?]).ok()?;
    let assign = graph.node("AssignVariableOp", &[variable, new], floats()).ok()?;
    let halved = graph.add("halved", "Identity", &[new], Attrs::new()).ok()?;
    graph.add_control(halved, assign);
    Some(())
}

fn meta_graph(filename: &str, signatures: &[(&str, Interface)]) -> MetaGraph {
    let mut fields = Writer::default();
    fields.message(1, |info| info.bytes(4, "serve"));
    fields
        .message(3, |saver| [(1, filename), (2, filename), (3, "restore_all")].map(|(at, name)| saver.bytes(at, name)));
    for (key, Interface { inputs, outputs }) in signatures {
        fields.entry(5, key, |signature| {
            for (field, endpoint) in
                inputs.iter().map(|input| (1, input)).chain(outputs.iter().map(|output| (2, output)))
            {
                signature.entry(field, &endpoint.key, |info| info.bytes(1, &endpoint.tensor));
            }
        });
    }
    MetaGraph { fields: fields.into_vec().into(), tags: vec!["serve".into()], ..MetaGraph::default() }
}

//! Gives a graph tables and layers that are large enough to be narrowed, and holds the narrow kernels to their definitions.

use fastrand::Rng;
use graphfuse::internal::graph::{Graph, Port};
use graphfuse::internal::ops::{Attrs, Builder};
use graphfuse::internal::tensor::Constant;
use graphfuse::internal::verify::Tolerance;
use graphfuse::{DType, Precision, Session, Target, Tensor};

use crate::compose::Draft;
use crate::disturb::Disturbance;
use crate::trial::{Reach, TOLERANCE, Trial, Verdict, agree, failed, step_by_step, within};

pub const WIDENING: Disturbance = Disturbance("widened", |draft, rng| {
    lengthen_tables(&mut draft.model.graph, rng);
    add_layers(draft, rng)
});

/// A value that lies between two codes may round either way.
const WITHIN_A_CODE: Tolerance = Tolerance { rtol: 0.05, atol: None };

fn weights(graph: &mut Graph, shape: &[usize], rng: &mut Rng) -> Option<Port> {
    let scale = (shape[..shape.len() - 1].iter().product::<usize>() as f32).sqrt().recip();
    let values = Vec::from_iter((0..shape.iter().product()).map(|_| (2.0 * rng.f32() - 1.0) * scale));
    graph.constant(Tensor::new(shape, &values).ok()?).ok()
}

fn lengthen_tables(graph: &mut Graph, rng: &mut Rng) {
    for id in graph.ids() {
        let is_gathered =
            graph.readers(id.port(0)).iter().any(|reader| reader.input == 0 && graph[reader.node].op() == "GatherV2");
        let table = graph[id].attr::<&Constant>("value").ok().and_then(|value| value.tensor().ok());
        let Some((Ok(values), &[_, width @ (1..)])) = table.map(|table| (table.values::<f32>(), table.shape())) else {
            continue;
        };
        if is_gathered {
            let rows = 1024 / width + 1;
            let longer = values.iter().copied().chain(std::iter::repeat_with(|| rng.f32())).take(rows * width);
            let longer = Tensor::new(&[rows, width], &Vec::from_iter(longer)).unwrap();
            graph[id].attrs.set("value", longer);
        }
    }
}

/// Puts two dense layers or convolutions in place of an output.
fn add_layers(draft: &mut Draft, rng: &mut Rng) -> Option<()> {
    let graph = &mut draft.model.graph;
    let output = rng.choice(&mut draft.outputs)?;
    let fact = graph.fact(*output);
    let rank = fact.rank().filter(|rank| matches!(rank, 2 | 4) && fact.dtype == Some(DType::F32))?;
    let mut depth = usize::try_from(fact.dim(-1).known()?).ok().filter(|&depth| depth > 0)?;
    // Bounded, so that no row's range is set by a mask.
    let mut value = graph.op("Tanh", &[*output]).ok()?;
    for _ in 0..2 {
        let (op, shape, attrs) = if rank == 2 {
            ("MatMul", vec![depth, rng.usize(64..100)], Attrs::new())
        } else {
            let (side, padding) = (rng.usize(1..=3), Attrs::new().with("padding", "SAME"));
            ("Conv2D", vec![side, side, depth, rng.usize(8..40)], padding.with("strides", [1; 4]))
        };
        depth = *shape.last()?;
        let (filter, bias) = (weights(graph, &shape, rng)?, weights(graph, &[depth], rng)?);
        value = graph.op_with(op, &[value, filter], attrs).ok()?;
        value = graph.op("BiasAdd", &[value, bias]).ok()?;
        value = graph.op(["Relu", "Relu6", "Tanh"][rng.usize(..3)], &[value]).ok()?;
    }
    *output = value;
    Some(())
}

/// A narrow model fails where the original does, and answers as its spelling in stock ops does, on any threads.
pub fn check(trial: &Trial, reach: &mut Reach) -> Verdict {
    let answered = trial.requests.iter().zip(&trial.expected).take(2).filter(|(_, answer)| answer.is_ok());
    let mut rewrites = trial.rewrites(Target::Graphfuse);
    rewrites.precision = if trial.seed.is_multiple_of(5) { Precision::Bf16 } else { Precision::Int8 };
    rewrites.calibration = answered.map(|(request, _)| request.clone()).collect();
    let Ok((narrow, _)) = trial.case.model.clone().optimize(&rewrites) else { return Ok(()) };
    let (stock, _) = narrow.clone().optimize(&trial.rewrites(Target::Tensorflow)).map_err(failed("spelling out"))?;
    let plan = |model, options| Session::unoptimized(model, &options).map_err(failed("planning a narrow model"));
    let alone = plan(&narrow, step_by_step(trial.one_thread()))?;
    let (shared, spelled) = (plan(&narrow, trial.two_threads())?, plan(&stock, step_by_step(trial.one_thread()))?);
    reach.count("narrowed");
    reach.add_kernels(&alone);
    for (request, original) in trial.requests.iter().zip(&trial.expected) {
        let [alone, shared, spelled] = [&alone, &shared, &spelled].map(|session| session.run(request.clone()));
        let is_int8 = rewrites.precision == Precision::Int8;
        let tolerance = if is_int8 { WITHIN_A_CODE } else { TOLERANCE };
        if original.is_err() || alone.is_err() {
            agree(request, original, &alone, &narrow, tolerance).map_err(within("narrowed"))?;
        }
        agree(request, &alone, &shared, &narrow, tolerance).map_err(within("narrowed, on two threads"))?;
        agree(request, &spelled, &alone, &narrow, tolerance).map_err(within("narrowed, against its stock ops"))?;
    }
    Ok(())
}

//! Grows GraphfuseConv and GraphfuseDense by one neighbour at a time: a stage after the layer, or a Pad before it.
//!
//! As rules, this would be one for each pair of a layer op and a stage op.

use super::chain::{Chain, Head};
use super::operands::{
    channel_values, floats, has_channels_last, is_per_channel, number, producer, sole_producer, zero_padding,
};
use crate::graph::{Graph, Node, NodeId, Port};
use crate::kernels::activation::Activation;
use crate::kernels::pool::PoolKind;
use crate::ops::nn::convolution::Kind;
use crate::ops::nn::epilogue::{Stage, parse_activation};
use crate::ops::nn::fused;
use crate::ops::nn::pooling::Pooling;
use crate::ops::nn::window::{Padding, Window};
use crate::ops::{Builder, Dim, Fact, resolve_axis};
use crate::rewrite::Rewriter;
use crate::tensor::{DType, Tensor};

pub const NAME: &str = "fuse_chain";
#[rustfmt::skip]
pub const OPS: &[&str] = &[
    "Conv2D", "Conv3D", "DepthwiseConv2dNative", "GraphfuseConv",
    "BiasAdd", "AddV2", "AddN", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "ClipByValue",
    "Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Sigmoid", "Tanh", "Softplus", "GraphfuseActivation",
    "MaxPool", "MaxPoolV2", "AvgPool", "MaxPool3D", "AvgPool3D", "Squeeze", "Mean", "Max",
];

enum Operand {
    Given(Port),
    Negated(Port),
    Made(Vec<f32>),
}

/// Joins the node `id` with the layer that it reads, or the layer `id` with the Pad that it reads.
pub fn fuse(rewriter: &mut Rewriter, id: NodeId) -> Option<()> {
    let graph: &Graph = rewriter;
    let node = producer(graph, id.port(0)).filter(|_| graph.fact(id.port(0)).dtype == Some(DType::F32))?;
    let (mut chain, operand) = match Chain::of(graph, id) {
        Some(chain) => (with_padding(graph, chain)?, None),
        None => with_stage(graph, id, node)?,
    };
    let mut patch = rewriter.patch(NAME, id);
    chain.inputs.extend(match operand {
        None => None,
        Some(Operand::Given(operand)) => Some(operand),
        Some(Operand::Negated(operand)) => Some(patch.op("Neg", &[operand]).ok()?),
        Some(Operand::Made(values)) => Some(patch.constant(Tensor::vector(&values)).ok()?),
    });
    let fused = chain.build(&mut patch).ok()?;
    patch.absorb(chain.node);
    patch.replace(id.port(0), fused);
    patch.commit().ok()
}

fn with_padding(graph: &Graph, mut chain: Chain) -> Option<Chain> {
    let Head::Conv(convolution) = &mut chain.head else { return None };
    let window = &mut convolution.window;
    let (input, mut pairs) = zero_padding(graph, chain.inputs[0], window.rank())?;
    // A kernel may skip its own padding, where the product of a zero and an infinity would be NaN.
    let is_finite =
        floats(graph.fact(chain.inputs[1])).is_none_or(|weights| weights.iter().all(|weight| weight.is_finite()));
    if convolution.kind == Kind::Transposed || !is_finite {
        return None;
    }
    match &window.padding {
        Padding::Same => return None,
        Padding::Valid => {}
        Padding::Explicit(own) => {
            pairs.as_flattened_mut().iter_mut().zip(own.as_flattened()).for_each(|(size, own)| *size += own)
        }
    }
    window.padding =
        Padding::Explicit(Some(pairs).filter(|pairs| pairs.as_flattened().iter().all(|&size| size < 1 << 30))?);
    chain.inputs[0] = input;
    Some(chain)
}

/// The chain whose result is `value`, if nothing else needs that.
fn chain_at(graph: &Graph, value: Port) -> Option<Chain> {
    sole_producer(graph, value).and_then(|_| Chain::of(graph, value.node))
}

fn with_stage(graph: &Graph, id: NodeId, node: &Node) -> Option<(Chain, Option<Operand>)> {
    let first = *node.inputs().first()?;
    let (mut chain, stage, operand) = match node.op() {
        "BiasAdd" if has_channels_last(node) => {
            (chain_at(graph, first)?, Stage::BiasAdd, Some(Operand::Given(node.inputs()[1])))
        }
        "AddV2" | "AddN" | "Mul" | "Maximum" | "Minimum" => {
            let &[a, b] = node.inputs() else { return None };
            // Of two layers that are added, the later one finds the other's result ready.
            let [early, late] = if graph[a.node].level() <= graph[b.node].level() { [a, b] } else { [b, a] };
            with_operand(graph, node.op(), late, early).or_else(|| with_operand(graph, node.op(), early, late))?
        }
        "Sub" | "RealDiv" => with_operand(graph, node.op(), first, node.inputs()[1])?,
        "MaxPool" | "MaxPoolV2" | "AvgPool" | "MaxPool3D" | "AvgPool3D" => {
            with_pool(graph, first, pooling(graph, id)?)?
        }
        "Squeeze" => {
            let (sequence, pooling) = pooling_of_sequence(graph, node)?;
            with_pool(graph, sequence, pooling)?
        }
        "Mean" | "Max" => {
            let chain = chain_at(graph, first)?;
            let stage = reduction(graph, node, chain.spatial_rank()?)?;
            (chain, stage, None)
        }
        _ => {
            let activation = activation(graph, id)?;
            (chain_at(graph, first)?, Stage::Activate(activation), None)
        }
    };
    push(&mut chain.epilogue.0, stage);
    Some((chain, operand))
}

/// Appends a stage. Two bounds in a row become one, which kernels apply in registers.
fn push(stages: &mut Vec<Stage>, stage: Stage) {
    let bounds = |stage: &Stage| match *stage {
        Stage::Activate(Activation::Relu) => Some((0.0, f32::INFINITY)),
        Stage::Activate(Activation::Clip { min, max }) => Some((min, max)),
        _ => None,
    };
    match (stages.last().and_then(bounds), bounds(&stage), stages.last_mut()) {
        (Some((low, high)), Some((min, max)), Some(last)) => {
            *last = Stage::Activate(Activation::Clip { min: low.clamp(min, max), max: high.clamp(min, max) });
        }
        _ => stages.push(stage),
    }
}

fn activation(graph: &Graph, id: NodeId) -> Option<Activation> {
    let node = &graph[id];
    match (node.op(), node.inputs()) {
        ("Relu" | "Relu6" | "LeakyRelu" | "Elu" | "Selu" | "Sigmoid" | "Tanh" | "Softplus", _) => {
            parse_activation(node.op(), &mut node.attr("alpha").into_iter()).ok()
        }
        ("ClipByValue", &[_, min, max]) => {
            let scalar = |bound| Some(graph.fact(bound)).filter(|bound| bound.rank() == Some(0)).and_then(floats);
            parse_activation("Clip", &mut [scalar(min)?[0], scalar(max)?[0]].into_iter()).ok()
        }
        ("GraphfuseActivation", _) => graph.with_site(id, fused::activation)?.ok(),
        _ => None,
    }
}

type Extension = (Chain, Stage, Option<Operand>);

/// The stage for `op(value, operand)`, where the kernels are likely to apply it to their tiles.
fn with_operand(graph: &Graph, op: &str, value: Port, operand: Port) -> Option<Extension> {
    let (chain, result, other) = (chain_at(graph, value)?, graph.fact(value), graph.fact(operand));
    let stage = if matches!(op, "Mul" | "RealDiv") { Stage::Mul } else { Stage::Add };
    let each =
        |change: fn(f32) -> f32| Some(channel_values(other, result)?.into_iter().map(change).collect::<Vec<_>>());
    let operand = match op {
        "Maximum" | "Minimum" => {
            let bound = number(other, result).filter(|bound| !bound.is_nan())?;
            let (min, max) = if op == "Maximum" { (bound, f32::INFINITY) } else { (f32::NEG_INFINITY, bound) };
            return Some((chain, Stage::Activate(Activation::Clip { min, max }), None));
        }
        // AddN does not broadcast.
        "AddN" => Some(Operand::Given(operand)).filter(|_| result.same_shape(other))?,
        "RealDiv" => Operand::Made(each(f32::recip).filter(|factors| factors.iter().all(|factor| factor.is_normal()))?),
        "Sub" if is_per_channel(other, result) => Operand::Negated(operand),
        "Sub" => Operand::Made(each(|value| -value)?),
        _ if is_per_channel(other, result) || (stage == Stage::Add && may_have_one_shape(other, result)) => {
            Operand::Given(operand)
        }
        _ => Operand::Made(each(|value| value)?),
    };
    Some((chain, stage, Some(operand)))
}

/// Whether nothing suggests that one of the two is broadcast.
fn may_have_one_shape(a: &Fact, b: &Fact) -> bool {
    let (Some(a), Some(b)) = (a.dims(), b.dims()) else { return false };
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| (*a == Dim::Known(1)) == (*b == Dim::Known(1)))
}

fn pooling(graph: &Graph, id: NodeId) -> Option<Pooling> {
    graph.with_site(id, Pooling::of_stock)?.ok().filter(|_| has_channels_last(&graph[id]))
}

/// The input and the window of `Squeeze(pool(ExpandDims(sequence)))`.
fn pooling_of_sequence(graph: &Graph, squeeze: &Node) -> Option<(Port, Pooling)> {
    let pooled = squeeze.inputs()[0];
    let pool = sole_producer(graph, pooled).filter(|pool| matches!(pool.op(), "MaxPool" | "AvgPool"))?;
    let expand = sole_producer(graph, pool.inputs()[0]).filter(|expand| expand.op() == "ExpandDims")?;
    let added = resolve_axis(graph.fact(expand.inputs()[1]).int()?, 4).ok().filter(|axis| matches!(axis, 1 | 2))?;
    let [removed] = squeeze.attr::<Vec<i64>>("squeeze_dims").ok()?[..] else { return None };
    let (Pooling { kind, size, window, .. }, along) = (pooling(graph, pooled.node)?, 2 - added);
    if resolve_axis(removed, 4) != Ok(added) || size[added - 1] != 1 || matches!(window.padding, Padding::Explicit(_)) {
        return None;
    }
    let window = Window::undilated(window.strides[along..=along].into(), window.padding);
    Some((expand.inputs()[0], Pooling::new(kind, size[along..=along].into(), window, false).ok()?))
}

fn with_pool(graph: &Graph, mut value: Port, mut pooling: Pooling) -> Option<Extension> {
    let rank = pooling.size.len();
    if let Some((input, pairs)) = zero_padding(graph, value, rank) {
        sole_producer(graph, value).filter(|_| pooling.window.padding == Padding::Valid)?;
        let window = Window { padding: Padding::Explicit(pairs), ..pooling.window };
        (value, pooling) = (input, Pooling::new(pooling.kind, pooling.size, window, true).ok()?);
    }
    let chain = chain_at(graph, value).filter(|chain| chain.spatial_rank() == Some(rank) && !chain.has_pool())?;
    Some((chain, Stage::Pool(pooling), None))
}

/// A Mean or a Max over exactly the `rank` spatial axes.
fn reduction(graph: &Graph, node: &Node, rank: usize) -> Option<Stage> {
    let &[input, axes] = node.inputs() else { return None };
    let axes = Some(graph.fact(axes)).filter(|axes| axes.rank() <= Some(1))?.ints()?;
    let mut axes: Vec<usize> = axes.iter().map(|&axis| resolve_axis(axis, rank + 2).ok()).collect::<Option<_>>()?;
    axes.sort_unstable();
    let kind = if node.op() == "Max" { PoolKind::Max } else { PoolKind::Average };
    let stage = Stage::Reduce { kind, rank, keep_dims: node.attr("keep_dims").ok()? };
    (graph.fact(input).rank() == Some(rank + 2) && axes.into_iter().eq(1..=rank)).then_some(stage)
}

//! A product of a concatenation with a constant matrix, which is the sum of one product for each part.

use std::ops::Range;

use crate::error::Result;
use crate::graph::{NodeId, Port};
use crate::ops::Builder;
use crate::optimize::look::Look;
use crate::tensor::{DType, Tensor};

/// How deep concatenations are looked into, where nothing else reads them.
const MOST_LAYERS: usize = 4;
/// The parts of a larger matrix might not be folded, and would then be cut out on every call.
const MOST_WEIGHTS: usize = 1 << 25;

pub struct Product {
    pub node: NodeId,
    pub parts: Vec<Part>,
    pub weights: Port,
    /// The bias that is added to the product, if nothing else reads that, and the sum.
    pub bias: Option<(Port, Port)>,
}

#[derive(Clone)]
pub struct Part {
    pub value: Port,
    /// The rows of the weights that it is multiplied by.
    pub rows: Range<usize>,
}

impl Product {
    /// Reads a `MatMul` or a `BatchMatMulV2` whose first operand has this rank.
    pub fn of(look: Look, node: NodeId, rank: usize) -> Option<Self> {
        let [input, weights] = look.op(node.port(0), &["MatMul", "BatchMatMulV2"])?;
        let [depth, columns] = look.fact(weights).value.as_ref()?.shape()[..] else { return None };
        let is_plain = look.has_defaults(node.port(0), &["transpose_a", "transpose_b", "adj_x", "adj_y"]);
        let mut parts = Vec::new();
        (is_plain && look.is(weights, DType::F32)).then_some(())?;
        add_parts(look, input, rank, MOST_LAYERS, &mut parts)?;
        (parts.last()?.rows.end == depth && (1..=MOST_WEIGHTS).contains(&depth.saturating_mul(columns)))
            .then_some(())?;
        // The share of a part from outside the product's branch would run, and could fail, where that is not taken.
        parts.iter().all(|part| look.0.guard(part.value).implies(look.0.node_guard(node))).then_some(())?;

        let sum =
            look.0[node].dependents().next().filter(|_| look.0[node].dependent_count() == 1).map(|sum| sum.port(0));
        let bias = sum.and_then(|sum| {
            let [product, bias] = look.op(sum, &["BiasAdd"]).filter(|_| look.has_defaults(sum, &["data_format"]))?;
            (product == node.port(0) && look.fact(bias).value.is_some() && !look.0[node].pinned).then_some((bias, sum))
        });
        Some(Self { node, parts, weights, bias })
    }

    pub fn weights_of(&self, builder: &mut dyn Builder, part: &Part) -> Result<Port> {
        let begin = builder.constant(Tensor::vector(&[part.rows.start as i64, 0]))?;
        let sizes = builder.constant(Tensor::vector(&[part.rows.len() as i64, -1]))?;
        builder.op("Slice", &[self.weights, begin, sizes])
    }

    /// The weights of some parts, one below the other. Neighbours are cut out together.
    pub fn weights_of_all(&self, builder: &mut dyn Builder, parts: &[Part]) -> Result<Port> {
        let runs = parts.chunk_by(|a, b| a.rows.end == b.rows.start);
        let whole = runs.map(|run| Part { value: run[0].value, rows: run[0].rows.start..run[run.len() - 1].rows.end });
        let pieces = whole.map(|run| self.weights_of(builder, &run)).collect::<Result<_>>()?;
        join(builder, pieces, 0)
    }

    /// The share of the product that comes from some parts.
    pub fn of_parts(&self, builder: &mut dyn Builder, parts: &[Part]) -> Result<Port> {
        let values = join(builder, parts.iter().map(|part| part.value).collect(), -1)?;
        let weights = self.weights_of_all(builder, parts)?;
        builder.op("MatMul", &[values, weights])
    }

    /// Adds the bias to a share that is smaller than the whole. Returns that, and the value that the shares add up to.
    pub fn take_bias(&self, builder: &mut dyn Builder, share: Port) -> Result<(Port, Port)> {
        match self.bias {
            Some((bias, sum)) => Ok((builder.op("BiasAdd", &[share, bias])?, sum)),
            None => Ok((share, self.node.port(0))),
        }
    }
}

fn add_parts(look: Look, value: Port, rank: usize, layers: usize, parts: &mut Vec<Part>) -> Option<()> {
    let is_open = layers == MOST_LAYERS || (layers > 0 && look.0.readers(value).len() == 1);
    let node = look.producer(value).filter(|node| node.op() == "ConcatV2" && is_open);
    if let Some((&axis, inner)) = node.and_then(|node| node.inputs().split_last())
        && look.number(axis).is_some()
        && look.axis(axis, rank) == Some(rank - 1)
    {
        return inner.iter().try_for_each(|&part| add_parts(look, part, rank, layers - 1, parts));
    }
    let width = usize::try_from(look.fact(value).dim(-1).known()?).ok().filter(|&width| width > 0)?;
    let start = parts.last().map_or(0, |part| part.rows.end);
    parts.push(Part { value, rows: start..start.checked_add(width)? });
    (look.fact(value).rank() == Some(rank)).then_some(())
}

pub fn join(builder: &mut dyn Builder, mut values: Vec<Port>, axis: i32) -> Result<Port> {
    if let [only] = values[..] {
        return Ok(only);
    }
    values.push(builder.constant(Tensor::scalar(axis))?);
    builder.op("ConcatV2", &values)
}

//! Dense layers and convolutions in int8: which ones gain, and their weights.

use rustc_hash::{FxHashMap, FxHashSet};

use super::rounding::compensate;
use super::seen::Seen;
use crate::error::Result;
use crate::graph::{Graph, NodeId, Port};
use crate::kernels::conv::Filter;
use crate::kernels::narrow::{Int8Conv, Levels, MOST_DEPTH, Rounding, Weights};
use crate::ops::nn::convolution::Kind;
use crate::ops::nn::epilogue::Stage;
use crate::ops::nn::int8;
use crate::optimize::chains::{Chain, Head, floats};
use crate::tensor::Tensor;

/// With fewer, encoding a dense layer's input and rescaling its sums take longer than the integers save.
const LEAST_DENSE_DEPTH: usize = 64;
const LEAST_DENSE_COLUMNS: usize = 48;
const LEAST_CHANNELS: usize = 8;
/// Light weights save little time in so short a sum. Such layers are mostly among the first, whose errors pass through
/// all the others, so they keep the bit that light weights cost.
const MOST_DEPTH_OF_FULL_WEIGHTS: usize = 32;
/// Fewer vectors say too little of each channel's range.
const LEAST_VECTORS: usize = 12;

/// A float32 layer with constant weights, which would be faster in int8.
pub struct Candidate {
    pub chain: Chain,
    /// The sizes of a convolution.
    filter: Option<Filter>,
    /// Those that training learned for its input.
    pub learned: Option<Levels>,
}

pub struct Layer {
    pub float: Candidate,
    /// The constants that follow the input: the codes, the scales, the bias and a dense layer's gains.
    pub weights: Vec<Tensor>,
    /// Whether that bias stands for the first stage of the epilogue.
    pub takes_bias: bool,
    /// A dense layer needs none, and then finds them for each row.
    pub input: Option<Levels>,
    /// Those that span a convolution's output.
    pub output: Option<Levels>,
}

/// The levels to which a node of quantization-aware training rounds, if they are those of 8-bit codes.
pub fn learned_levels(graph: &Graph, id: NodeId) -> Option<Levels> {
    let node = &graph[id];
    let number = |input: usize| graph.fact(*node.inputs().get(input)?).small_value()?.item::<f32>().ok();
    let [min, max] = match node.op() {
        "FakeQuantWithMinMaxArgs" => [node.attr("min").ok()?, node.attr("max").ok()?],
        "FakeQuantWithMinMaxVars" => [number(1)?, number(2)?],
        _ => return None,
    };
    let step = (max - min) / 255.0;
    let is_plain =
        node.attr("num_bits") == Ok(8i64) && node.attr("narrow_range") == Ok(false) && node.controls().is_empty();
    (is_plain && !node.is_fed() && step.is_finite() && step >= Levels::LEAST_STEP)
        .then(|| Levels { step, zero: (-min / step).clamp(0.0, 255.0).round() as i32 })
}

/// `nodes` are in the order in which they run.
pub fn find(graph: &Graph, nodes: &[NodeId]) -> Vec<Candidate> {
    let mut candidates: Vec<Candidate> = nodes.iter().filter_map(|&id| Candidate::of(graph, id)).collect();
    // In float32, a depthwise convolution takes its input from cache. Only codes straight from a kernel are faster.
    // Behind a first layer those gain little too, and the errors of both would pass through all other layers.
    let encoding: FxHashSet<NodeId> =
        candidates.iter().filter(|it| it.can_give_codes() && !it.reads_few_channels()).map(Candidate::node).collect();
    let mut wide = FxHashSet::default();
    for depthwise in candidates.iter().filter(|it| it.is_depthwise()) {
        let input = depthwise.chain.inputs[0].node;
        let source = if depthwise.learned.is_some() { graph[input].inputs()[0].node } else { input };
        if !encoding.contains(&source) {
            wide.insert(depthwise.node());
            wide.extend((graph[source].dependent_count() == 1).then_some(source));
        }
    }
    candidates.retain(|it| !wide.contains(&it.node()));
    candidates
}

impl Candidate {
    fn of(graph: &Graph, id: NodeId) -> Option<Self> {
        let chain = Chain::of(graph, id).filter(|_| graph.node_guard(id).is_unconditional())?;
        let (input, weights) = (graph.fact(chain.inputs[0]), graph.fact(chain.inputs[1]));
        let shape = weights.static_shape()?;
        let (filter, depth) = match (&chain.head, &shape[..]) {
            (&Head::Dense([false, transposed]), &[first, second]) => {
                let (depth, columns) = if transposed { (second, first) } else { (first, second) };
                (depth >= LEAST_DENSE_DEPTH && columns >= LEAST_DENSE_COLUMNS).then_some((None, depth))?
            }
            (Head::Conv(convolution), _) if convolution.kind != Kind::Transposed => {
                let filter = convolution.filter(usize::try_from(input.dim(-1).known()?).ok()?, &shape).ok()?;
                (Int8Conv::suits(&filter)
                    && filter.outputs >= LEAST_CHANNELS
                    && (filter.groups == 1 || convolution.kind == Kind::Depthwise))
                    .then(|| (Some(filter), shape.iter().product::<usize>() / filter.outputs))?
            }
            _ => return None,
        };
        let learned = learned_levels(graph, chain.inputs[0].node);
        (depth <= MOST_DEPTH && floats(weights)?.iter().all(|weight| weight.is_finite())).then_some(Self {
            chain,
            filter,
            learned,
        })
    }

    pub fn node(&self) -> NodeId {
        self.chain.node
    }

    fn is_depthwise(&self) -> bool {
        self.filter.is_some_and(|filter| filter.groups > 1)
    }

    /// As a network's first layer does, unless it was trained for int8.
    fn reads_few_channels(&self) -> bool {
        self.learned.is_none() && self.filter.is_some_and(|filter| filter.inputs < LEAST_CHANNELS)
    }

    /// Whether its kernel makes codes as fast as floats.
    pub fn can_give_codes(&self) -> bool {
        let stages = &self.chain.epilogue.0[..];
        let stages = stages.strip_prefix(&[Stage::BiasAdd]).unwrap_or(stages);
        self.filter.is_some() && int8::encodes_in_kernel(stages.strip_prefix(&[Stage::Add]).unwrap_or(stages))
    }

    /// The values of which calibration must know.
    pub fn watched(&self) -> impl Iterator<Item = Port> + use<> {
        std::iter::once(self.chain.inputs[0]).chain(self.can_give_codes().then_some(self.node().port(0)))
    }

    /// The input, if each output sums all of its channels.
    pub fn mixed(&self) -> Option<Port> {
        (!self.is_depthwise()).then(|| self.chain.inputs[0])
    }

    /// There is no layer if a convolution lacks the range of its input.
    pub fn quantized(self, graph: &Graph, seen: &FxHashMap<Port, Seen>) -> Result<Option<Layer>> {
        let spanning = |port: Port| seen.get(&port)?.levels();
        let (inputs, own) = (&self.chain.inputs, seen.get(&self.chain.inputs[0]));
        let input = self.learned.or(spanning(inputs[0]).filter(|_| self.filter.is_some()));
        let Some(weights) = graph.value(inputs[1]) else { return Ok(None) };
        if own.is_some_and(|seen| !seen.is_finite()) || (self.filter.is_some() && input.is_none()) {
            return Ok(None);
        }
        let own = own.filter(|_| self.learned.is_none());
        let (mut values, mut shape) = (weights.tensor()?.values::<f32>()?.to_vec(), weights.shape().to_vec());
        if matches!(self.chain.head, Head::Dense([_, true])) {
            shape.reverse();
            values = (0..values.len()).map(|at| values[at % shape[1] * shape[0] + at / shape[1]]).collect();
        }
        let columns = self.filter.map_or(shape[shape.len() - 1], |filter| filter.outputs);
        let depth = values.len() / columns;
        let gains = match (self.filter, self.learned) {
            (None, None) => balance(&mut values, columns, own),
            _ => vec![1.0; depth],
        };
        let rounding = match (&self.chain.head, &self.filter) {
            _ if self.is_depthwise() || depth <= MOST_DEPTH_OF_FULL_WEIGHTS => Rounding::Full,
            (Head::Conv(convolution), Some(filter)) => Rounding::Light {
                run_len: Int8Conv::run_len(filter, convolution.window.dilations.last().copied().unwrap_or(1)),
            },
            _ => Rounding::Light { run_len: depth },
        };
        let mut rounded = Weights::new(&values, columns, rounding, self.learned.is_some());
        if let Some(seen) = own {
            let channels = self.filter.map_or(depth, |filter| filter.inputs / filter.groups);
            compensate(&mut rounded, &values, rounding, &gains[..channels], seen);
        }
        let Weights { codes, scales } = rounded;

        let given = inputs.get(2).filter(|_| self.chain.epilogue.0[0] == Stage::BiasAdd).map(|&bias| graph.fact(bias));
        let given = given.filter(|bias| bias.rank() == Some(1)).and_then(floats).filter(|bias| bias.len() == columns);
        let mut bias = given.map_or_else(|| vec![0.0; columns], <[f32]>::to_vec);
        // Rounded weights shift each output by their error times the mean input, which the bias can take back.
        // A mean of few vectors is partly chance, so it is drawn toward zero as by one vector more.
        if let Some(seen) = own {
            let means: Vec<f32> = seen.sums.iter().map(|sum| (sum / (seen.vectors + 1) as f64) as f32).collect();
            for (row, (values, codes)) in values.chunks_exact(columns).zip(codes.chunks_exact(columns)).enumerate() {
                for column in 0..columns {
                    let mean = means[if self.is_depthwise() { column } else { row } % means.len()] * gains[row];
                    bias[column] += mean * (values[column] - f32::from(codes[column]) * scales[column]);
                }
            }
        }
        let mut weights = vec![Tensor::new(&shape, &codes)?, Tensor::vector(&scales), Tensor::vector(&bias)];
        weights.extend(self.filter.is_none().then(|| Tensor::vector(&gains)));
        let output = spanning(self.node().port(0)).filter(|_| self.can_give_codes());
        Ok(Some(Layer { takes_bias: given.is_some(), float: self, weights, input, output }))
    }
}

/// Gives each input of a dense layer a gain, and divides its weights by that. An input or a row of weights that is far
/// larger than the others would leave them few codes, so half of its excess moves to the other side.
fn balance(weights: &mut [f32], columns: usize, seen: Option<&Seen>) -> Vec<f32> {
    let excess = |peaks: &[f32]| -> Vec<f32> {
        let mut sorted: Vec<f32> = peaks.iter().copied().filter(|peak| peak.is_normal()).collect();
        sorted.sort_by(f32::total_cmp);
        let median = sorted.get(sorted.len() / 2).copied().unwrap_or(1.0);
        peaks.iter().map(|peak| (peak / median).clamp(1.0, 1e12)).collect()
    };
    let peak = |row: &[f32]| row.iter().fold(0.0, |peak, weight| weight.abs().max(peak));
    let of_weights = excess(&Vec::from_iter(weights.chunks_exact(columns).map(peak)));
    let of_inputs = seen
        .filter(|seen| seen.vectors >= LEAST_VECTORS && seen.peaks.len() == of_weights.len())
        .map(|seen| excess(&seen.peaks));
    let gain = |at: usize| (of_weights[at] / of_inputs.as_ref().map_or(1.0, |inputs| inputs[at])).sqrt();
    let mut gains: Vec<f32> = (0..of_weights.len()).map(gain).collect();
    // Gains of 1 take no time.
    if gains.iter().all(|gain| (0.6..1.6).contains(gain)) {
        gains.fill(1.0);
    }
    weights
        .chunks_exact_mut(columns)
        .zip(&gains)
        .for_each(|(row, gain)| row.iter_mut().for_each(|weight| *weight /= gain));
    gains
}

impl Layer {
    pub fn node(&self) -> NodeId {
        self.float.node()
    }

    pub fn kind(&self) -> &'static str {
        if self.float.filter.is_some() { "convolution" } else { "dense" }
    }

    pub fn bytes(&self) -> [usize; 2] {
        [self.weights[0].len() * size_of::<f32>(), self.weights[0].len() + self.weights[1].bytes().len()]
    }
}

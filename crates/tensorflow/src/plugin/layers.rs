//! Which layers the plugin takes over: the small dense ones beside fused lookups.
//!
//! TensorFlow's threads and ours each spin for a while after their work. A graph that alternates between the two pools
//! therefore has them compete for the cores, which costs a small layer more than its arithmetic does.

use graphfuse::internal::graph::{Graph, Node};

pub const PASSES: [&str; 2] = ["split_stock_fusion", "fuse_chain"];
pub const FUSED_OP: &str = "GraphfuseDense";

const MOST_WEIGHTS: i64 = 1 << 20;
/// What `fuse_chain` puts together again without the help of a rule.
const STAGES: [&str; 7] = ["BiasAdd", "Relu", "Relu6", "LeakyRelu", "Elu", "Sigmoid", "Tanh"];

/// Leaves all other layers to TensorFlow. The graph has been analyzed.
pub fn pin_those_that_stay(graph: &mut Graph) {
    for id in graph.ids() {
        let node = &graph[id];
        let stays = match node.op() {
            "MatMul" | "_FusedMatMul" | "BatchMatMul" | "BatchMatMulV2" => {
                has_weights(graph, node) && !is_small(graph, node)
            }
            op => op.contains("Conv"),
        };
        graph[id].pinned |= stays;
    }
}

fn has_weights(graph: &Graph, node: &Node) -> bool {
    // A product of two stacks of matrices is no layer, but it may be part of an interaction.
    node.inputs().get(1).is_none_or(|&second| graph.fact(second).rank() != Some(3))
}

fn is_small(graph: &Graph, node: &Node) -> bool {
    let weights = node.inputs().get(1).and_then(|&weights| graph.fact(weights).size().known());
    let stages: Vec<&str> = node.attr("fused_ops").unwrap_or_default();
    let is_float = node.attr("T") == Ok(graphfuse::DType::F32);
    is_float && weights.is_some_and(|count| count <= MOST_WEIGHTS) && stages.iter().all(|stage| STAGES.contains(stage))
}

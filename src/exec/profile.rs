//! The time of each op and each node, from traced calls.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{Event, Label};

/// Both lists have the slowest first. A time is the median, over the calls, of all that a node took within one call.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Profile {
    pub ops: Vec<OpTime>,
    pub nodes: Vec<NodeTime>,
}

#[derive(Clone, Debug, Serialize)]
pub struct OpTime {
    pub op: String,
    pub nodes: usize,
    pub time_us: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct NodeTime {
    pub node: String,
    pub op: String,
    /// The nodes of the original model that this one replaces.
    pub stands_for: Vec<String>,
    pub time_us: f64,
}

impl Profile {
    /// From the events of each call.
    pub fn of(calls: &[Vec<Event>]) -> Self {
        let mut samples: FxHashMap<_, (&Label, Vec<Duration>)> = FxHashMap::default();
        for (call, events) in calls.iter().enumerate() {
            for Event { label, duration, .. } in events.iter().filter(|event| !event.is_helping) {
                let first_seen = || (&**label, vec![Duration::ZERO; calls.len()]);
                samples.entry((&label.name, &label.op)).or_insert_with(first_seen).1[call] += *duration;
            }
        }
        let summarize = |(label, mut times): (&Label, Vec<Duration>)| NodeTime {
            node: label.name.to_string(),
            op: label.op.to_string(),
            stands_for: label.origins.iter().map(ToString::to_string).collect(),
            time_us: times.select_nth_unstable(calls.len() / 2).1.as_nanos() as f64 / 1e3,
        };
        let mut nodes: Vec<NodeTime> = samples.into_values().map(summarize).collect();
        nodes.sort_by(|a, b| b.time_us.total_cmp(&a.time_us).then_with(|| a.node.cmp(&b.node)));
        let mut by_op = BTreeMap::new();
        for node in &nodes {
            let op = by_op.entry(&node.op).or_insert_with(|| OpTime { op: node.op.clone(), nodes: 0, time_us: 0.0 });
            op.nodes += 1;
            op.time_us += node.time_us;
        }
        let mut ops: Vec<OpTime> = by_op.into_values().collect();
        ops.sort_by(|a, b| b.time_us.total_cmp(&a.time_us));
        Self { ops, nodes }
    }
}

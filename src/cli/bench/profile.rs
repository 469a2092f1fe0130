//! Turns traced calls into the time of each op and node, or into a Chrome trace.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::timing::{Workload, readable};
use crate::cli::console::{BOLD, DIM};
use crate::error::Result;
use crate::exec::{Event, Profile, RunOptions, Trace};

const SHOWN_NODES: usize = 25;
const TRACED_CALLS: usize = 5;
/// Bounds the memory that a profile's samples take.
const MOST_PROFILED_CALLS: usize = 200;

fn traced_call(workload: &Workload, turn: usize, trace: &Arc<Trace>) -> Result<Vec<Event>> {
    workload.call(turn, &RunOptions { trace: Some(trace.clone()), ..workload.run_options() })?;
    Ok(trace.take())
}

pub fn measure(workload: &Workload, span: Duration) -> Result<Profile> {
    let (trace, start, mut calls) = (Arc::default(), Instant::now(), Vec::new());
    while calls.len() < 3 || (start.elapsed() < span && calls.len() < MOST_PROFILED_CALLS) {
        calls.push(traced_call(workload, calls.len(), &trace)?);
    }
    Ok(Profile::of(&calls))
}

/// The format that `chrome://tracing` and Perfetto open.
pub fn chrome_trace(workload: &Workload) -> Result<Value> {
    let trace = Arc::default();
    let calls = (0..TRACED_CALLS).map(|turn| traced_call(workload, turn, &trace)).collect::<Result<Vec<_>>>()?;
    let lane = |worker: usize| {
        let name = if worker == 0 { "caller".into() } else { format!("worker {worker}") };
        json!({"name": "thread_name", "ph": "M", "pid": 1, "tid": worker, "args": {"name": name}})
    };
    let microseconds = |time: Duration| time.as_nanos() as f64 / 1e3;
    let span = |(call, event): (usize, &Event)| {
        let origins: Vec<&str> = event.label.origins.iter().map(|name| name.as_str()).collect();
        json!({
            "name": event.label.name.as_str(), "cat": event.label.op.as_str(), "ph": "X", "pid": 1, "tid": event.worker,
            "ts": microseconds(event.start), "dur": microseconds(event.duration),
            "args": {"call": call, "op": event.label.op.as_str(), "stands_for": origins},
        })
    };
    let workers: BTreeSet<usize> = calls.iter().flatten().map(|event| event.worker).collect();
    let spans =
        calls.iter().enumerate().flat_map(|(call, events)| events.iter().map(move |event| (call, event))).map(span);
    Ok(json!({"traceEvents": workers.into_iter().map(lane).chain(spans).collect::<Vec<_>>(), "displayTimeUnit": "ns"}))
}

/// Two tables: every op, and the slowest nodes.
pub struct Tables<'a>(pub &'a Profile);

impl fmt::Display for Tables<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Profile { ops, nodes } = self.0;
        let total: f64 = ops.iter().map(|op| op.time_us).sum();
        let time = |time_us: f64| {
            format!("{:>10} {:>5.1}%", readable(time_us), 100.0 * time_us / total.max(f64::MIN_POSITIVE))
        };
        let width = ops.iter().map(|op| op.op.len()).max().unwrap_or(0).max(2);
        writeln!(f, "{BOLD}{:>10} {:>6}  {:width$}  nodes{BOLD:#}", "time", "share", "op")?;
        ops.iter().try_for_each(|op| writeln!(f, "{}  {:width$}  {}", time(op.time_us), op.op, op.nodes))?;
        writeln!(f, "\n{BOLD}{:>10} {:>6}  {:width$}  node{BOLD:#}", "time", "share", "op")?;
        for node in nodes.iter().take(SHOWN_NODES) {
            write!(f, "{}  {:width$}  {}", time(node.time_us), node.op, node.node)?;
            match &node.stands_for[..] {
                [] => writeln!(f)?,
                origins @ ([_] | [_, _]) => writeln!(f, "  {DIM}for {}{DIM:#}", origins.join(", "))?,
                [first, rest @ ..] => writeln!(f, "  {DIM}for {first} and {} more{DIM:#}", rest.len())?,
            }
        }
        if nodes.len() > SHOWN_NODES {
            writeln!(f, "{DIM}{} faster nodes are left out; --json lists all{DIM:#}", nodes.len() - SHOWN_NODES)?;
        }
        Ok(())
    }
}

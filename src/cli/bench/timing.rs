//! Makes calls from one or several threads, and sums up how long they took.

use std::fmt;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::cli::args::EvaluationArgs;
use crate::cli::console::BOLD;
use crate::error::{Error, ErrorKind, Result};
use crate::exec::{RunOptions, Session};
use crate::format::Feed;
use crate::tensor::Tensor;
pub use crate::verify::readable;

const FEWEST_CALLS: usize = 3;
/// Bounds the memory that the samples take.
const MOST_CALLS: usize = 20_000_000;

/// A session, and the requests that calls rotate through.
pub struct Workload<'a> {
    session: &'a Session,
    requests: Vec<Vec<Option<Tensor>>>,
    evaluation: &'a EvaluationArgs,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Timing {
    pub median_us: f64,
    pub p99_us: f64,
    pub min_us: f64,
    pub runs: usize,
    /// Of all clients together.
    pub calls_per_second: f64,
}

impl<'a> Workload<'a> {
    pub fn new(session: &'a Session, requests: &[Feed], evaluation: &'a EvaluationArgs) -> Result<Self> {
        let in_order = |request: &Feed| session.in_order(request.iter().map(|(name, tensor)| (name, tensor)));
        Ok(Self { session, requests: requests.iter().map(in_order).collect::<Result<_>>()?, evaluation })
    }

    pub fn run_options(&self) -> RunOptions {
        self.evaluation.run_options()
    }

    pub fn call(&self, turn: usize, options: &RunOptions) -> Result<()> {
        let feeds = self.requests[turn % self.requests.len()].iter().map(Option::as_ref);
        self.session.call_with(feeds, options).map(drop)
    }

    pub fn time(&self, clients: usize, span: Duration) -> Result<Timing> {
        let client = |index: usize| {
            let (own, first_turn) = (self.with_own_feeds()?, index * self.requests.len() / clients);
            let warm_up = own.repeat(first_turn, span / 5, 1)?.len();
            own.repeat(first_turn + warm_up, span, FEWEST_CALLS)
        };
        let samples = std::thread::scope(|scope| {
            let start = |index| std::thread::Builder::new().spawn_scoped(scope, move || client(index));
            let others = (1..clients).map(start).collect::<std::io::Result<Vec<_>>>();
            let others =
                others.map_err(|error| Error::new(ErrorKind::Limit, error).context("a client cannot start"))?;
            let joined =
                others.into_iter().map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            std::iter::once(client(0)).chain(joined).collect::<Result<Vec<_>>>()
        })?;
        Ok(Timing::of(samples))
    }

    /// The clients of a server do not share their tensors, and so do not contend for the counts of their owners.
    fn with_own_feeds(&self) -> Result<Self> {
        let copy = |tensor: &Tensor| match tensor.byte_strings() {
            Ok(strings) => Tensor::from_strings(tensor.shape(), strings),
            Err(_) => Tensor::copy_from_bytes(tensor.dtype(), tensor.shape(), tensor.bytes()),
        };
        let copy_all =
            |request: &Vec<Option<Tensor>>| request.iter().map(|feed| feed.as_ref().map(copy).transpose()).collect();
        Ok(Self { requests: self.requests.iter().map(copy_all).collect::<Result<_>>()?, ..*self })
    }

    fn repeat(&self, first_turn: usize, span: Duration, fewest: usize) -> Result<Vec<Duration>> {
        let (mut samples, start) = (Vec::new(), Instant::now());
        let mut now = start;
        while samples.len() < fewest || (now - start < span && samples.len() < MOST_CALLS) {
            self.call(first_turn + samples.len(), &self.run_options())?;
            let began = std::mem::replace(&mut now, Instant::now());
            samples.push(now - began);
        }
        Ok(samples)
    }
}

impl Timing {
    /// From each client's calls, which it made back to back.
    fn of(clients: Vec<Vec<Duration>>) -> Self {
        let rate = |calls: &Vec<Duration>| calls.len() as f64 / calls.iter().sum::<Duration>().as_secs_f64();
        let calls_per_second = clients.iter().map(rate).sum();
        let mut samples = clients.concat();
        samples.sort_unstable();
        let percentile =
            |percent: usize| samples[(samples.len() * percent).div_ceil(100).max(1) - 1].as_nanos() as f64 / 1e3;
        Self {
            median_us: percentile(50),
            p99_us: percentile(99),
            min_us: percentile(0),
            runs: samples.len(),
            calls_per_second,
        }
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (median, p99) = (readable(self.median_us), readable(self.p99_us));
        write!(
            f,
            "median {BOLD}{median}{BOLD:#}, p99 {p99}, {:.1} calls/s over {} runs",
            self.calls_per_second, self.runs
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_span_all_clients_and_their_rates_add_up() {
        let client = |times: &[u64]| times.iter().map(|&time| Duration::from_millis(time)).collect();
        let timing = Timing::of(vec![client(&[100, 400]), client(&[200, 50, 250])]);
        let expected = Timing { median_us: 200e3, p99_us: 400e3, min_us: 50e3, runs: 5, calls_per_second: 10.0 };
        assert_eq!(timing, expected);
    }
}

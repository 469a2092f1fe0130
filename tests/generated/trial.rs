//! A generated graph with its requests and the answers that it gives as written, against which other plans are held.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use graphfuse::internal::format::Feed;
use graphfuse::internal::graph::Node;
use graphfuse::internal::verify::{Tolerance, compare};
use graphfuse::{Error, ErrorKind, Model, OptimizeOptions, Outputs, Result, Session, SessionOptions, Target, Tensor};

use crate::compose::Case;
use crate::requests::{nudged, session_options};

pub const TOLERANCE: Tolerance = Tolerance { rtol: 1e-3, atol: Some(1e-3) };

/// What went wrong, for a person to read.
pub type Verdict<T = ()> = Result<T, String>;

/// What the graphs so far have exercised.
#[derive(Default)]
pub struct Reach {
    pub rules: BTreeSet<String>,
    pub kernels: BTreeSet<String>,
    /// How many graphs were tried in each of the ways that only some allow.
    pub ways: BTreeMap<&'static str, u64>,
}

impl Reach {
    pub fn count(&mut self, way: &'static str) {
        *self.ways.entry(way).or_default() += 1;
    }

    pub fn add_kernels(&mut self, session: &Session) {
        let steps = session.describe().steps.into_iter();
        self.kernels.extend(steps.flat_map(|step| step.parts.into_iter().chain([step.op])));
    }
}

pub struct Trial<'a> {
    pub case: &'a Case,
    pub seed: u64,
    pub requests: Vec<Feed>,
    pub expected: Vec<Result<Outputs>>,
    /// Set if a difference was put down to rounding, so that the graph does not count.
    pub is_unsteady: Cell<bool>,
}

impl Trial<'_> {
    pub fn one_thread(&self) -> SessionOptions {
        session_options(&self.case.selection)
    }

    /// With regions in blocks of a size that the seed picks.
    pub fn two_threads(&self) -> SessionOptions {
        let mut options = self.one_thread();
        (options.threads, options.block_rows) = (2, Some([1, 2, 3, 5, 8, 13, 64][self.seed as usize % 7]));
        options
    }

    pub fn rewrites(&self, target: Target) -> OptimizeOptions {
        let (mut rewrites, options) = (OptimizeOptions::default(), self.one_thread());
        (rewrites.target, rewrites.selection, rewrites.limits) = (target, options.selection, options.limits);
        rewrites
    }

    /// Plans `model` as it is, and holds it to the original's results and errors.
    pub fn hold(&self, model: &Model, options: &SessionOptions) -> Verdict<Session> {
        let session = Session::unoptimized(model, options).map_err(failed("planning"))?;
        for (request, expected) in self.requests.iter().zip(&self.expected) {
            let verdict = agree(request, expected, &session.run(request.clone()), model, TOLERANCE);
            self.unless_rounding(request, verdict).map_err(within(format_args!("on {} threads", options.threads)))?;
        }
        Ok(session)
    }

    /// Forgives another value where the original itself moves as far for a feed that is off by a rounding error.
    pub fn unless_rounding(&self, request: &Feed, verdict: Verdict) -> Verdict {
        let answer = |request| Session::unoptimized(&self.case.model, &self.one_thread())?.run(request);
        let moves = |seed| match (answer(request.clone()), answer(nudged(request, seed))) {
            (exact @ Ok(_), near @ Ok(_)) => agree(request, &exact, &near, &self.case.model, TOLERANCE).is_err(),
            _ => false,
        };
        if verdict.as_ref().is_err_and(|failure| failure.contains(" became ")) && (0..8).any(moves) {
            self.is_unsteady.set(true);
            return Ok(());
        }
        verdict
    }
}

pub fn step_by_step(mut options: SessionOptions) -> SessionOptions {
    options.regions = false;
    options
}

pub fn failed(step: &'static str) -> impl Fn(Error) -> String {
    move |error| format!("{step}: {error}")
}

pub fn within(context: impl std::fmt::Display) -> impl Fn(String) -> String {
    move |failure| format!("{context}: {failure}")
}

pub fn skips(request: &Feed) -> bool {
    request.contains(&("skips".into(), Tensor::scalar(true)))
}

/// `found` comes from `optimized`.
pub fn agree(
    request: &Feed,
    expected: &Result<Outputs>,
    found: &Result<Outputs>,
    optimized: &Model,
    tolerance: Tolerance,
) -> Verdict {
    let failure = match (expected, found) {
        (Ok(expected), Ok(found)) => expected.iter().zip(found.iter()).find_map(|((name, expected), (_, found))| {
            compare(expected, found, tolerance).unwrap().mismatch.map(|mismatch| format!("in `{name}`, {mismatch}"))
        }),
        (Ok(_), Err(error)) => Some(format!("a new error: {error}")),
        (Err(error), Ok(_)) if !may_vanish(error, optimized, skips(request)) => {
            Some(format!("an error vanished: {error}"))
        }
        _ => None,
    };
    failure.map_or(Ok(()), |failure| Err(format!("{failure}\n# for {request:?}")))
}

pub fn all_nodes(model: &Model) -> impl Iterator<Item = &Node> {
    let bodies = model.functions.values().map(|function| function.body());
    bodies.chain([&model.graph]).flat_map(|graph| graph.nodes()).map(|(_, node)| node)
}

/// An error may go with a value that nothing needs any more, but not out of a check or a fusion.
///
/// Where a request `skips` a branch, no output needs what is computed for that branch alone.
fn may_vanish(error: &Error, optimized: &Model, skips: bool) -> bool {
    let Some(failed) = error.node() else { return false };
    let is_fused = |node: &Node| node.def().is_some_and(|def| def.expand.is_some());
    let is_in_a_fusion =
        all_nodes(optimized).any(|node| is_fused(node) && node.origins.iter().any(|origin| origin.ends_with(failed)));
    matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Limit)
        || !((is_in_a_fusion && !skips) || failed.contains("assertion"))
}

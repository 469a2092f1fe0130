//! The requests on which a model is calibrated, and on which its error is measured.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::OutputError;
use super::seen::Seen;
use super::tally::Tally;
use crate::error::Result;
use crate::exec::{Profile, RunOptions, Session, SessionOptions, Trace};
use crate::format::{self, Feed};
use crate::graph::Port;
use crate::model::{Endpoint, Interface, Model};
use crate::optimize::OptimizeOptions;
use crate::tensor::{DType, Tensor};

/// From so many rows on, every fourth is kept from calibration, and the error is measured on those.
const LEAST_ROWS_TO_HOLD_OUT: usize = 16;
/// So many values are fetched in one run, since all of them are then in memory together.
const MOST_OBSERVED: usize = 24;
/// About so many of a value's vectors are enough to show how its channels move together.
const RELATED_VECTORS: u64 = 2048;
const TIMED_CALLS: usize = 9;

/// The interface that is measured with its requests, if there are any.
pub fn requests(model: &Model, options: &OptimizeOptions) -> Result<Option<(Interface, Vec<Feed>)>> {
    let mut requests = options.calibration.clone();
    if requests.is_empty() {
        let only = model.signatures.keys().next().filter(|_| model.signatures.len() == 1);
        let key = options.selection.signature.as_ref().or(only).map_or("serving_default", String::as_str);
        requests = format::warm_up_feeds(model, key, &options.limits)?;
    }
    (!requests.is_empty()).then(|| Ok((model.interface(&options.selection)?, requests))).transpose()
}

struct Request {
    feed: Feed,
    /// What the float32 model answers.
    expected: Vec<Tensor>,
    /// Its rows, numbered across all requests.
    rows: std::ops::Range<usize>,
}

pub struct Samples {
    interface: Interface,
    options: SessionOptions,
    requests: Vec<Request>,
    pub holds_out: bool,
}

impl Samples {
    pub fn new(wide: &Model, interface: Interface, feeds: Vec<Feed>, options: &OptimizeOptions) -> Result<Self> {
        let (limits, allowed_folders) = (options.limits.clone(), options.allowed_folders.clone());
        let options = SessionOptions { limits, allowed_folders, ..SessionOptions::default() };
        let session = Session::plan(wide, interface.clone(), &options)?;
        let (mut requests, mut total) = (Vec::new(), 0);
        for (index, feed) in feeds.into_iter().enumerate() {
            let expected = call(&session, &feed, &RunOptions::default())
                .map_err(|error| error.context(format_args!("the calibration request {}", index + 1)))?;
            let mut sizes = expected.iter().map(|output| output.shape().first().copied());
            let batch = sizes.next().flatten().filter(|&batch| sizes.all(|size| size == Some(batch)));
            // An output may have lost its batch of one, so an input must have these rows too.
            let is_fed = |batch: &usize| feed.iter().any(|(_, tensor)| tensor.shape().first() == Some(batch));
            let rows = total..total + batch.filter(is_fed).unwrap_or(1);
            total = rows.end;
            requests.push(Request { feed, expected, rows });
        }
        Ok(Self { interface, options, requests, holds_out: total >= LEAST_ROWS_TO_HOLD_OUT })
    }

    pub fn interface(&self) -> &Interface {
        &self.interface
    }

    fn is_held_out(&self, row: usize) -> bool {
        self.holds_out && row % 4 == 3
    }

    fn is_measured(&self, row: usize) -> bool {
        !self.holds_out || self.is_held_out(row)
    }

    pub fn measured_rows(&self) -> usize {
        self.requests.iter().flat_map(|request| request.rows.clone()).filter(|&row| self.is_measured(row)).count()
    }

    /// Watches float32 values of the model, on the rows that are not held out. Those in `mixed` get their moments too.
    pub fn observe(&self, model: &Model, ports: &[Port], mixed: &FxHashSet<Port>) -> Result<FxHashMap<Port, Seen>> {
        let rows = self.requests.last().map_or(0, |request| request.rows.end);
        // Pixels at a fixed distance might all lie at one edge.
        let mut random = fastrand::Rng::with_seed(0);
        let mut seen: FxHashMap<Port, Seen> = FxHashMap::default();
        for ports in ports.chunks(MOST_OBSERVED) {
            let outputs = ports.iter().map(|&port| Endpoint::named(&model.graph.tensor_name(port))).collect();
            let session = Session::plan(model, Interface { outputs, ..self.interface.clone() }, &self.options)?;
            for request in &self.requests {
                let values = call(&session, &request.feed, &RunOptions::default())?;
                for (&port, value) in ports.iter().zip(&values).filter(|(_, value)| !value.is_empty()) {
                    let channels = value.shape().last().copied().unwrap_or(1);
                    for (_, part) in
                        request.by_row(value.values()?, channels).filter(|(row, _)| !self.is_held_out(*row))
                    {
                        let seen = seen.entry(port).or_default();
                        seen.add(part, channels);
                        if mixed.contains(&port) {
                            let all = (rows * (part.len() / channels)).max(1) as u64;
                            let sample = part.chunks_exact(channels).filter(|_| random.u64(..all) < RELATED_VECTORS);
                            sample.for_each(|vector| seen.moments.add(vector));
                        }
                    }
                }
            }
        }
        Ok(seen)
    }

    /// Each output's error against the float32 model.
    pub fn errors(&self, model: &Model) -> Result<Vec<OutputError>> {
        let session = Session::plan(model, self.interface.clone(), &self.options)?;
        let mut tallies = vec![Tally::default(); self.interface.outputs.len()];
        for request in &self.requests {
            let found = call(&session, &request.feed, &RunOptions::default())?;
            for ((tally, expected), found) in tallies.iter_mut().zip(&request.expected).zip(&found) {
                self.compare(request, expected, found, tally)?;
            }
        }
        Ok(tallies.iter().zip(&self.interface.outputs).map(|(tally, output)| tally.close(&output.key)).collect())
    }

    fn compare(&self, request: &Request, expected: &Tensor, found: &Tensor, tally: &mut Tally) -> Result<()> {
        if expected.shape() != found.shape() {
            let count = expected.len().max(found.len());
            (tally.compared, tally.differing) = (tally.compared + count, tally.differing + count);
            return Ok(());
        }
        let (Some(wanted), Some(got)) = (numbers(expected), numbers(found)) else {
            let same: Vec<bool> = elements(expected)?.zip(elements(found)?).map(|(a, b)| a == b).collect();
            for (_, same) in request.by_row(&same, 1).filter(|(row, _)| self.is_measured(*row)) {
                tally.compared += same.len();
                tally.differing += same.iter().filter(|same| !**same).count();
            }
            return Ok(());
        };
        tally.add_spread(&wanted);
        let pairs: Vec<[f64; 2]> = wanted.into_iter().zip(got).map(Into::into).collect();
        let measured = request.by_row(&pairs, 1).filter(|(row, _)| self.is_measured(*row));
        let pairs: Vec<[f64; 2]> = measured.flat_map(|(_, pairs)| pairs).copied().collect();
        tally.add_differences(&pairs);
        // Either each row scores many items, or the rows are the items.
        match *expected.shape() {
            [_] | [_, 1] => tally.add_ranking(&pairs),
            [_, width] if width > 1 => pairs.chunks_exact(width).for_each(|scores| tally.add_ranking(scores)),
            _ => {}
        }
        Ok(())
    }

    /// The microseconds of each node, by name.
    pub fn times(&self, model: &Model) -> Result<FxHashMap<String, f64>> {
        let Some(request) = self.requests.last() else { return Ok(FxHashMap::default()) };
        let (session, trace) = (Session::plan(model, self.interface.clone(), &self.options)?, Arc::<Trace>::default());
        let traced = RunOptions { trace: Some(trace.clone()), ..RunOptions::default() };
        let calls = (0..TIMED_CALLS).map(|_| call(&session, &request.feed, &traced).map(|_| trace.take()));
        let profile = Profile::of(&calls.collect::<Result<Vec<_>>>()?);
        let mut times = FxHashMap::default();
        for step in profile.nodes {
            // Two layers that run as one share its time.
            let share = step.time_us / step.node.split(" + ").count() as f64;
            times.extend(step.node.split(" + ").map(|name| (name.to_owned(), share)));
        }
        Ok(times)
    }
}

impl Request {
    /// Cuts a value at multiples of `granule` into its rows. One that cannot be cut counts as the first row.
    fn by_row<'a, T>(&self, values: &'a [T], granule: usize) -> impl Iterator<Item = (usize, &'a [T])> {
        let rows = self.rows.len().max(1);
        let len = if values.len().is_multiple_of(rows * granule) { values.len() / rows } else { values.len() };
        (self.rows.start..).zip(values.chunks(len.max(1)))
    }
}

fn call(session: &Session, feed: &Feed, options: &RunOptions) -> Result<Vec<Tensor>> {
    let feeds = session.in_order(feed.iter().map(|(name, tensor)| (name, tensor)))?;
    session.call_with(feeds.iter().map(Option::as_ref), options)
}

/// The elements of a tensor of floats.
fn numbers(tensor: &Tensor) -> Option<Vec<f64>> {
    fn widened<T: crate::tensor::Element + Into<f64>>(tensor: &Tensor) -> Option<Vec<f64>> {
        Some(tensor.values::<T>().ok()?.iter().map(|&value| value.into()).collect())
    }
    match tensor.dtype() {
        DType::F16 => widened::<half::f16>(tensor),
        DType::BF16 => widened::<half::bf16>(tensor),
        DType::F32 => widened::<f32>(tensor),
        _ => widened::<f64>(tensor),
    }
}

fn elements(tensor: &Tensor) -> Result<Box<dyn Iterator<Item = &[u8]> + '_>> {
    Ok(match tensor.dtype().size() {
        Some(size) => Box::new(tensor.bytes().chunks_exact(size)),
        None => Box::new(tensor.byte_strings()?),
    })
}

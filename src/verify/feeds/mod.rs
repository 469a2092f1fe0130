//! Seeded random requests that respect what the graph does with each input.

mod demands;
mod draw;
mod example;

use demands::{Demand, Demands};
use draw::Drawer;
pub use draw::Style;

use crate::error::Result;
use crate::exec::{Session, SessionOptions};
use crate::format::Feed;
use crate::limits::Limits;
use crate::model::Model;
use crate::ops::{Fact, Target};
use crate::optimize::{Catalog, OptimizeOptions, Purpose, optimize};
use crate::rewrite::Phase;

/// Each batch size is tried in these ways, until the model takes one.
const FALLBACKS: [(usize, bool); 4] = [(4, false), (4, true), (1, true), (28, true)];

pub struct Generator {
    inputs: Vec<(String, Fact, Demand)>,
    limits: Limits,
}

impl Generator {
    /// For the required inputs of `session`, which was planned from `model` with `options`.
    pub fn new(model: &Model, session: &Session, options: &SessionOptions) -> Result<Self> {
        // Only stock ops are understood, and only once calls are inlined and tables have their sizes.
        let mut plain =
            OptimizeOptions { target: Target::Tensorflow, ..OptimizeOptions::default() }.for_session(options);
        let normalizing =
            Catalog::load(&plain)?.listings().into_iter().filter(|listing| listing.stage.0 == Phase::Normalize);
        plain.passes = normalizing.map(|listing| listing.name).collect();
        let mut graph = optimize(model.clone(), &plain, Purpose::Run)?.0.graph;
        let order = graph.analyze()?;
        let demands = Demands::of(&graph, &order);
        let mut inputs = Vec::new();
        for input in session.inputs().iter().filter(|input| input.is_required() || is_fed_by_signature(model, input)) {
            let endpoint = input.endpoint();
            let demand = graph.tensor(&endpoint.tensor).map(|port| demands.on(port)).unwrap_or_default();
            inputs.push((endpoint.key.clone(), endpoint.declared.clone(), demand));
        }
        Ok(Self { inputs, limits: options.limits.clone() })
    }

    pub fn draw(&self, seed: u64, style: Style) -> Result<Feed> {
        let mut drawer = Drawer::new(seed, style, &self.limits);
        let draw = |(key, fact, demand): &(String, Fact, Demand)| match drawer.tensor(fact, demand) {
            Ok(tensor) => Ok((key.clone(), tensor)),
            Err(error) => Err(error.context(format_args!("no feed can be made for `{key}`"))),
        };
        self.inputs.iter().map(draw).collect()
    }

    /// Requests of one batch size, up to and with the first that `accepts`.
    pub fn until_accepted(
        &self,
        seed: u64,
        batch: usize,
        mut accepts: impl FnMut(&Feed) -> Result<bool>,
    ) -> Result<Vec<Feed>> {
        let mut tried = Vec::new();
        for (length, is_tame) in FALLBACKS {
            let feed = self.draw(seed, Style { batch, length, is_tame })?;
            let is_accepted = accepts(&feed)?;
            tried.push(feed);
            if is_accepted {
                break;
            }
        }
        Ok(tried)
    }

    /// Whether a request's size follows its batch so steeply that only small batches are worth running.
    pub fn has_large_rows(&self) -> bool {
        let row = |fact: &Fact| {
            fact.dims().unwrap_or_default().iter().filter_map(|dim| dim.known()).fold(1, i64::saturating_mul)
        };
        self.inputs.iter().any(|(_, fact, _)| row(fact) > 20_000)
    }
}

/// A signature's input that the graph could also compute is meant to be fed, unless it has a default.
fn is_fed_by_signature(model: &Model, input: &crate::exec::TensorInfo) -> bool {
    let node = model.graph.tensor(&input.endpoint().tensor).map(|port| &model.graph[port.node]);
    node.is_ok_and(|node| node.effect() != crate::ops::Effect::Input)
}

/// One request that `session` answers, for timing it.
pub fn for_timing(model: &Model, session: &Session, options: &SessionOptions, batch: usize) -> Result<Feed> {
    let answers = |feed: &Feed| Ok(session.run(feed.iter().map(|(name, tensor)| (name, tensor))).is_ok());
    Ok(Generator::new(model, session, options)?.until_accepted(0, batch, answers)?.pop().unwrap_or_default())
}

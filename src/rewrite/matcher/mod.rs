//! Finds where a rule's pattern holds, by backtracking, and applies the rule there.
//!
//! Each step takes what must match after it as a continuation, so an alternative is given up only when everything that
//! follows from it has failed. To explain a miss, the same search runs again and is allowed to overlook one mismatch.

mod build;
mod evaluate;
mod functions;
mod nodes;
mod patterns;
mod search;
mod statements;
mod values;

pub(super) use search::Attempt;
use search::Search;

use super::rules::tree::Val;
use super::{Refusal, Rewriter, Rule};
use crate::error::Error;
use crate::graph::NodeId;

/// A patch may be refused for one reading of a pattern and not for the next, but few patterns have many.
const MOST_MATCHES: usize = 4;

/// Why a value could not be computed.
#[derive(Clone, Debug, PartialEq)]
enum Stop {
    /// It needs a name that is not bound yet.
    Unbound,
    /// It depends on something that is not known before a run.
    Unproved,
    Mistake(String),
}

type Evaluated = Result<Val, Stop>;

impl Stop {
    fn mistake(cause: impl std::fmt::Display) -> Self {
        Self::Mistake(cause.to_string())
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::mistake(error.message())
    }
}

impl From<Stop> for Refusal {
    fn from(stop: Stop) -> Self {
        Self::Unbuildable(match stop {
            Stop::Unbound => "it uses a name that this alternative of the pattern does not bind".into(),
            Stop::Unproved => "it needs a size or a value that is known only at run time".into(),
            Stop::Mistake(cause) => cause,
        })
    }
}

/// A complete match.
struct Found {
    bindings: Vec<Option<Val>>,
    nodes: Vec<NodeId>,
}

/// Applies `rule` at `root`. It gives `None` if the pattern does not hold, and else the patch's verdict.
pub fn apply_rule(rewriter: &mut Rewriter, rule: &Rule, root: NodeId) -> Option<Result<(), Refusal>> {
    let mut verdict = None;
    for skipped in 0..MOST_MATCHES {
        let Some(found) = Search::new(rewriter, rule, rewriter.target).find(root, skipped) else { break };
        match build::build(rewriter, rule, root, found).and_then(super::Patch::commit) {
            Ok(()) => return Some(Ok(())),
            Err(refusal) => verdict = verdict.or(Some(Err(refusal))),
        }
    }
    verdict
}

/// The attempt to match `rule` at `root` that gets furthest.
pub(super) fn best_attempt(rewriter: &Rewriter, rule: &Rule, root: NodeId) -> Option<Attempt> {
    Search::new(rewriter, rule, rewriter.target).explain(root)
}

//! Exact simplifications, which give fusions one form to match instead of many.

mod branches;
mod budget;
mod control;
mod fold;
mod identity;
mod inline;
mod share;

pub use budget::Budget;
pub(super) use share::Duplicates;

use super::{Action, Context, Family, Pass};
use crate::graph::NodeId;
use crate::ops::Target;
use crate::rewrite::{Phase, Rewriter};

const fn pass(
    name: &'static str,
    summary: &'static str,
    ops: &'static [&'static str],
    visit: fn(&mut Rewriter, &mut Context, NodeId),
) -> Pass {
    Pass { name, summary, stage: (Phase::Normalize, 1), targets: Target::ALL, action: Action::Visit(ops, visit) }
}

pub const FAMILY: Family = Family {
    rule_files: &[("normalize.rules", include_str!("../../../passes/normalize.rules"))],
    passes: &[
        pass(
            control::NAME,
            "Drops control edges that order nothing, and the NoOps that only pass them on",
            &[],
            control::visit,
        ),
        pass(identity::NAME, "Removes Identity, IdentityN, StopGradient and Snapshot", identity::OPS, identity::visit),
        pass(
            branches::NAME,
            "Keeps only the taken side of a cond whose predicate is a constant",
            branches::OPS,
            branches::visit,
        ),
        pass(inline::NAME, "Replaces a call, or a BatchFunction, by the function's body", &[], inline::visit),
        pass(fold::NAME, "Computes what follows from constants, weights and known sizes", &[], fold::visit),
        pass(share::NAME, "Computes equal nodes once", &[], share::visit),
    ],
};

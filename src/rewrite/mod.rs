//! Changing a graph safely: the patch, the worklist, the rule language and its matcher. No fusion is known here.

mod anchors;
mod explain;
mod journal;
mod matcher;
mod patch;
mod rewriter;
mod rules;
#[cfg(test)]
mod tests;

pub use explain::{NearMiss, near_misses};
pub use journal::{Drawing, DrawnInput, DrawnNode, Entry, Journal};
pub use matcher::apply_rule;
pub use patch::{Patch, Refusal};
pub use rewriter::Rewriter;
pub use rules::{Phase, Rule, RuleFile, Stage, parse_rules};

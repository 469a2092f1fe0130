//! The rule language: from text to checked rules. `docs/rules.md` describes it.

mod check;
mod expression;
mod items;
mod lexer;
mod source;
pub(super) mod tree;

use std::sync::Arc;

use smol_str::SmolStr;
pub use source::{RuleFile, Span};
use tree::{Expr, Statement};

use crate::error::Result;
use crate::limits::Limits;
use crate::ops::Target;

/// The parts of the pipeline, in order. `passes/README.md` gives each one's job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Normalize,
    User,
    Layout,
    Weights,
    Lookup,
    Kpfused,
    Chains,
    Elementwise,
}

impl Phase {
    pub const ALL: [Self; 8] = [
        Self::Normalize,
        Self::User,
        Self::Layout,
        Self::Weights,
        Self::Lookup,
        Self::Kpfused,
        Self::Chains,
        Self::Elementwise,
    ];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// A phase, and a step within it.
pub type Stage = (Phase, u32);

#[derive(Debug)]
pub struct Rule {
    pub name: SmolStr,
    pub summary: String,
    pub stage: Stage,
    pub targets: Vec<Target>,
    /// The ops at which a match can start.
    pub root_ops: Vec<&'static str>,
    pub file: Arc<RuleFile>,
    pub span: Span,
    pub(super) pattern: Vec<Statement>,
    /// The position in `pattern` of the statement at which a match starts.
    pub(super) root: usize,
    pub(super) result: Vec<(Vec<Expr>, Expr)>,
    pub(super) variables: Vec<tree::Variable>,
    /// The fewest nodes that a match has.
    pub(super) size: usize,
}

/// Parses files that share their `def`s and `op`s, each with those before it.
pub fn parse_rules(files: &[Arc<RuleFile>], limits: &Limits) -> Result<Vec<Rule>> {
    let (mut definitions, mut rules) = (items::Definitions::default(), Vec::new());
    for file in files {
        items::parse_file(file, &mut definitions, &mut rules, limits).map_err(source::Mistake::into_error)?;
    }
    Ok(rules)
}

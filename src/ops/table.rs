//! The op table, which each family of ops adds to.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::{OpDef, Signature};

#[derive(Default)]
pub struct Table(FxHashMap<&'static str, OpDef>);

impl Table {
    /// Adds an op by its [signature](super::signature); the rest of its entry is set on the result.
    pub fn add(&mut self, signature: &'static str) -> &mut OpDef {
        let parsed = Signature::parse(signature).unwrap_or_else(|| panic!("malformed signature: {signature}"));
        debug_assert!(!self.0.contains_key(parsed.name), "{} is in the table twice", parsed.name);
        self.0.entry(parsed.name).or_insert(OpDef::new(parsed))
    }
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table::default();
    super::FAMILIES.iter().for_each(|register| register(&mut table));
    table
});

pub fn find(op: &str) -> Option<&'static OpDef> {
    TABLE.0.get(op)
}

/// Every op, in order of name.
pub fn all() -> Vec<&'static OpDef> {
    let mut ops: Vec<_> = TABLE.0.values().collect();
    ops.sort_by_key(|op| op.name);
    ops
}

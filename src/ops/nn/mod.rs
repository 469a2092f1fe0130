//! The nn ops.

pub fn register(_table: &mut super::Table) {}

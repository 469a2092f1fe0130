//! The parsing ops.

pub fn register(_table: &mut super::Table) {}

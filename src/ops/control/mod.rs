//! The control ops.

pub fn register(_table: &mut super::Table) {}

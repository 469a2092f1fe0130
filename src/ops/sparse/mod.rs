//! The sparse ops.

pub fn register(_table: &mut super::Table) {}

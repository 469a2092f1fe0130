//! The math ops.

pub fn register(_table: &mut super::Table) {}

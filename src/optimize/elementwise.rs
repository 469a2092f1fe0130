//! Runs of elementwise ops.

use super::Family;

pub const FAMILY: Family = Family { rule_files: &[], passes: &[] };

//! Whole embedding lookups.

use super::Family;

pub const FAMILY: Family = Family { rule_files: &[], passes: &[] };

//! The rewrite module.

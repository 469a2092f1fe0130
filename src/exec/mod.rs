//! The exec module.

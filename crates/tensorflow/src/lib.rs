//! graphfuse inside a running TensorFlow: an op library with every fused op, and a Grappler plugin that fuses graphs
//! as they are loaded.
//!
//! Both use only TensorFlow's C API, which they look up in the process, so one binary serves every version.

mod api;
mod library;
pub mod plugin;
mod proto;

pub use library::{fused_ops, register_ops};

//! Switches on the op library and the Grappler plugin, in a process that has imported TensorFlow.

use std::collections::BTreeMap;

use graphfuse_tensorflow::plugin;
use pyo3::prelude::*;

use crate::errors::Outcome;
use crate::options;

/// Returns the names of all the fused ops, whoever registered them.
#[pyfunction]
pub fn register_ops() -> Outcome<Vec<&'static str>> {
    graphfuse_tensorflow::register_ops()?;
    Ok(graphfuse_tensorflow::fused_ops().iter().map(|def| def.name).collect())
}

#[pyfunction]
#[pyo3(signature = (settings))]
pub fn configure_plugin(settings: Option<&Bound<PyAny>>) -> Outcome<()> {
    Ok(plugin::configure(settings.map(options::for_plugin).transpose()?)?)
}

#[pyfunction]
pub fn plugin_rewrites() -> BTreeMap<String, usize> {
    plugin::rewrites()
}

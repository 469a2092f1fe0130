//! A main graph with its functions, signatures and resources.

mod function;
mod interface;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use function::{Function, Library, functions_named_by, reachable_functions};
pub use interface::{Endpoint, Interface, Selection};
use smol_str::SmolStr;

use crate::graph::Graph;
use crate::tensor::Constant;

/// A TensorFlow model in memory. Its weights stay in their files until they are needed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Model {
    #[doc(hidden)]
    pub graph: Graph,
    #[doc(hidden)]
    pub functions: Library,
    #[doc(hidden)]
    pub signatures: BTreeMap<String, Interface>,
    /// What restoring the checkpoint gives each variable, by its resource name.
    #[doc(hidden)]
    pub variables: BTreeMap<SmolStr, Constant>,
    /// The nodes that run once, after restoring and before any call.
    #[doc(hidden)]
    pub initializers: Vec<SmolStr>,
    /// Tensors that are fed a file's path while the initializers run.
    #[doc(hidden)]
    pub assets: Vec<(String, PathBuf)>,
    /// The file or folder that the model was read from.
    #[doc(hidden)]
    pub path: Option<PathBuf>,
}

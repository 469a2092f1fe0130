//! What the caller asks of the optimizer.

use std::path::PathBuf;

use super::precision::{NarrowingStage, Precision};
use crate::exec::SessionOptions;
use crate::limits::Limits;
use crate::model::Selection;
use crate::ops::Target;
use crate::tensor::Tensor;

/// The options of [`Model::optimize`](crate::Model::optimize). Each matches the flag of the same name.
///
/// ```
/// let mut options = graphfuse::OptimizeOptions::default();
/// options.target = graphfuse::Target::Tensorflow;
/// options.set.push(("is_training".into(), graphfuse::Tensor::scalar(false)));
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct OptimizeOptions {
    /// Which runtimes must load the result.
    pub target: Target,
    /// What the result must compute. A SavedModel keeps all its signatures unless one is named.
    pub selection: Selection,
    /// If not empty, only the passes and rules whose whole names match one of these regular expressions run.
    pub passes: Vec<String>,
    /// The passes and rules whose whole names match one of these regular expressions do not run.
    pub disable: Vec<String>,
    /// The nodes whose whole names match one of these regular expressions survive as they are.
    pub keep: Vec<String>,
    /// Files of further rules.
    pub rules: Vec<PathBuf>,
    /// Inputs whose shapes are fixed, by name or signature key. A size of `None` stays as it is.
    pub input_shapes: Vec<(String, Vec<Option<usize>>)>,
    /// Inputs that are pinned to a value. They can still be fed, to no effect.
    pub set: Vec<(String, Tensor)>,
    /// No rewrite depends on a variable's value, so a newer checkpoint drops in.
    pub keep_variables: bool,
    /// Drops the object graph of a TF2 export, and all that only it needs.
    pub serving_only: bool,
    /// Turns one signature of a SavedModel into a single graph, with constants for its variables.
    pub freeze: bool,
    /// The narrowest type that tables, weights and activations may take. Any but float32 changes the answers.
    pub precision: Precision,
    /// The feeds of the calls from which int8 ranges are learned, and on which the error is measured. Without any, the
    /// model's warm-up requests are used.
    pub calibration: Vec<Vec<(String, Tensor)>>,
    /// Keeps tables and layers in float32 until no [output's error](crate::OutputError::error) is above this.
    pub max_error: Option<f64>,
    /// Rules that must fire at least so many times.
    pub require: Vec<(String, usize)>,
    /// Stops rewriting after this many rewrites.
    pub max_rewrites: Option<usize>,
    /// A folder that receives the graph after each phase.
    pub dump: Option<PathBuf>,
    /// Also finds where rules nearly applied, for the report.
    pub explain: bool,
    /// Bounds on what the model may ask for.
    pub limits: Limits,
    /// Files and folders that the model may read besides a SavedModel's own assets.
    pub allowed_folders: Vec<PathBuf>,
    /// Rules of which even a distant miss is reported.
    #[doc(hidden)]
    pub explained_rules: Vec<String>,
    /// Makes only the rewrites that pay inside a running TensorFlow.
    #[doc(hidden)]
    pub inside_tensorflow: bool,
    /// The model's other signatures run on the same variables and tables, so what they write is not known.
    #[doc(hidden)]
    pub shares_state: bool,
    /// Even a vocabulary that is better left in its file becomes one of the model's tables.
    #[doc(hidden)]
    pub reads_every_vocabulary: bool,
    /// Which of the two optimizations of a narrow precision this is.
    #[doc(hidden)]
    pub narrowing: Option<NarrowingStage>,
}

impl OptimizeOptions {
    /// With the selection, the limits and the folders of a session.
    pub(crate) fn for_session(self, session: &SessionOptions) -> Self {
        let SessionOptions { selection, limits, allowed_folders, .. } = session.clone();
        Self { selection, limits, allowed_folders, ..self }
    }
}

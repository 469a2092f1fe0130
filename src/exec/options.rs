//! The options of a session, and those of one run.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use super::Trace;
use crate::error::{Result, ensure};
use crate::limits::Limits;
use crate::model::Selection;

/// How to plan a [`Session`](crate::Session).
///
/// ```
/// let mut options = graphfuse::SessionOptions::default();
/// options.selection.outputs = vec!["scores".into()];
/// options.threads = 1;
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SessionOptions {
    /// What to compute.
    pub selection: Selection,
    /// The most threads that work on one run, the caller's included. The default, 0, is one for each core.
    ///
    /// A run stays on its caller's thread where that measures faster, and when the workers or the cores are busy with
    /// other runs. All sessions of a process that ask for the same number share [one pool](crate::Runtime::shared).
    pub threads: usize,
    /// Bounds on memory and work.
    pub limits: Limits,
    /// Whether convolutions may use Winograd's algorithm, which is faster and rounds differently. The default is yes.
    pub winograd: bool,
    /// Off, each step runs by itself, as the reference for what regions give.
    #[doc(hidden)]
    pub regions: bool,
    /// Cuts regions into blocks of so many rows, and shares any work, so that a small graph runs as a large one does.
    #[doc(hidden)]
    pub block_rows: Option<usize>,
    /// Files and folders that the model may read besides a SavedModel's own assets, such as vocabularies.
    pub allowed_folders: Vec<PathBuf>,
}

impl Default for SessionOptions {
    fn default() -> Self {
        let (selection, limits) = Default::default();
        Self {
            selection,
            threads: 0,
            limits,
            winograd: true,
            regions: true,
            block_rows: None,
            allowed_folders: Vec::new(),
        }
    }
}

impl SessionOptions {
    #[cfg(feature = "cli")]
    pub(crate) fn thread_count(&self) -> usize {
        super::runtime::or_every_core(self.threads)
    }
}

/// Ways to stop one run early, with an error of the kind [`Interrupted`](crate::ErrorKind::Interrupted).
///
/// Both are looked at before each step, so a step that has begun ends first.
///
/// ```
/// use std::time::{Duration, Instant};
///
/// let mut options = graphfuse::RunOptions::default();
/// options.deadline = Some(Instant::now() + Duration::from_millis(50));
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// When to give up.
    pub deadline: Option<Instant>,
    /// A flag that any thread may set to stop the run.
    pub cancel: Option<Arc<AtomicBool>>,
    #[doc(hidden)]
    pub trace: Option<Arc<Trace>>,
    /// Asked before each step, on whichever thread runs it, whether to cancel.
    #[doc(hidden)]
    pub poll: Option<fn() -> bool>,
}

impl RunOptions {
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        ensure!(self.deadline.is_none_or(|at| Instant::now() < at), Interrupted: "the run passed its deadline");
        let is_cancelled =
            self.cancel.as_ref().is_some_and(|flag| flag.load(Relaxed)) || self.poll.is_some_and(|poll| poll());
        ensure!(!is_cancelled, Interrupted: "the run was cancelled");
        Ok(())
    }
}

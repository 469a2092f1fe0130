//! What all the kernels of one loaded model share.

use super::{Files, Forms, Resources};
use crate::kernels::threads::Threads;
use crate::limits::Limits;

#[derive(Debug)]
pub struct Environment {
    pub threads: Threads,
    pub limits: Limits,
    pub resources: Resources,
    pub forms: Forms,
    /// Whether a convolution may use Winograd's algorithm.
    pub winograd: bool,
    /// Whether steps that work row by row may be run together, a block of rows at a time.
    pub regions: bool,
    /// The rows in a block of a region, in place of what suits the cache.
    pub block_rows: Option<usize>,
    pub files: Files,
}

/// One thread, the default limits, and no files.
impl Default for Environment {
    fn default() -> Self {
        Self {
            threads: Threads::single(),
            limits: Limits::default(),
            resources: Resources::default(),
            forms: Forms::default(),
            winograd: true,
            regions: true,
            block_rows: None,
            files: Files::default(),
        }
    }
}

//! What the fuzz targets share.

use std::time::{Duration, Instant};

use graphfuse::internal::format::{from_bytes, to_bytes};
use graphfuse::{Limits, Model, Result, RunOptions, Session, SessionOptions, Tensor};

/// Small, so that a refusal is quick and running out of memory is a finding.
pub fn limits() -> Limits {
    let mut limits = Limits::default();
    (limits.max_tensor_bytes, limits.max_run_bytes, limits.max_loop_iterations) = (1 << 20, 16 << 20, 1000);
    limits
}

pub fn session_options() -> SessionOptions {
    let mut options = SessionOptions::default();
    (options.limits, options.threads) = (limits(), 1);
    options
}

pub fn load(bytes: &[u8]) -> Result<Model> {
    let mut options = graphfuse::LoadOptions::default();
    options.limits = limits();
    graphfuse::internal::format::from_memory(bytes.to_vec().into(), &options)
}

/// Whatever loads and saves must load again.
pub fn round_trip(model: &Model) {
    if let Some(bytes) = to_bytes(model).ok().filter(|_| !model.graph.is_empty()) {
        from_bytes(bytes).expect("what was written loads");
    }
}

/// A run may fail, but not because a kernel panicked. The fuzzer sees that panic even though the executor catches it.
pub fn run(session: &Session, request: Vec<(String, Tensor)>) {
    let mut options = RunOptions::default();
    options.deadline = Some(Instant::now() + Duration::from_secs(1));
    session.run_with(request, &options).ok();
}

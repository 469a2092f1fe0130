//! An offline optimizer and CPU evaluator for TensorFlow graphs.

mod cli;
mod error;
mod exec;
mod format;
mod graph;
#[allow(unsafe_code)]
mod kernels;
mod limits;
mod model;
mod ops;
mod optimize;
mod report;
mod rewrite;
mod tensor;
mod verify;
mod wire;

pub use error::{Error, ErrorKind, Result};
pub use exec::{Outputs, PredictRequest, RunOptions, Session, SessionOptions, TensorInfo};
pub use format::LoadOptions;
pub use limits::Limits;
pub use model::{Model, Selection};
pub use ops::Target;
pub use optimize::{Miss, OptimizeOptions, Report};
pub use tensor::{DType, Element, Tensor};
pub use verify::{DiffOptions, OutputDifference, Verification, VerifyOptions, assert_same_graph};

/// For this project's own binary, sister crates, benchmarks and fuzzers. Anything here may change in any release.
#[doc(hidden)]
pub mod internal {
    macro_rules! expose {
        ($($module:ident)*) => {$(
            #[allow(unused_imports)]
            pub mod $module {
                pub use crate::$module::*;
            }
        )*};
    }

    expose!(error tensor kernels ops graph model format exec rewrite optimize verify report cli);
}

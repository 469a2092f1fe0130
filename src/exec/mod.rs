//! Plans a graph into a flat sequence of steps, and runs it.
//!
//! [`order`] chooses and sorts the nodes, [`lower`] turns them into the steps of a [`plan`], [`liveness`] finds each
//! value's last reader, and [`planner`] does that for every function and prepares the kernels. [`machine`] runs the
//! result, and [`Session`] is what callers see.

mod inputs;
mod liveness;
mod lower;
mod machine;
mod options;
mod order;
mod plan;
mod planner;
mod prepare;
mod session;
mod trace;
mod workspace;

pub use inputs::{Outputs, TensorInfo};
pub use lower::can_run;
pub use options::{RunOptions, SessionOptions};
pub use plan::Label;
pub use session::{Session, example_session};
pub use trace::{Event, Trace};

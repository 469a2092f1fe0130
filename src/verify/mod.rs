//! Evidence that two models agree: generated feeds, comparison of results and of graphs, and bisection.

mod bisect;
mod compare;
mod diff;
pub mod feeds;
mod runs;
#[cfg(test)]
mod tests;

pub use bisect::optimize_verified;
pub use compare::{OutputDifference, Tolerance, compare};
pub use diff::{DiffOptions, assert_same_graph};
pub use runs::{FeedSource, Speed, Verification, VerifyOptions, against_recording, readable};

//! An offline optimizer and CPU evaluator for TensorFlow graphs.

#[allow(unsafe_code)]
pub mod kernels;

//! Arithmetic on slices. Nothing here knows of graphs or tensors.

pub mod denormals;
pub mod hash;
pub mod lookup;
pub mod memory;
pub mod simd;
pub mod threads;

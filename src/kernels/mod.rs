//! Arithmetic on slices. Nothing here knows of graphs or tensors.

pub mod activation;
pub mod denormals;
pub mod hash;
pub mod lookup;
pub mod math;
pub mod memory;
pub mod simd;
#[cfg(test)]
mod testing;
pub mod threads;

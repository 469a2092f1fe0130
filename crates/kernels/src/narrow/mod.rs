//! Dense layers and convolutions on 8-bit codes, summed in 32 bits.
//!
//! Activations are unsigned codes, and weights are signed ones with a scale for each output channel. The sums are exact,
//! and no float step is a fused multiply-add, so every instruction set gives the same bits up to the activation function.
//! Sizes that do not fit together are a fault of the caller, and panic. Outputs are overwritten.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod conv;
mod dense;
mod finish;
mod levels;
#[cfg(target_arch = "aarch64")]
mod neon;
mod packed;
mod pool;
mod portable;
#[cfg(test)]
mod tests;
mod tile;
mod unit;
#[cfg(target_arch = "x86_64")]
mod vnni;
mod weights;
#[cfg(target_arch = "x86_64")]
mod winograd;

pub use conv::Int8Conv;
pub use dense::Int8Dense;
pub use levels::Levels;
pub use packed::MOST_DEPTH;
pub use pool::max_pool;
pub use unit::MOST_LOAD;
pub use weights::{Rounding, Weights};

/// An operand, in floats or in codes.
#[derive(Clone, Copy, Debug)]
pub enum Values<'a> {
    Floats(&'a [f32]),
    Codes(&'a [u8], Levels),
}

/// A result, in floats or in codes.
#[derive(Debug)]
pub enum ValuesMut<'a> {
    Floats(&'a mut [f32]),
    Codes(&'a mut [u8], Levels),
}

impl Values<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Floats(values) => values.len(),
            Self::Codes(codes, _) => codes.len(),
        }
    }
}

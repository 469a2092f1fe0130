//! Ops on byte strings.

mod format;
mod hashing;
mod numbers;
mod printf;

pub use numbers::{Parse, parse_numbers};

use super::{Call, Table};
use crate::error::Result;
use crate::tensor::{Element, Tensor};

pub fn register(table: &mut Table) {
    format::register(table);
    hashing::register(table);
    numbers::register(table);
}

/// The only string of a tensor of rank 0; `what` names it in the error.
pub fn scalar<'a>(tensor: &'a Tensor, what: &str) -> Result<&'a [u8]> {
    tensor.dims::<0>(what)?;
    Ok(tensor.strings()?.get(0))
}

/// Gives one number or boolean for each string of the first input.
#[inline]
fn measure<T: Element>(call: &mut Call, each: impl Fn(&[u8]) -> T) -> Result<()> {
    let input = call.input(0)?;
    let mut output = call.pool.alloc(T::DTYPE, input.shape())?;
    output.values_mut()?.iter_mut().zip(input.strings()?.iter()).for_each(|(place, string)| *place = each(string));
    call.output(output)
}

/// C's `isspace`, which unlike Rust's counts the vertical tab.
fn is_space(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || *byte == 0x0b
}

fn trim_start(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| is_space(byte)).count()..]
}

fn trim(text: &[u8]) -> &[u8] {
    let text = trim_start(text);
    &text[..text.len() - text.iter().rev().take_while(|byte| is_space(byte)).count()]
}

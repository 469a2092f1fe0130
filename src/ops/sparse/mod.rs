//! Ops on sparse and ragged tensors.

mod cross;
mod dense;
mod fill;
pub mod picking;
pub mod reshape;
pub mod segments;
mod view;

pub use view::{RowSplits, Sparse};

pub fn register(table: &mut super::Table) {
    cross::register(table);
    dense::register(table);
    fill::register(table);
    reshape::register(table);
    segments::register(table);
}

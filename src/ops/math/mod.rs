//! Arithmetic: elementwise ops, casts, reductions, scans and segments.

mod binary;
mod broadcast;
mod cast;
mod check;
mod elementwise;
mod fold;
mod loops;
mod number;
mod random;
mod reduce;
mod segment;
mod select;
mod special;
mod unary;

pub use broadcast::broadcast_shapes;
pub use cast::{cast, cast_owned};
pub use elementwise::compute;
pub use fold::{Fold, Folder};
pub use number::Number;

pub fn register(table: &mut super::Table) {
    binary::register(table);
    cast::register(table);
    check::register(table);
    elementwise::register(table);
    random::register(table);
    reduce::register(table);
    segment::register(table);
    select::register(table);
}

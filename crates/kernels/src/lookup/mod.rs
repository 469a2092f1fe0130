//! Embedding lookups: from raw values to ids, from ids to rows, and the interactions between rows.

pub mod block;
pub mod combine;
pub mod element;
pub mod ends;
pub mod ids;
pub mod interaction;
mod plain;
pub mod rows;
pub mod table;

//! Everything that goes in and out of files: GraphDefs, MetaGraphDefs, SavedModels, checkpoints, feeds and results.
//!
//! Whatever no rewrite touches keeps its bytes, the same model always gives the same bytes, and output appears whole
//! or not at all.

mod attr;
pub mod checkpoint;
mod checksum;
mod convert;
mod encoding;
mod feed;
mod files;
mod frozen_signature;
mod function;
mod graph_def;
mod load;
pub mod meta_graph;
mod node;
mod output;
mod proto;
pub mod record;
pub mod restore;
mod save;
mod saved_model;
mod sniff;
mod tensor;
#[cfg(test)]
mod tests;
mod text;

pub use convert::{Form, convert, dump_without_weights};
pub use encoding::read_text;
pub use feed::{
    Feed, JsonRequest, convert_to, read_arrays, read_feeds, retain_warm_up_requests, warm_up_feeds, write_results,
};
pub use graph_def::{Style, from_bytes, to_bytes, to_text};
pub use load::{INIT_ALL_TABLES, LoadOptions, from_memory, load};
pub use output::write_file;
pub use save::{is_graph_def_path, save};
pub use tensor::is_weight;

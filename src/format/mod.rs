//! Everything that goes in and out of files: GraphDefs, MetaGraphDefs, SavedModels, checkpoints, feeds and results.
//!
//! Whatever no rewrite touches keeps its bytes, the same model always gives the same bytes, and output appears whole
//! or not at all.

mod access;
mod assets;
mod attr;
pub mod checkpoint;
mod checksum;
mod convert;
mod encoding;
mod feed;
mod files;
mod folder;
mod frozen_signature;
mod function;
mod graph_def;
mod identity;
mod load;
mod memory;
pub mod meta_graph;
mod node;
pub mod objects;
mod options;
mod output;
pub(crate) mod proto;
pub mod record;
mod replace;
pub mod restore;
mod save;
mod saved_model;
pub mod seal;
#[cfg(feature = "serve")]
pub(crate) mod serving;
mod sniff;
#[cfg(test)]
mod tests;
mod text;

pub use convert::{convert, dump_without_weights};
pub use encoding::read_text;
pub use feed::{
    Feed, FeedFile, JsonRequest, convert_to, read_arrays, read_feeds, read_json_results, retain_warm_up_requests,
    split_feed_argument, tfrecord, warm_up_feeds, write_results,
};
pub use graph_def::{to_bytes, to_text};
pub use identity::identity;
pub use load::{INIT_ALL_TABLES, from_bytes, from_memory, load};
pub use options::{Form, LoadOptions, SaveOptions, Style, is_graph_def_path};
#[cfg(all(feature = "cli", unix))]
pub use output::abandon_drafts;
pub use output::{spare_inputs, write_file, write_file_with};

pub use crate::tensor::proto::is_weight;

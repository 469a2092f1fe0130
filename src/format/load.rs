//! From a path to a [`Model`], whatever kind of model lies there.

use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::files::{self, Folder};
use super::sniff::{Container, sniff};
use super::{checkpoint, graph_def, meta_graph, restore, saved_model};
use crate::error::Result;
use crate::limits::Limits;
use crate::model::Model;

/// The node that fills the hash tables of a frozen graph.
pub const INIT_ALL_TABLES: &str = "init_all_tables";

/// How to read a model.
///
/// ```
/// let mut options = graphfuse::LoadOptions::default();
/// options.copy_weights = true;
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadOptions {
    /// The tags of the meta graph to take from a SavedModel. Without any, it is `serve`, or else the only one.
    pub tags: Vec<String>,
    /// Reads the files into memory instead of mapping them. Set this if another program may overwrite them in place
    /// while the model is in use. Deleting or renaming them is safe either way.
    pub copy_weights: bool,
    /// Folders outside the model's own to which its links may lead.
    pub allowed_folders: Vec<PathBuf>,
    /// Bounds on the tensors in the model.
    pub limits: Limits,
}

/// Reads a GraphDef, a MetaGraphDef, a SavedModel, or the highest version in a folder of SavedModels.
pub fn load(path: &Path, options: &LoadOptions) -> Result<Model> {
    let model = match saved_model::locate(path)? {
        Some(location) => saved_model::load(location, options),
        None => load_file(path, options),
    };
    model.map_err(|error| error.in_file(path))
}

fn load_file(path: &Path, options: &LoadOptions) -> Result<Model> {
    let mut model = from_memory(files::read(path, options.copy_weights)?, options)?;
    model.path = Some(path.to_owned());
    // A training run leaves `model.ckpt-7.meta` beside `model.ckpt-7.index`.
    if let (Some(folder), true) = (model.folder(), model.envelope.meta.is_some())
        && let Some(checkpoint) = checkpoint::open(&path.with_extension(""), &Folder::new(folder, options))?
    {
        restore::attach(&mut model, checkpoint, &options.limits)?;
    }
    Ok(model)
}

pub(super) fn from_memory(file: Bytes, options: &LoadOptions) -> Result<Model> {
    let sniffed = sniff(file.clone())?;
    let mut model = match sniffed.container {
        Container::GraphDef => graph_def::decode(&sniffed.bytes, Default::default(), &options.limits)?,
        Container::MetaGraphDef => meta_graph::decode(&sniffed.bytes, &options.limits)?,
        Container::SavedModel => saved_model::decode(&sniffed.bytes, options)?.0,
    };
    if model.initializers.is_empty() && model.graph.find(INIT_ALL_TABLES).is_some() {
        model.initializers.push(INIT_ALL_TABLES.into());
    }
    model.envelope.sources.push(file);
    Ok(model)
}

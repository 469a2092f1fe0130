//! From a [`Model`] to a path.

use std::path::Path;

use super::{Style, graph_def, saved_model, to_text, write_file};
use crate::error::{Result, ensure};
use crate::model::Model;
use crate::wire::{MAX_MESSAGE_BYTES, Writer};

/// Whether output to `path` is a GraphDef, whatever the model was read from.
pub fn is_graph_def_path(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "pb") || is_text_path(path)
}

pub(super) fn is_text_path(path: &Path) -> bool {
    path.extension().is_some_and(|extension| ["pbtxt", "txtpb", "textproto"].iter().any(|text| extension == *text))
}

impl Model {
    /// Writes a SavedModel as a folder, and anything else as a GraphDef. The output appears whole or not at all.
    ///
    /// A path that ends in `.pb` or `.pbtxt` always gets a GraphDef, in binary or text. A model with variables must
    /// have been optimized with `freeze` for that.
    ///
    /// ```
    /// # let folder = tempfile::tempdir().unwrap();
    /// let model = graphfuse::Model::load("testdata/saved_models/ranker_v2")?;
    /// model.save(folder.path().join("copy"))?;
    /// # Ok::<(), graphfuse::Error>(())
    /// ```
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        save(self, path.as_ref())
    }
}

pub fn save(model: &Model, path: &Path) -> Result<()> {
    let saved = match &model.envelope.export {
        Some(export) if !is_graph_def_path(path) => saved_model::save(model, export, path),
        _ => save_graph_def(model, path),
    };
    saved.map_err(|error| error.in_file(path))
}

fn save_graph_def(model: &Model, path: &Path) -> Result<()> {
    ensure!(
        model.variables.is_empty() && model.tables.is_empty(),
        Usage: "a GraphDef cannot hold the values of variables; `optimize` freezes them into one"
    );
    ensure!(
        !(saved_model::is_model_file(path) && path.exists()),
        Usage: "this is the file of a SavedModel, which a GraphDef would break; name the folder, or another file"
    );
    if is_text_path(path) {
        let text = to_text(model, Style::Exact)?;
        return write_file(path, |file| file.write_all(text.as_bytes()));
    }
    let encoded = graph_def::encoded(model, Style::Exact)?;
    check_size(&encoded, "write a SavedModel folder instead, in which large tables stay variables")?;
    write_file(path, |file| encoded.write_to(file))
}

pub(super) fn check_size(message: &Writer, way_out: &str) -> Result<()> {
    let bytes = message.len();
    ensure!(bytes <= MAX_MESSAGE_BYTES, Limit: "the graph takes {bytes} bytes, past protobuf's limit of 2 GB; {way_out}");
    Ok(())
}

//! Binary to text and back. The message is respelled without passing through the IR, so nothing in it changes.

use std::path::Path;

use super::save::is_text_path;
use super::sniff::sniff;
use super::text::{self, Layout};
use super::wire::Writer;
use super::{LoadOptions, files, graph_def, is_graph_def_path, load, saved_model, write_file};
use crate::error::{Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Binary,
    Text,
}

/// Writes the model at `input` in the form that `output`'s extension or `form` asks for, or else in the other one.
///
/// A file gives a file with the same kind of message, and a SavedModel's folder gives a folder.
pub fn convert(input: &Path, output: &Path, form: Option<Form>, options: &LoadOptions) -> Result<Form> {
    let model = load(input, options)?;
    let export = model.envelope.export.as_ref();
    let file = match export {
        Some(export) => export.file.1.clone(),
        None => files::read(model.path.as_deref().unwrap_or(input), false)?,
    };
    let mut sniffed = sniff(file, &options.limits)?;
    let by_name = is_graph_def_path(output).then(|| if is_text_path(output) { Form::Text } else { Form::Binary });
    let form = form.or(by_name).unwrap_or(if sniffed.was_text { Form::Binary } else { Form::Text });
    if input.is_dir() && by_name.is_some() {
        ensure!(
            model.variables.is_empty() && model.tables.is_empty() && model.assets.is_empty(),
            "a GraphDef would lose this model's variables or assets; convert it to a folder, dump its graph with \
             --no-weights, or freeze it with `optimize`"
        );
        sniffed.container = super::sniff::Container::GraphDef;
        sniffed.bytes = graph_def::to_bytes(&model)?.into();
    }
    let mut message = Writer::default();
    match form {
        Form::Binary => message.raw_shared(&sniffed.bytes),
        Form::Text => {
            let text = text::print(sniffed.container.message(), &sniffed.bytes, Layout::Usual);
            message.raw_shared(&text.map_err(|error| error.in_file(input))?.into());
        }
    }
    let written = match export.filter(|_| by_name.is_none()) {
        Some(export) => saved_model::write(&model, export, output, (saved_model::file_name(form), &message)),
        None => write_file(output, |file| message.write_to(file)),
    };
    written.map(|()| form).map_err(|error| error.in_file(output))
}

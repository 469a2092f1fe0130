//! Reads a SavedModel's folder, and TensorFlow Serving's folder of numbered versions.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::files::{Opener, names_in};
use super::folder::{CHECKPOINT_PREFIX, META_GRAPH, Role, asset_path, is_model_file, model_file};
use super::options::LoadOptions;
use super::sniff::{Container, checkpoint_alone, keras_refusal, refuse_lfs_pointer, sniff};
use super::{checkpoint, meta_graph, restore};
use crate::error::{Error, Result, bail, ensure};
use crate::model::{Export, Model};
use crate::wire;

pub(super) struct Location {
    folder: PathBuf,
    pub file: PathBuf,
    version: Option<String>,
}

/// Finds the SavedModel that `path` means, if it means one.
pub(super) fn locate(path: &Path) -> Result<Option<Location>> {
    if !path.is_dir() {
        let folder = path.parent().filter(|_| is_model_file(path));
        let folder = folder.map(|folder| if folder.as_os_str().is_empty() { Path::new(".") } else { folder });
        return Ok(folder.map(|folder| Location { folder: folder.to_owned(), file: path.to_owned(), version: None }));
    }
    if let Some(file) = model_file(path) {
        return Ok(Some(Location { folder: path.to_owned(), file, version: None }));
    }
    let names = names_in(path)?;
    let names = || names.iter().filter_map(|name| name.to_str());
    let versions =
        names().filter(|name| path.join(name).is_dir()).filter_map(|name| Some((name.parse::<u64>().ok()?, name)));
    let refusal = match versions.max() {
        Some((_, version)) => {
            let folder = path.join(version);
            match model_file(&folder) {
                Some(file) => return Ok(Some(Location { folder, file, version: Some(version.to_owned()) })),
                None => format!("its highest version, {version}, holds no saved_model.pb"),
            }
        }
        None if names().any(|name| name == "saved_model.cpb") => {
            "this SavedModel is split into chunks (saved_model.cpb); export it without `experimental_image_format`"
                .into()
        }
        None if names().any(|name| name == "model.weights.h5") => keras_refusal("model as a folder", Some(path)),
        None => match names().find(|name| name.ends_with(".meta") || model_file(&path.join(name)).is_some()) {
            Some(name) => format!("this folder is no SavedModel; did you mean {}?", path.join(name).display()),
            None if names().any(|name| name.ends_with(".index")) => checkpoint_alone().into(),
            None => "this folder holds no saved_model.pb, and no numbered versions".into(),
        },
    };
    Err(Error::invalid(refusal).in_file(path))
}

/// Gives nothing if the file only has the name of a SavedModel's.
pub(super) fn load(location: Location, opener: &mut Opener, options: &LoadOptions) -> Result<Option<Model>> {
    let Location { folder, file, version } = location;
    let resolved_folder = opener.permit(&folder)?;
    let content = opener.read(&file)?;
    let sniffed = sniff(content.clone(), Some(&file), &options.limits).map_err(|error| error.in_file(&file))?;
    if sniffed.container != Container::SavedModel {
        return Ok(None);
    }
    let (mut model, mut export) = decode(&sniffed.bytes, options).map_err(|error| error.in_file(&file))?;

    // The folder may be one's home, so a link must not lead to just any file in it. A mounted volume links each part to
    // its like in a hidden folder.
    let behind_links = opener.resolve(&file)?;
    let homes = [&*resolved_folder, behind_links.parent().unwrap_or(&resolved_folder)];
    opener.narrow(homes.into_iter().flat_map(|home| Role::top_names().map(|name| home.join(name))));
    folder.ancestors().take(1 + usize::from(version.is_some())).for_each(|folder| opener.pass_through(folder));

    export.folder = std::path::absolute(&folder).map_err(|error| Error::io(&folder, &error))?;
    export.file = (file, content);
    export.version = version;
    for (tensor, name) in model.envelope.meta.as_ref().map_or(Ok(Vec::new()), |meta| meta.assets())? {
        model.assets.push((tensor, export.folder.join(asset_path(&name))));
    }
    if let Some(checkpoint) = checkpoint::open(&folder.join(CHECKPOINT_PREFIX), opener)? {
        restore::attach(&mut model, checkpoint, options)?;
    }
    read_other_files(&folder, &model.assets, opener, &mut export)?;
    model.envelope.export = Some(export);
    model.path = Some(folder);
    super::record::restore_origins(&mut model);
    Ok(Some(model))
}

/// Reads the meta graph that the options' tags choose.
pub(super) fn decode(message: &Bytes, options: &LoadOptions) -> Result<(Model, Export)> {
    let (mut graphs, mut end) = (Vec::new(), 0);
    for field in wire::fields(message) {
        let field = field?;
        end += field.raw.len();
        if field.number == META_GRAPH {
            graphs.push((meta_graph::tags(field.bytes()?), field.bytes()?, end - field.raw.len()..end));
        }
    }
    ensure!(!graphs.is_empty(), "the SavedModel holds no graph, so the file is cut short or damaged");
    let wanted = if options.tags.is_empty() {
        BTreeSet::from(["serve"])
    } else {
        options.tags.iter().map(String::as_str).collect()
    };
    let found = graphs.iter().position(|(tags, ..)| wanted == tags.iter().map(String::as_str).collect());
    let Some(chosen) = found.or((options.tags.is_empty() && graphs.len() == 1).then_some(0)) else {
        let offered: Vec<_> = graphs.iter().map(|(tags, ..)| format!("`{}`", tags.join(","))).collect();
        bail!(
            Invalid, ChooseTags: "no graph has the tags `{}`, only {}",
            Vec::from_iter(wanted).join(","),
            offered.join(" or ")
        )
    };
    let (_, meta, place) = graphs.remove(chosen);
    let export = Export {
        fields_around: [message.slice(..place.start), message.slice(place.end..)],
        other_tags: graphs.into_iter().map(|(tags, ..)| tags).collect(),
        ..Export::default()
    };
    Ok((meta_graph::decode(&message.slice_ref(meta), &options.limits)?, export))
}

/// Reads the files that are passed on as they are, and lists those that are not.
fn read_other_files(root: &Path, assets: &[(String, PathBuf)], opener: &mut Opener, export: &mut Export) -> Result<()> {
    let is_hidden = |name: &Path| name.file_name().is_some_and(|last| last.as_encoded_bytes().starts_with(b"."));
    let is_asset = |name: &Path| assets.iter().any(|(_, asset)| asset.starts_with(export.folder.join(name)));
    let (mut pending, mut visited) = (names_in(root)?, BTreeSet::new());
    while let Some(name) = pending.pop() {
        let path = root.join(&name);
        match Role::of(&name) {
            _ if is_hidden(&name) && !is_asset(&name) => {}
            Role::Foreign => export.left_out.push(name),
            _ if path.is_dir() => {
                if !visited.insert(opener.resolve(&path)?) {
                    return Err(Error::invalid("links lead to this folder twice").in_file(&path));
                }
                opener.pass_through(&path);
                pending.extend(names_in(&path)?.iter().map(|inner| name.join(inner)));
            }
            Role::Written => {}
            Role::Companion | Role::Asset => {
                let mut content = opener.read(&path)?;
                if is_asset(&name) {
                    refuse_lfs_pointer(&content).map_err(|error| error.in_file(&path))?;
                    // A mapped file may change, which must not reach a model that owns its assets.
                    content = if opener.maps { content } else { super::assets::shared(content) };
                }
                export.files.insert(name, content);
            }
        }
    }
    export.left_out.sort();
    Ok(())
}

//! Any bytes as the index of the sample recommender's checkpoint.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use graphfuse::{LoadOptions, Model};

static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| {
    let (folder, source) =
        (tempfile::tempdir().unwrap(), concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/ranker/versions/1"));
    std::fs::create_dir(folder.path().join("variables")).unwrap();
    for file in ["saved_model.pb", "variables/variables.data-00000-of-00001"] {
        std::fs::copy(Path::new(source).join(file), folder.path().join(file)).unwrap();
    }
    folder
});

libfuzzer_sys::fuzz_target!(|index: &[u8]| {
    std::fs::write(FOLDER.path().join("variables/variables.index"), index).unwrap();
    let mut options = LoadOptions::default();
    options.limits = graphfuse_fuzz::limits();
    if let Ok(model) = Model::load_with(FOLDER.path(), &options) {
        model.variables.values().for_each(|variable| _ = variable.tensor());
    }
});

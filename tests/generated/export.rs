//! Writes a graph with its feeds and results where `EXPORT` says, for TensorFlow to judge.

use std::fs;
use std::path::Path;

use graphfuse::internal::format::{Feed, to_bytes, write_results};
use graphfuse::{ErrorKind, Result};

use crate::trial::Trial;

/// A request that fails has no results file.
pub fn write(trial: &Trial, optimized: &[u8]) -> Result<()> {
    let Some(root) = std::env::var_os("EXPORT") else { return Ok(()) };
    let (folder, case) = (Path::new(&root).join(trial.seed.to_string()), trial.case);
    // Shrinking exports the same seed again, perhaps with fewer files.
    fs::remove_dir_all(&folder).ok();
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("original.pb"), to_bytes(&case.model)?).unwrap();
    fs::write(folder.join("unenclosed.pb"), to_bytes(&case.unenclosed.0)?).unwrap();
    fs::write(folder.join("optimized.pb"), optimized).unwrap();
    fs::write(folder.join("outputs.txt"), case.selection.outputs.join("\n")).unwrap();
    for (index, (request, result)) in trial.requests.iter().zip(&trial.expected).enumerate() {
        if result.as_ref().is_err_and(|error| error.kind() != ErrorKind::Invalid) {
            continue;
        }
        write_results(&folder.join(format!("{index}.feed.npz")), request)?;
        if let Ok(outputs) = result {
            let named: Feed = outputs.iter().map(|(name, tensor)| (name.to_owned(), tensor.clone())).collect();
            write_results(&folder.join(format!("{index}.results.npz")), &named)?;
        }
    }
    Ok(())
}

//! The Grappler plugin: fuses each graph after TensorFlow's own optimizers have run on it.
//!
//! TensorFlow cannot unload a plugin, so it stays idle until it is given [`Settings`].

mod entry;
mod item;
mod layers;
mod rewrite;
mod variables;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use graphfuse::{OptimizeOptions, Result};

use crate::library::lock;

/// What the user may choose. Each field matches the flag of the same name.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub disable: Vec<String>,
    pub rules: Vec<PathBuf>,
    pub dump: Option<PathBuf>,
}

static OPTIONS: Mutex<Option<Arc<OptimizeOptions>>> = Mutex::new(None);
static REWRITES: Mutex<BTreeMap<String, usize>> = Mutex::new(BTreeMap::new());

/// Fuses the graphs that TensorFlow optimizes from now on, or with `None` leaves them alone.
pub fn configure(settings: Option<Settings>) -> Result<()> {
    *lock(&OPTIONS) = settings.map(rewrite::options).transpose()?.map(Arc::new);
    Ok(())
}

/// How often each rule and pass has fired, in all the graphs that were handed back changed.
pub fn rewrites() -> BTreeMap<String, usize> {
    lock(&REWRITES).clone()
}

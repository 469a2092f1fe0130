//! Hands the target that `FUZZ_TARGET` names to libFuzzer, and puts its seeds in the corpus.
#![no_main]

#[path = "../tests/fuzz/targets/mod.rs"]
mod targets;

use std::path::Path;
use std::sync::LazyLock;

use targets::{TARGETS, Target};

static CHOSEN: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    let names = Vec::from_iter(TARGETS.iter().map(|target| target.name));
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| panic!("the targets are {names:?}"))
});

fn sow() {
    let corpus = Path::new(".fuzz/corpus").join(CHOSEN.name);
    for (number, seed) in (CHOSEN.seeds)().into_iter().enumerate() {
        std::fs::write(corpus.join(format!("seed{number}")), seed).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: sow(), |bytes: &[u8]| (CHOSEN.run)(bytes));

//! Each target takes any bytes, and must neither panic, hang nor run out of memory. Paths start at the project's root.

mod files;
mod server;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use graphfuse::{Limits, RunOptions, Session, SessionOptions, Tensor};

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    /// Sound inputs, from which others are made.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: &[Target] = &[
    Target { name: "wire", run: files::wire, seeds: || read_all("testdata", &[".pb", ".meta"]) },
    Target { name: "text", run: files::text, seeds: || read_all("testdata", &["fires.pbtxt", "constructs.pbtxt"]) },
    Target { name: "checkpoint", run: files::checkpoint, seeds: || read_all("testdata", &[".index"]) },
    Target { name: "feeds", run: files::feeds, seeds: files::feed_seeds },
    Target { name: "example", run: files::example, seeds: || vec![EXAMPLE.into()] },
    Target { name: "rules", run: files::rules, seeds: files::rule_seeds },
    Target { name: "engine", run: files::engine, seeds: files::graph_seeds },
    Target { name: "server", run: server::request, seeds: server::seeds },
];

/// A `tf.Example` with a string and two integers.
const EXAMPLE: &[u8] =
    b"\n$\n\n\n\x01a\x12\x05\n\x03\n\x01x\n\n\n\x01c\x12\x05\x1a\x03\n\x01\x07\n\n\n\x01i\x12\x05\x1a\x03\n\x01\x07";

/// A mutation is lost in a larger file.
const LARGEST_SEED: usize = 16 << 10;

/// The small files under `folder` whose names have one of these endings.
fn read_all(folder: impl AsRef<Path>, endings: &[&str]) -> Vec<Vec<u8>> {
    let mut paths: Vec<PathBuf> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let read = |path: PathBuf| match endings.iter().any(|ending| path.to_string_lossy().ends_with(ending)) {
        _ if path.is_dir() => read_all(path, endings),
        true => vec![std::fs::read(path).unwrap()],
        false => Vec::new(),
    };
    paths.into_iter().flat_map(read).filter(|file| file.len() <= LARGEST_SEED).collect()
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, bytes).and_then(|()| encoder.finish()).unwrap()
}

/// Small, so that a refusal is quick and running out of memory is a finding.
fn limits() -> Limits {
    let mut limits = Limits::default();
    (limits.max_tensor_bytes, limits.max_run_bytes, limits.max_loop_iterations) = (1 << 20, 16 << 20, 1000);
    limits
}

fn session_options() -> SessionOptions {
    let mut options = SessionOptions::default();
    (options.limits, options.threads) = (limits(), 1);
    options
}

/// A run may fail, but not because a kernel panicked.
fn run(session: &Session, request: Vec<(String, Tensor)>) {
    let mut options = RunOptions::default();
    options.deadline = Some(Instant::now() + Duration::from_secs(1));
    session.run_with(request, &options).ok();
}

//! Any bytes as a feed of any kind.
#![no_main]

use std::sync::LazyLock;

use graphfuse::internal::format::read_feeds;
use graphfuse::internal::model::Endpoint;
use graphfuse::{Model, Session};

static FILE: LazyLock<tempfile::NamedTempFile> = LazyLock::new(|| tempfile::NamedTempFile::new().unwrap());
static SESSION: LazyLock<Session> = LazyLock::new(|| {
    let model = Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/ranker/versions")).unwrap();
    Session::new(&model, &graphfuse_fuzz::session_options()).unwrap()
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    std::fs::write(FILE.path(), bytes).unwrap();
    let (path, limits) = (FILE.path().to_str().unwrap(), graphfuse_fuzz::limits());
    let inputs: Vec<Endpoint> = SESSION.inputs().iter().map(|input| input.endpoint().clone()).collect();
    read_feeds(path, &inputs, &limits).into_iter().flatten().for_each(|request| graphfuse_fuzz::run(&SESSION, request));
    read_feeds(path, &[Endpoint::named("x")], &limits).ok();
});

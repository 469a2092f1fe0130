//! Any text as a model, written back as text.
#![no_main]

use graphfuse::internal::format::{Style, to_text};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let model = graphfuse_fuzz::load(text).ok().filter(|model| !model.graph.is_empty());
    if let Some(Ok(written)) = model.map(|model| to_text(&model, Style::Compact)) {
        graphfuse_fuzz::load(written.as_bytes()).expect("what was written loads");
    }
});

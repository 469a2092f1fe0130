//! Any bytes as a model, written back in binary.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(model) = graphfuse_fuzz::load(bytes) {
        graphfuse_fuzz::round_trip(&model);
    }
});

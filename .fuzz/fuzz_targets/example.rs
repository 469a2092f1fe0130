//! Any bytes as a `tf.Example`, parsed into sparse, dense and ragged features of each type.
#![no_main]

use std::sync::LazyLock;

use graphfuse::internal::ops::{Attr, Attrs, Builder};
use graphfuse::{DType, Model, Result, Session, Tensor};

const TYPES: [DType; 3] = [DType::String, DType::F32, DType::I64];

fn parser() -> Result<Session> {
    let mut model = Model::default();
    let graph = &mut model.graph;
    let mut inputs =
        vec![graph.add("examples", "Placeholder", &[], Attrs::new().with("dtype", DType::String))?.port(0)];
    for keys in [&[][..], &["a", "b", "c"], &["d", "e", "f"], &["g", "h", "i"]] {
        inputs.push(graph.constant(Tensor::from_strings(&[keys.len()], keys)?)?);
    }
    for (dtype, shape) in TYPES.into_iter().zip([&[1][..], &[2], &[]]) {
        inputs.push(graph.constant(Tensor::zeros(dtype, shape)?)?);
    }
    let shapes = [vec![1], vec![2], vec![-1, 2]].map(|sizes| Attr::Shape(Some(sizes)));
    let attrs = Attrs::new().with("num_sparse", 3).with("sparse_types", TYPES).with("dense_shapes", shapes);
    let attrs = attrs.with("ragged_value_types", TYPES).with("ragged_split_types", [DType::I64; 3]);
    graph.add("parsed", "ParseExampleV2", &inputs, attrs)?;
    Session::new(&model, &graphfuse_fuzz::session_options())
}

static SESSION: LazyLock<Session> = LazyLock::new(|| parser().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let examples = Tensor::from_strings(&[2], [bytes, &bytes[..bytes.len() / 2]]).unwrap();
    graphfuse_fuzz::run(&SESSION, vec![("examples".into(), examples)]);
});

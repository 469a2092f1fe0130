//! The targets that stand for a file.

use std::path::Path;
use std::sync::LazyLock;

use graphfuse::internal::format::{self, from_bytes, read_feeds, tfrecord, to_bytes, to_text};
use graphfuse::internal::graph::Graph;
use graphfuse::internal::model::Endpoint;
use graphfuse::internal::ops::{Attr, Attrs, Builder};
use graphfuse::internal::rewrite::{Journal, Rewriter, RuleFile, near_misses, parse_rules};
use graphfuse::internal::verify::feeds::{Caution, Generator, Style};
use graphfuse::{DType, LoadOptions, Model, OptimizeOptions, Result, Session, Target, Tensor};
use tempfile::{NamedTempFile, TempDir};

use super::{EXAMPLE, gzipped, limits, read_all, run, session_options};

const SAMPLE: &str = "testdata/ranker/versions/1";

fn load_options() -> LoadOptions {
    let mut options = LoadOptions::default();
    options.limits = limits();
    options
}

fn load(bytes: &[u8]) -> Result<Model> {
    format::from_memory(bytes.to_vec().into(), &load_options())
}

/// Whatever loads and saves must load again.
fn round_trip(model: &Model) {
    if let Some(bytes) = to_bytes(model).ok().filter(|_| !model.graph.is_empty()) {
        from_bytes(bytes).expect("what was written loads");
    }
}

/// A model, written back in binary.
pub fn wire(bytes: &[u8]) {
    load(bytes).iter().for_each(round_trip);
}

/// A model, written back as text.
pub fn text(bytes: &[u8]) {
    let model = load(bytes).ok().filter(|model| !model.graph.is_empty());
    if let Some(Ok(written)) = model.map(|model| to_text(&model, format::Style::Compact)) {
        load(written.as_bytes()).expect("what was written loads");
    }
}

/// The index of the sample's checkpoint.
pub fn checkpoint(index: &[u8]) {
    thread_local! {
        static FOLDER: TempDir = {
            let folder = tempfile::tempdir().unwrap();
            std::fs::create_dir(folder.path().join("variables")).unwrap();
            for file in ["saved_model.pb", "variables/variables.data-00000-of-00001"] {
                std::fs::copy(Path::new(SAMPLE).join(file), folder.path().join(file)).unwrap();
            }
            folder
        };
    }
    FOLDER.with(|folder| {
        std::fs::write(folder.path().join("variables/variables.index"), index).unwrap();
        if let Ok(model) = Model::load_with(folder.path(), &load_options()) {
            model.variables.values().for_each(|variable| _ = variable.tensor());
        }
    });
}

/// A feed in NumPy's formats, in JSON or in TFRecord.
pub fn feeds(bytes: &[u8]) {
    thread_local! {
        static FILE: NamedTempFile = NamedTempFile::new().unwrap();
    }
    static SESSION: LazyLock<Session> =
        LazyLock::new(|| Session::new(&Model::load(SAMPLE).unwrap(), &session_options()).unwrap());
    FILE.with(|file| {
        std::fs::write(file.path(), bytes).unwrap();
        let path = file.path().to_str().unwrap();
        let inputs = Vec::from_iter(SESSION.inputs().iter().map(|input| input.endpoint().clone()));
        read_feeds(path, &inputs, &limits()).into_iter().flatten().for_each(|request| run(&SESSION, request));
        read_feeds(path, &[Endpoint::named("x")], &limits()).ok();
    });
}

pub fn feed_seeds() -> Vec<Vec<u8>> {
    let mut examples = Vec::new();
    tfrecord::append(&mut examples, EXAMPLE);
    let folder = tempfile::tempdir().unwrap();
    for (number, array) in
        [Tensor::vector(&[1.5f32, 2.0]), Tensor::from_strings(&[1], ["é"]).unwrap()].iter().enumerate()
    {
        format::write_results(&folder.path().join(format!("{number}.npy")), &[("x".into(), array.clone())]).unwrap();
    }
    let rows = br#"{"instances": [{"query": ["a", {"b64": "YQ=="}, "\u00e9"], "item": 7, "price": [-1e3]}]}"#;
    let listed = br#"{"context": {"a": "x"}, "examples": [{"c": [1, 2], "d": 0.5}]}"#;
    let files = read_all("testdata", &["request.json", ".feed.npz", "tf_serving_warmup_requests"]);
    [files, read_all(folder.path(), &[".npy"]), vec![gzipped(&examples), examples, rows.into(), listed.into()]].concat()
}

/// A `tf.Example`, parsed into sparse, dense and ragged features of each type.
pub fn example(bytes: &[u8]) {
    static SESSION: LazyLock<Session> = LazyLock::new(|| example_parser().unwrap());
    let examples = Tensor::from_strings(&[2], [bytes, &bytes[..bytes.len() / 2]]).unwrap();
    run(&SESSION, vec![("examples".into(), examples)]);
    run(&SESSION, vec![("examples".into(), Tensor::from_strings(&[1], [bytes]).unwrap())]);
}

fn example_parser() -> Result<Session> {
    const TYPES: [DType; 3] = [DType::String, DType::F32, DType::I64];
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
    Session::new(&model, &session_options())
}

/// Rules, which are then tried on a graph and explained.
pub fn rules(bytes: &[u8]) {
    static GRAPH: LazyLock<Graph> = LazyLock::new(|| Model::load("testdata/kept/constructs.pbtxt").unwrap().graph);
    let file = RuleFile::new("fuzz.rules", &String::from_utf8_lossy(bytes));
    let Ok(rules) = parse_rules(&[file], &limits()) else { return };
    let (mut graph, mut journal) = (GRAPH.clone(), Journal::default());
    graph.analyze().unwrap();
    let mut rewriter = Rewriter::new(&mut graph, &mut journal, Target::Graphfuse);
    rules.iter().for_each(|rule| _ = near_misses(&mut rewriter, rule, true));
    graph.analyze().expect("no patch makes a cycle");
}

pub fn rule_seeds() -> Vec<Vec<u8>> {
    ["passes", "testdata"].into_iter().flat_map(|folder| read_all(folder, &[".rules"])).collect()
}

/// A model that is optimized and run.
pub fn engine(bytes: &[u8]) {
    let Ok(model) = load(bytes) else { return };
    let mut rewrites = OptimizeOptions::default();
    (rewrites.target, rewrites.limits) = (Target::ALL[bytes.len() % Target::ALL.len()], limits());
    let optimized = model.clone().optimize(&rewrites).map(|optimized| optimized.0).inspect(round_trip);
    let options = session_options();
    let Ok(original) = Session::unoptimized(&model, &options) else { return };
    let style = Style { batch: bytes.len() % 4, length: 2, caution: Caution::None };
    let request = Generator::new(&model, &original, &options).and_then(|mut generator| generator.draw(0, style));
    let Ok(request) = request else { return };
    run(&original, request.clone());
    if let Ok(session) = optimized.and_then(|optimized| Session::unoptimized(&optimized, &options)) {
        run(&session, request);
    }
}

/// In binary, where more mutations leave a model that loads.
pub fn graph_seeds() -> Vec<Vec<u8>> {
    let golden = read_all("testdata/golden", &["fires.pbtxt"]).into_iter();
    let binary = golden.map(|text| to_bytes(&load(&text).unwrap()).unwrap().to_vec());
    binary.chain(read_all("testdata/kept", &[".pb"])).collect()
}

//! Graphs on which optimizing, or choosing a signature, could change the answer.

use graphfuse::{Model, Session, Tensor};

use super::*;

fn input(name: &str, sizes: &[i64]) -> String {
    let dims: String = sizes.iter().map(|size| format!("dim {{ size: {size} }} ")).collect();
    let shape = format!(r#"attr {{ key: "shape" value {{ shape {{ {dims} }} }} }}"#);
    format!(r#"node {{ name: "{name}" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_FLOAT }} }} {shape} }}"#)
}

/// A vector of `DT_FLOAT` or `DT_INT32`.
fn vector(name: &str, dtype: &str, values: &[&str]) -> String {
    let field = if dtype == "DT_FLOAT" { "float_val" } else { "int_val" };
    let tensor =
        format!("dtype: {dtype} tensor_shape {{ dim {{ size: {} }} }} {field}: [{}]", values.len(), values.join(", "));
    node(name, "Const", &[], &[("dtype", &format!("type: {dtype}")), ("value", &format!("tensor {{ {tensor} }}"))])
}

fn node(name: &str, op: &str, inputs: &[&str], attrs: &[(&str, &str)]) -> String {
    let attrs: String =
        attrs.iter().map(|(key, value)| format!(r#"attr {{ key: "{key}" value {{ {value} }} }} "#)).collect();
    format!(r#"node {{ name: "{name}" op: "{op}" input: {inputs:?} {attrs} }}"#)
}

const FLOAT: (&str, &str) = ("T", "type: DT_FLOAT");
const INT: (&str, &str) = ("T", "type: DT_INT32");

/// A shell that has these nodes as `graph.pbtxt`.
fn with_graph(nodes: &[String]) -> Shell {
    let shell = Shell::new();
    shell.write("graph.pbtxt", nodes.join("\n"));
    shell
}

#[test]
fn a_folded_denormal_counts_as_zero() {
    let shell = with_graph(&[
        vector("tiny", "DT_FLOAT", &["1e-40"]),
        vector("zero", "DT_FLOAT", &["0"]),
        node("y", "Greater", &["tiny", "zero"], &[FLOAT]),
    ]);
    assert!(shell.succeeds("run graph.pbtxt").contains("false"));
}

#[test]
fn a_lenient_comparison_stays_behind_its_transpose() {
    let shell = with_graph(&[
        input("x", &[-1, 1, 3, 1]),
        vector("order", "DT_INT32", &["0", "3", "1", "2"]),
        node("first", "Transpose", &["x", "order"], &[FLOAT]),
        vector("pair", "DT_FLOAT", &["1", "2"]),
        node("y", "Equal", &["first", "pair"], &[FLOAT, ("incompatible_shape_error", "b: false")]),
    ]);
    shell.write("feed.json", r#"{"inputs": [[[[1], [1], [1]]]]}"#);
    assert_eq!(
        shell.succeeds("run graph.pbtxt --feed feed.json"),
        shell.succeeds("run graph.pbtxt --feed feed.json --no-optimize")
    );
}

#[test]
fn a_reversed_shape_is_hidden_from_tensorflows_importer() {
    let masks = [INT, ("Index", "type: DT_INT32"), ("begin_mask", "i: 1"), ("end_mask", "i: 1")];
    let shell = with_graph(&[
        input("x", &[-1, -1]),
        node("shape", "Shape", &["x"], &[FLOAT]),
        vector("zero", "DT_INT32", &["0"]),
        vector("back", "DT_INT32", &["-1"]),
        node("reversed", "StridedSlice", &["shape", "zero", "zero", "back"], &masks),
        node("copy", "Identity", &["reversed"], &[INT]),
        node("y", "Reshape", &["x", "copy"], &[FLOAT]),
    ]);
    shell.succeeds("optimize graph.pbtxt -o out.pb --target tensorflow --verify");
    shell.succeeds("convert out.pb --no-weights -o out.pbtxt");
    let written = std::fs::read_to_string(shell.path("out.pbtxt")).unwrap();
    assert!(written.contains(r#"key: "begin_mask" value { i: 3 }"#), "{written}");
}

/// Runs a model as TensorFlow's C++ session does, which holds no feed to its placeholder's shape.
fn run_unchecked(path: PathBuf, feeds: &[(&str, Tensor)]) -> graphfuse::Result<Vec<Tensor>> {
    let mut model = Model::load(path)?;
    for id in model.graph.ids() {
        if model.graph[id].op() == "Placeholder" {
            model.graph[id].attrs.remove("shape");
        }
    }
    Ok(Session::unoptimized(&model, &Default::default())?.run(feeds.iter().cloned())?.into_tensors())
}

/// The sum of each row of `x`, over how long the rows are.
fn mean_over_length(sizes: &[i64]) -> Shell {
    with_graph(&[
        input("x", sizes),
        node("shape", "Shape", &["x"], &[FLOAT]),
        vector("one", "DT_INT32", &["1"]),
        node("length", "Slice", &["shape", "one", "one"], &[INT, ("Index", "type: DT_INT32")]),
        node("divisor", "Cast", &["length"], &[("SrcT", "type: DT_INT32"), ("DstT", "type: DT_FLOAT")]),
        node("sum", "Sum", &["x", "one"], &[FLOAT]),
        node("y", "RealDiv", &["sum", "divisor"], &[FLOAT]),
    ])
}

#[test]
fn a_model_for_tensorflow_answers_a_feed_that_departs_from_its_shape() {
    let shell = mean_over_length(&[-1, 3]);
    let longer = [("x", Tensor::new(&[1, 6], &[1f32; 6]).unwrap())];
    shell.succeeds("optimize graph.pbtxt -o out.pb --target tensorflow");
    assert_eq!(run_unchecked(shell.path("out.pb"), &longer), Ok(vec![Tensor::vector(&[1f32])]));
    assert!(shell.succeeds("inspect out.pb").contains("float32[?, 3]"));

    shell.succeeds("optimize graph.pbtxt -o promised.pb --target tensorflow --input-shape x=?,3");
    assert!(!shell.succeeds("inspect promised.pb").contains("Shape"));
}

#[test]
fn a_result_that_relies_on_a_shape_checks_it() {
    for (sizes, target) in [([-1, 3], "annc"), ([1, 3], "tensorflow")] {
        let shell = mean_over_length(&sizes);
        shell.succeeds(&format!("optimize graph.pbtxt -o out.pb --target {target} --verify"));
        let refusal = run_unchecked(shell.path("out.pb"), &[("x", Tensor::new(&[1, 6], &[1f32; 6]).unwrap())]);
        assert_eq!(refusal.unwrap_err().node(), Some("x/declared_shape"));
    }
}

#[test]
fn an_output_that_only_the_shape_decides_is_not_folded_past_its_check() {
    let shell =
        with_graph(&[input("x", &[3]), node("y", "Size", &["x"], &[FLOAT]), node("z", "Neg", &["x"], &[FLOAT])]);
    for flags in ["--outputs y --target tensorflow", "--outputs y,z --target annc"] {
        shell.succeeds(&format!("optimize graph.pbtxt -o out.pb {flags}"));
        let outputs = run_unchecked(shell.path("out.pb"), &[("x", Tensor::vector(&[1f32; 6]))]).unwrap();
        assert!(outputs.contains(&Tensor::scalar(6)), "{outputs:?}");
    }
}

#[test]
fn such_an_output_is_not_folded_where_fused_ops_are_spelled_out() {
    let fused = node("z", "GraphfuseActivation", &["x"], &[("activation", r#"s: "Swish""#)]);
    let shell = with_graph(&[input("x", &[3]), node("y", "Size", &["x"], &[FLOAT]), fused]);
    shell.succeeds("optimize graph.pbtxt -o out.pb --outputs y,z --target tensorflow");
    let outputs = run_unchecked(shell.path("out.pb"), &[("x", Tensor::vector(&[1f32; 6]))]).unwrap();
    assert!(outputs.contains(&Tensor::scalar(6)), "{outputs:?}");
}

#[test]
fn a_saved_model_never_gives_another_answer_to_such_a_feed() {
    let shell = Shell::new();
    let feeds = [
        ("query", Tensor::from_strings(&[1, 5], ["a", "b", "c", "d", "e"]).unwrap()),
        ("item", Tensor::vector(&[7i64])),
        ("price", Tensor::new(&[1, 1], &[0.5f32]).unwrap()),
    ];
    let score = |path| run_unchecked(path, &feeds).map(|outputs| outputs[0].values::<f32>().unwrap()[0]);
    let expected = score(concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/ranker/versions").into()).unwrap();
    shell.succeeds("optimize @ranker/versions -o stock --target tensorflow");
    assert!((score(shell.path("stock")).unwrap() - expected).abs() < 1e-6);
    shell.succeeds("optimize @ranker/versions -o fused");
    assert_eq!(score(shell.path("fused")).unwrap_err().node(), Some("query/declared_shape"));
}

#[test]
fn a_request_is_answered_by_the_signature_that_it_names() {
    let shell = Shell::new();
    shell.write("count.json", r#"{"signature_name": "count", "inputs": {"item": [1, 2]}}"#);
    shell.write("unknown.json", r#"{"signature_name": "cuont", "inputs": {"city": ["oslo"], "item": [1]}}"#);
    let model = "@saved_models/ranker_v2";
    assert!(shell.succeeds(&format!("run {model} --feed count.json")).starts_with("calls: "));
    assert_eq!(shell.json(&format!("verify {model} {model} --feed count.json --json"))["outputs"][0]["name"], "calls");
    for command in ["run", "bench", "optimize --verify -o out"] {
        shell.fails(&format!("{command} {model} --feed unknown.json"), 1, &["unknown.json", "no signature `cuont`"]);
        shell.fails(&format!("{command} {model} --feed count.json --signature serving_default"), 2, &["`count`"]);
    }
}

#[test]
fn only_the_warm_up_requests_of_the_chosen_signature_are_run() {
    let feed = "--feed @saved_models/ranker_v2/assets.extra/tf_serving_warmup_requests";
    let printed = Shell::new().succeeds(&format!("run @saved_models/ranker_v2 {feed}"));
    assert!(printed.starts_with("score: ") && printed.lines().count() == 1, "{printed}");
}

#[test]
fn what_a_feed_stands_in_for_joins_no_lookup_that_runs_anyway() {
    let ids = |name| input(name, &[-1, 1]).replace("DT_FLOAT", "DT_INT32");
    let table = "tensor { dtype: DT_FLOAT tensor_shape { dim { size: 2 } dim { size: 2 } } float_val: [1, 2, 3, 4] }";
    let mut nodes = vec![ids("shared"), ids("first"), ids("second")];
    nodes.push(node("table", "Const", &[], &[("dtype", "type: DT_FLOAT"), ("value", table)]));
    for (name, value) in [("zero", 0), ("two", 2)] {
        let value = format!("tensor {{ dtype: DT_INT32 int_val: {value} }}");
        nodes.push(node(name, "Const", &[], &[("dtype", "type: DT_INT32"), ("value", &value)]));
    }
    let types = [("Tparams", "type: DT_FLOAT"), ("Tindices", "type: DT_INT32"), ("Taxis", "type: DT_INT32")];
    for name in ["shared", "first", "second"] {
        nodes.push(node(&format!("{name}_rows"), "GatherV2", &["table", name, "zero"], &types));
    }
    for (name, rows) in [("a", "first_rows"), ("b", "second_rows")] {
        let joined = format!("{name}_joined");
        nodes.push(node(&joined, "ConcatV2", &["shared_rows", rows, "two"], &[FLOAT, ("N", "i: 2")]));
        nodes.push(node(name, "Tanh", &[&joined], &[FLOAT]));
    }
    nodes.push(node("y", "Mul", &["a", "b"], &[FLOAT]));
    let shell = with_graph(&nodes);
    shell
        .write("feed.json", r#"{"inputs": {"shared": [[0]], "first": [[9]], "second": [[1]], "a": [[[1, 1, 1, 1]]]}}"#);
    let run = "run graph.pbtxt --feed feed.json --inputs a --outputs y";
    assert_eq!(shell.succeeds(run), shell.succeeds(&format!("{run} --no-optimize")));
}

#[test]
fn a_recurrent_layer_keeps_the_assertion_that_its_results_wait_for() {
    let shape = r#"TensorListStack/element_shape" op: "Const""#;
    let layer = manual::read("testdata/golden/fuse_recurrent/fires.pbtxt");
    let shell = with_graph(&[
        layer.replace(shape, &format!(r#"{shape} input: "^check""#)),
        node("holds", "Placeholder", &[], &[("dtype", "type: DT_BOOL")]),
        node("check", "Assert", &["holds", "holds"], &[("T", "list { type: DT_BOOL }")]),
    ]);
    shell.write("feed.json", r#"{"inputs": {"x": [[[1, 2, 3]]], "holds": false}}"#);
    shell.fails("run graph.pbtxt --feed feed.json --outputs y", 1, &["an assertion failed"]);
}

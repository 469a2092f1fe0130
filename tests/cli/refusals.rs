//! Bad input gets its exit status and a message that names the cause, and leaves no file.

use super::*;

const REQUEST: &str = include_str!("../../testdata/ranker/request.json");

#[test]
fn a_file_that_is_cut_short_or_no_model() {
    let shell = Shell::new();
    shell.write("short.pb", &include_bytes!("../../testdata/cnn/model.pb")[..5000]);
    shell.write("letter.pb", "Dear reader,");
    for command in ["optimize", "run"] {
        shell.fails(&format!("{command} short.pb -o out.pb"), 1, &["short.pb", "cut short"]);
        shell.fails(&format!("{command} letter.pb -o out.pb"), 1, &["letter.pb"]);
        shell.fails(&format!("{command} absent.pb -o out.pb"), 1, &["absent.pb"]);
    }
}

#[test]
fn an_unknown_output() {
    for command in ["optimize", "run"] {
        scaling().fails(
            &format!("{command} scaling.pbtxt --outputs copi -o out.pb"),
            1,
            &["`copi`", "did you mean `copy`"],
        );
    }
}

#[test]
fn a_feed_that_is_missing_or_of_the_wrong_type_or_shape() {
    let shell = scaling();
    for (inputs, words) in [
        (r#"{"x": [1]}"#, &["scale", "not fed"][..]),
        (r#"{"x": ["one"], "scale": 1}"#, &["`x`", "float32"]),
        (r#"{"x": [[1, 2]], "scale": 1}"#, &["`x`", "[?]", "[1, 2]"]),
    ] {
        shell.write("bad.json", format!(r#"{{"inputs": {inputs}}}"#));
        shell.fails("run scaling.pbtxt --feed bad.json -o out.npz", 1, words);
    }
}

#[test]
fn an_id_out_of_range() {
    let shell = Shell::new();
    shell.write("bad.json", REQUEST.replace("49", "50"));
    for flag in ["", "--no-optimize"] {
        shell.fails(&format!("run @ranker/versions --feed bad.json -o out.npz {flag}"), 1, &["embedding_lookup", "50"]);
    }
}

#[test]
fn an_op_with_no_kernel_optimizes_but_does_not_run() {
    let shell = scaling();
    shell.write("custom.pbtxt", SCALING.replace("Mul", "HouseBlend"));
    shell.fails("run custom.pbtxt --feed feed.json -o out.npz", 1, &["no kernel", "HouseBlend", "`y`"]);
    shell.succeeds("optimize custom.pbtxt -o out.pb");
}

#[test]
fn a_limit_names_the_flag_that_raises_it() {
    let shell = scaling();
    for flag in ["--max-tensor-bytes", "--max-run-bytes", "--max-rank", "--max-nesting"] {
        shell.fails(&format!("run scaling.pbtxt --feed feed.json -o out.npz {flag} 0"), 1, &[flag]);
    }
    shell.fails("run scaling.pbtxt --feed feed.json -o out.npz --deadline 0", 1, &["deadline"]);
}

#[test]
fn a_required_rule_that_does_not_fire() {
    scaling().fails("optimize scaling.pbtxt -o out.pb --require remove_identity=2", 1, &["remove_identity"]);
}

#[test]
fn wrong_usage() {
    let shell = scaling();
    shell.fails("", 2, &["Usage"]);
    shell.fails("optimize scaling.pbtxt", 2, &["--output"]);
    shell.fails("optimize scaling.pbtxt -o out.pb --target onnx", 2, &["onnx", "tensorflow"]);
    shell.fails("optimize scaling.pbtxt -o out.pb --disable remove_identty", 2, &["remove_identity"]);
    shell.fails("run scaling.pbtxt --threads 0", 2, &["--threads"]);
    shell.fails("run scaling.pbtxt --no-optimize --set scale=2", 2, &["--no-optimize"]);
    shell.fails("run scaling.pbtxt --feed feed.json --feed feed.json -o out.npz", 2, &["2 requests"]);
}

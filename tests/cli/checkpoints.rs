//! Variables, and the checkpoints and assets that they come from.

use serde_json::json;

use crate::Shell;

const FEED: &str = "--feed @saved_models/request.json";

#[test]
fn a_model_with_folded_weights_takes_only_its_own_checkpoint() {
    for (name, flags) in [("ranker_v1", ""), ("ranker_v2", ""), ("ranker_v2", "--serving-only")] {
        let shell = Shell::new();
        shell.succeeds(&format!("optimize @saved_models/{name} -o once {flags}"));
        let notes = shell.run("optimize once -o twice --keep-variables").stderr;
        assert!(notes.contains("no newer checkpoint fits"), "{notes}");
        let folded = |model| shell.json(&format!("inspect {model} --json"))["optimized"]["folded_variables"].take();
        assert!(folded("once") != json!([]) && folded("once") == folded("twice"));
        for model in ["once", "twice"] {
            shell.succeeds(&format!("verify @saved_models/{name} {model} {FEED}"));
            shell.copy(&format!("saved_models/{name}.retrained"), &format!("{model}/variables"));
            shell.fails(&format!("run {model} {FEED}"), 1, &["variables.index", "not the checkpoint"]);
        }
    }
}

#[test]
fn a_replaced_vocabulary_reaches_an_optimized_model() {
    let shell = Shell::new();
    shell.copy("saved_models/ranker_v1", "model");
    shell.succeeds("optimize model -o optimized");
    for model in ["model", "optimized"] {
        shell.write(&format!("{model}/assets/cities.txt"), "oslo\nrome\nlima\n");
    }
    shell.succeeds(&format!("verify model optimized {FEED}"));
}

#[test]
fn a_variable_that_a_method_assigns_is_not_folded() {
    let shell = Shell::new();
    shell.succeeds("optimize @saved_models/adjustable -o optimized");
    assert_eq!(shell.json("inspect optimized --json")["optimized"]["folded_variables"], json!(["scale"]));
}

#[test]
fn a_tf2_export_holds_no_weight_and_no_body_twice() {
    let shell = Shell::new();
    let summary = shell.succeeds("optimize @saved_models/two_keys -o optimized --verify");
    let sizes = summary.lines().find_map(|line| line.strip_suffix(" kB")?.split_once(" kB -> ")).unwrap();
    let [before, after] = [sizes.0, sizes.1].map(|size| size.parse::<f64>().unwrap());
    assert!(before > 40.0 && after < before + 10.0, "{summary}");
    shell.succeeds("convert optimized --no-weights -o graph.pbtxt");
    let graph = std::fs::read_to_string(shell.path("graph.pbtxt")).unwrap();
    assert_eq!(graph.matches(r#"name: "call" op: "StatefulPartitionedCall""#).count(), 1);
}

#[test]
fn keeping_variables_says_what_no_checkpoint_holds() {
    let notes = |name| Shell::new().run(&format!("optimize @saved_models/{name} -o kept --keep-variables")).stderr;
    assert!(notes("adjustable").contains("do not hold the statistics or other constants `Const`"));
    assert!(notes("reshaping_saver").contains("do not hold the vocabularies `hash_table`"));
    assert_eq!(notes("ranker_v2"), "");
}

#[test]
fn each_way_to_save_gives_the_weights() {
    for (model, output) in [
        ("keras_3_saved_directly", "whole"),
        ("keras_3_saved_directly", "flat --serving-only --keep-variables"),
        ("reshaping_saver", "kept --keep-variables"),
        ("without_saver/model.meta --outputs y", "frozen.pb"),
    ] {
        let shell = Shell::new();
        shell.write("feed.json", r#"{"inputs": {"x": [3]}}"#);
        shell.succeeds(&format!("optimize @saved_models/{model} -o {output}"));
        for model in [&format!("@saved_models/{model}"), output.split(' ').next().unwrap()] {
            assert_eq!(shell.succeeds(&format!("run {model} --feed feed.json --no-optimize")), "y: f32[1] {7.0}\n");
        }
    }
}

#[test]
fn anonymous_variables_are_separate_and_new_in_each_run() {
    let dtype = "attr { key: 'dtype' value { type: DT_FLOAT } }";
    let variable = |name: &str, value: &str, before: &str| {
        format!(
            "node {{ name: '{name}' op: 'VarHandleOp' {dtype} attr {{ key: 'shape' value {{ shape {{}} }} }}
                     attr {{ key: 'shared_name' value {{ s: 'cd2c89b7-88b7-44c8-ad83-06c2a9158347' }} }} }}
             node {{ name: '{value}' op: 'Placeholder' {dtype} }}
             node {{ name: 'was_{name}' op: 'VarIsInitializedOp' input: ['{name}', '^{before}'] }}
             node {{ name: 'set_{name}' op: 'AssignVariableOp' input: ['{name}', '{value}', '^was_{name}'] {dtype} }}
             node {{ name: 'read_{name}' op: 'ReadVariableOp' input: ['{name}', '^set_a', '^set_b'] {dtype} }}"
        )
    };
    let shell = Shell::new();
    shell.write("graph.pbtxt", variable("a", "x", "x") + &variable("b", "y", "set_a"));
    shell.write("feed.json", r#"{"inputs": {"x": 1, "y": 2}}"#);
    let results = shell.succeeds("run graph.pbtxt --outputs read_a,read_b,was_a --feed feed.json --feed feed.json");
    assert_eq!(
        results.matches("read_a: f32[] {1.0}\nread_b: f32[] {2.0}\nwas_a: bool[] {false}").count(),
        2,
        "{results}"
    );
}

#[test]
fn a_vocabulary_that_a_failed_copy_left_is_refused() {
    let shell = Shell::new();
    shell.copy("saved_models/ranker_v2", "model");
    for (content, cause) in [("", "empty"), ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull")] {
        shell.write("model/assets/cities.txt", content);
        shell.fails(&format!("run model {FEED}"), 1, &["cities.txt", cause]);
        shell.fails("optimize model -o optimized", 1, &["cities.txt", cause]);
    }
    std::fs::remove_file(shell.path("model/assets/cities.txt")).unwrap();
    shell.fails("optimize model -o optimized", 1, &["cities.txt", "missing"]);
}

#[test]
fn a_large_vocabulary_stays_in_its_file_and_gives_the_same_answers() {
    let unused = String::from_iter((0..17_000).map(|number| format!("{number:01000}\n")));
    for export in ["ranker_v1", "ranker_v2"] {
        let shell = Shell::new();
        shell.copy(&format!("saved_models/{export}"), "model");
        let answer = |model: &str| shell.succeeds(&format!("run {model} {FEED}"));
        let expected = answer("model");
        shell.write("model/assets/cities.txt", format!("lima\nkyiv\noslo\n{unused}"));
        assert_eq!(answer("model"), expected);
        assert!(shell.succeeds("inspect model --plan").contains("LookupTableFind"));
        for written in ["optimized", "frozen.pb"] {
            shell.succeeds(&format!("optimize model -o {written} --signature serving_default"));
            assert_eq!(answer(written), expected);
        }
        shell.write("model/assets/cities.txt", format!("lima\nkyiv\noslo\n{unused}kyiv\n"));
        shell.fails("optimize model -o again", 1, &["cities.txt", "\"kyiv\" is in the table twice"]);
    }
}

#[test]
fn every_command_refuses_a_call_to_a_missing_function() {
    let shell = crate::scaling();
    let call = "node { name: 'call' op: 'PartitionedCall' input: 'y' attr { key: 'f' value { func { name: 'gone' } } }
                attr { key: 'Tin' value { list { type: DT_FLOAT } } } attr { key: 'Tout' value { list { type: DT_FLOAT } } } }";
    shell.write("m.pbtxt", format!("{}{call}", crate::SCALING));
    for command in
        ["optimize -o a.pb", "convert -o a.pb", "inspect", "explain", "run", "bench", "diff m.pbtxt", "verify m.pbtxt"]
    {
        shell.fails(&format!("{command} m.pbtxt"), 1, &["m.pbtxt", "node `call`", "function `gone`"]);
    }
}

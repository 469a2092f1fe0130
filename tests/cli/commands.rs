//! What each command does when all is well.

use serde_json::json;

use super::*;

#[test]
fn run_prints_or_writes_its_outputs() {
    let shell = scaling();
    assert_eq!(shell.succeeds("run scaling.pbtxt --feed feed.json"), "y: f32[2] {3.0, 6.0}\n");
    shell.succeeds("run scaling.pbtxt --feed feed.json --outputs y:0,copy -o out.json");
    assert_eq!(shell.read_json("out.json"), json!({"outputs": {"y:0": [3.0, 6.0], "copy": [1.0, 2.0]}}));
}

#[test]
fn feeds_add_up_and_may_reach_inside_the_graph() {
    let shell = scaling();
    shell.write("copy.json", r#"{"inputs": {"copy": [5]}}"#);
    shell.write("scale.json", r#"{"inputs": {"scale": 2}}"#);
    assert_eq!(
        shell.succeeds("run scaling.pbtxt --inputs copy --feed copy.json --feed scale.json"),
        "y: f32[1] {10.0}\n"
    );
}

#[test]
fn optimize_reports_its_rewrites_and_pins_an_input() {
    let shell = scaling();
    let summary = shell.succeeds("optimize scaling.pbtxt -o out.pb --set scale=10 --input-shape x=2");
    assert!(summary.contains("1  remove_identity") && summary.contains("stock TensorFlow"), "{summary}");
    assert_eq!(shell.succeeds("run out.pb --outputs y --feed feed.json"), "y: f32[2] {10.0, 20.0}\n");
}

#[test]
fn every_target_and_container_keeps_the_recorded_answers() {
    let shell = Shell::new();
    let scores = |value: &Value| serde_json::from_value::<Vec<[f64; 1]>>(value.clone()).unwrap().concat();
    let recorded: Value = serde_json::from_str(include_str!("../../testdata/ranker/response2.json")).unwrap();
    for (target, output) in [("graphfuse", "a"), ("annc", "b"), ("tensorflow", "c"), ("graphfuse", "frozen.pb")] {
        shell.succeeds(&format!("optimize @ranker/versions -o {output} --target {target}"));
        shell.succeeds(&format!("run {output} --feed @ranker/request.json --no-optimize -o out.json"));
        let outputs = shell.read_json("out.json");
        let got = scores(outputs["outputs"].as_object().unwrap().values().next().unwrap());
        let expected = scores(&recorded["outputs"]);
        assert!(got.len() == expected.len() && got.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5), "{target}");
    }
    assert!(shell.path("a/2/saved_model.pb").exists());
}

#[test]
fn bench_times_profiles_and_traces() {
    let shell = scaling();
    let line = "bench scaling.pbtxt --feed feed.json --feed feed.json --seconds 0 --clients 2 --baseline --profile";
    let report = shell.json(&format!("{line} --json --trace trace.json"));
    assert_eq!([&report["runs"], &report["requests"], &report["baseline"]["runs"]], [6, 2, 6]);
    assert!(report["median_us"].as_f64().unwrap() <= report["p99_us"].as_f64().unwrap());
    assert_eq!(report["profile"]["nodes"][0]["node"], "y");
    let events = &shell.read_json("trace.json")["traceEvents"];
    assert_eq!([&events[0]["args"]["name"], &events[1]["name"], &events[1]["ph"]], ["caller", "y", "X"]);
    assert!(shell.succeeds(line).contains("speed-up"));
}

#[test]
fn passes_and_explain_take_a_users_rules() {
    let shell = scaling();
    shell.write("mine.rules", "# Halves\nrule halve {\n  y = Mul(x, s: f64)\n  => y = RealDiv(x, s)\n}\n");
    let listed = shell.json("passes --rules mine.rules --json");
    assert!(listed.as_array().unwrap().iter().any(|pass| pass["name"] == "halve" && pass["source"] == "mine.rules:2"));
    assert!(shell.succeeds("passes").contains("remove_identity"));
    let explained = shell.succeeds("explain scaling.pbtxt --rules mine.rules --rule halve");
    assert!(explained.starts_with("halve at ") && explained.contains("mine.rules:3"), "{explained}");
}

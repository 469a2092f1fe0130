//! What each call answers.

use graphfuse_core::wire;
use serde_json::{Value, json};
use tonic::Code;

use super::client::*;
use super::*;

#[test]
fn the_sample_gives_tensorflows_answers() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/ranker");
    let server = Server::start(&["--model_name=ranker", &flag("model_base_path", &sample.join("versions"))]);
    let read = |name| serde_json::from_slice::<Value>(&std::fs::read(sample.join(name)).unwrap()).unwrap();
    let scores = |reply: Value| serde_json::from_value::<Vec<[f32; 1]>>(reply["outputs"].clone()).unwrap().concat();
    let [found, recorded] = [server.post("ranker:predict", read("request.json")).1, read("response2.json")].map(scores);
    assert_eq!(found.len(), recorded.len());
    assert!(found.iter().zip(&recorded).all(|(found, recorded)| (found - recorded).abs() < 1e-5), "{found:?}");
}

#[test]
fn predict_by_grpc() {
    let (server, _base) = Server::with_probe(&[]);
    let ask = |signature, inputs: &[_], filter: &[_]| server.grpc(PREDICT, &predict("m", signature, inputs, filter));
    let reply = ask("", &[("x", floats(&[1.0, 2.0]))], &[]).unwrap();
    assert_eq!(float_outputs(&reply), [[2.0, 3.0]]);
    assert_eq!(at(&reply, &[2, 3]), [b"serving_default"]);

    let out_of_range = [("x", floats(&[1.0])), ("id", tensor(3, &[1], 7, &[9]))];
    assert_eq!(ask("pair", &out_of_range, &[]), Err(Code::InvalidArgument));
    assert_eq!(float_outputs(&ask("pair", &out_of_range, &["y"]).unwrap()), [[2.0]]);
    assert_eq!(ask("pair", &out_of_range[..1], &["y"]), Err(Code::InvalidArgument));
    assert_eq!(ask("other", &[], &[]), Err(Code::FailedPrecondition));
    assert_eq!(server.grpc(PREDICT, &predict("other", "", &[], &[])), Err(Code::NotFound));
    assert_eq!(server.grpc(PREDICT, &[0xff]), Err(Code::InvalidArgument));
}

#[test]
fn predict_by_rest_in_any_shape() {
    let (server, _base) = Server::with_probe(&[]);
    assert_eq!(server.post("m:predict", json!({"inputs": [[1], [2]]})), (200, json!({"outputs": [[2.0], [3.0]]})));
    let rows = |id| json!({"instances": [{"x": 1, "id": 0}, {"x": 2, "id": id}], "signature_name": "pair"});
    let answer = json!({"predictions": [{"picked": 10.0, "y": 2.0}, {"picked": 30.0, "y": 3.0}]});
    assert_eq!(server.post("m:predict", rows(json!(2))), (200, answer));
    let refusal = json!({"error": "the input `id`, instance 1: it takes int32, but is given 2.5"});
    assert_eq!(server.post("m:predict", rows(json!(2.5))), (400, refusal));
    assert_eq!(server.post("m/versions/2:predict", rows(json!(2))).0, 404);
    assert_eq!(server.post("m:other", rows(json!(2))).0, 400);
}

#[test]
fn examples_by_both_protocols() {
    let (server, _base) = Server::with_probe(&[]);
    let example = |name, kind, packed: &[u8]| {
        message(|example| {
            example.message(1, |features| {
                features.entry(1, name, |feature| feature.message(kind, |list| list.bytes(1, packed)))
            })
        })
    };
    let merged = String::from_utf8([example("k", 1, b"c"), example("x", 3, &[7, 1])].concat()).unwrap();
    let request = json!({"signature_name": "classify", "context": {"k": "c"}, "examples": [{"x": [7, true]}]});
    assert_eq!(server.post("m:classify", request), (200, json!({"results": [[[merged, 0.0]]]})));
    let mixed = json!({"signature_name": "regress", "examples": [{"x": [1, 1.5]}]});
    assert_eq!(server.post("m:regress", mixed).0, 400);

    let request = message(|request| {
        for method in ["regress", "classify"] {
            request.message(1, |task| {
                task.bytes(1, spec("m", method));
                task.bytes(2, format!("tensorflow/serving/{method}"));
            });
        }
        request.message(2, |input| input.message(1, |list| list.bytes(1, "abc")));
    });
    let reply = server.grpc("tensorflow.serving.PredictionService/MultiInference", &request).unwrap();
    assert_eq!(at(&reply, &[1, 3, 1]), [[&[0x0d], &3f32.to_le_bytes()[..]].concat()]);
    assert_eq!(at(&reply, &[1, 2, 1, 1, 1]), [b"abc"]);
}

#[test]
fn it_describes_itself() {
    let (server, _base) = Server::with_probe(&["--enable_grpc_healthcheck_service=true"]);
    let available =
        json!([{"version": "1", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}]);
    assert_eq!(server.get("/m").1["model_version_status"], available);
    assert_eq!(server.get("").1["models"][0]["model_version_status"], available);
    let signatures = &server.get("/m/metadata").1["metadata"]["signature_def"]["signature_def"];
    assert_eq!(signatures["pair"]["inputs"]["id"]["name"], "id:0");
    let status = server
        .grpc("tensorflow.serving.ModelService/GetModelStatus", &message(|request| request.bytes(1, spec("m", ""))));
    assert_eq!(wire::int(at(&status.unwrap(), &[1])[0], 2), 30);
    assert_eq!(server.grpc("grpc.health.v1.Health/Check", &[]).unwrap(), [8, 1][..]);
    assert_eq!(["/healthz", "/readyz", "/other"].map(|path| server.http("GET", path, "", b"").0), [200, 200, 404]);
}

#[test]
fn names_stay_text_in_metrics_and_logs_and_unknown_ones_make_no_series() {
    let folder = tempfile::tempdir().unwrap();
    let monitoring =
        file_flag("monitoring_config_file", folder.path(), "prometheus_config { enable: true path: '/m' }");
    let (server, _base) =
        Server::with_probe(&["--model_name=a\"\nb", &monitoring, "--log_format=json", "--log_requests"]);
    assert_eq!(server.version_at("a%22%0Ab"), Some(1));
    let line: Value = serde_json::from_str(&server.await_log("\"request\"")).unwrap();
    assert_eq!([&line["model"], &line["status"]], ["a\"\nb", "OK"]);
    assert_eq!(server.version_at("stranger"), None);
    server.post("a%22%0Ab:predict", json!({"signature_name": "stranger", "inputs": 0}));
    let (_, page) = server.http("GET", "/m", "", b"");
    for series in [
        r#":tensorflow:serving:request_count{model_name="a\"\nb",status="OK"} 1"#,
        r#"graphfuse_requests_total{model_name="a\"\nb",signature="serving_default",status="OK",version="1"} 1"#,
    ] {
        assert!(page.lines().any(|line| line == series), "{page}");
    }
    assert!(!page.contains("stranger"));
}

#[test]
fn a_batch_keeps_its_requests_apart() {
    let folder = tempfile::tempdir().unwrap();
    // A batch runs only once it is full, so its four requests are sure to meet.
    let parameters = "max_batch_size { value: 4 } batch_timeout_micros { value: 100000000 }";
    let batching = file_flag("batching_parameters_file", folder.path(), parameters);
    let monitoring =
        file_flag("monitoring_config_file", folder.path(), "prometheus_config { enable: true path: '/m' }");
    let (server, _base) = Server::with_probe(&["--enable_batching", &batching, &monitoring]);
    let server = &server;
    let together = |requests: [Value; 4]| {
        std::thread::scope(|scope| {
            let clients = requests.map(|request| scope.spawn(move || server.post("m:predict", request).1));
            clients.map(|client| client.join().unwrap()["outputs"].clone())
        })
    };
    let pick = |id| json!({"signature_name": "pair", "inputs": {"x": [id], "id": [id]}});
    let picked = |id: i32| {
        if id < 3 { json!({"picked": [f64::from(10 * id + 10)], "y": [f64::from(id + 1)]}) } else { Value::Null }
    };
    for ids in [[2, 0, 1, 0], [2, 9, 1, 0]] {
        assert_eq!(together(ids.map(pick)), ids.map(picked));
    }
    std::thread::scope(|scope| {
        for [a, b] in [[1.0, 2.0], [5.0, 7.0]] {
            let answer = move || server.post("m:predict", json!({"inputs": [a, b]})).1;
            scope.spawn(move || assert_eq!(answer(), json!({"outputs": [a + 1.0, b + 1.0]})));
        }
    });
    let totals = [1.0, 2.0, 3.0, 4.0];
    assert_eq!(together(totals.map(|x| json!({"signature_name": "total", "inputs": [x]}))), totals.map(|x| json!([x])));
    assert!(
        server
            .http("GET", "/m", "", b"")
            .1
            .contains("graphfuse_batch_rows_count{thread_pool_name=\"batch_threads\"} 3\n")
    );
}

#[test]
fn a_start_that_fails_exits_with_255_and_an_unknown_flag_does_not() {
    let base = tempfile::tempdir().unwrap();
    probe::publish_text(base.path(), 1, "not a model");
    let broken = flag("model_base_path", base.path());
    for (flags, words) in
        [(&[][..], "nothing to serve"), (&[&*broken, "--max_num_load_retries=0"], "version 1 of `default`")]
    {
        let output = command(flags).output().unwrap();
        assert_eq!(output.status.code(), Some(255));
        assert!(String::from_utf8(output.stderr).unwrap().contains(words));
    }
    let (server, _base) = Server::with_probe(&["--no_such_flag=1", "--model_config_file=", "--enable_batching=false"]);
    assert_eq!(server.version_at("m"), Some(1));
}

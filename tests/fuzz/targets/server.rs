//! Requests to a real server, which runs in this process on free ports of 127.0.0.1.
//!
//! An input is a request line, header lines, an empty line and a body. The verb `GRPC` sends it by gRPC, with the body as
//! its message, and `FRAMED` with the body as it is.

#[path = "../../serve/probe.rs"]
mod probe;

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::LazyLock;
use std::time::Duration;

use graphfuse_core::wire::Writer;
use tempfile::TempDir;

use super::{EXAMPLE, gzipped};

const RELOAD: &str = "/tensorflow.serving.ModelService/HandleReloadConfigRequest";
/// Only a server that hangs takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

struct Server {
    grpc_port: u16,
    rest_port: u16,
    base: TempDir,
}

static SERVER: LazyLock<Server> = LazyLock::new(|| {
    let base = tempfile::tempdir().unwrap();
    probe::publish(base.path(), 1);
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [grpc_port, rest_port] = listeners.map(|listener| listener.local_addr().unwrap().port());
    let command = format!(
        "graphfuse --quiet serve --host=127.0.0.1 --port={grpc_port} --rest_api_port={rest_port} --model_name=m \
         --enable_batching --enable_grpc_healthcheck_service --tensorflow_intra_op_parallelism=1 --max_inflated_bytes=1M \
         --max_request_bytes=1M --client_timeout_seconds=1 --max-loop-iterations=1000 --max-tensor-bytes=1M"
    );
    let mut arguments = Vec::from_iter(command.split(' ').map(String::from));
    arguments.push(format!("--model_base_path={}", base.path().display()));
    let running = std::thread::spawn(|| graphfuse::internal::cli::main(arguments));
    while connect(rest_port).is_err() {
        assert!(!running.is_finished(), "the server does not start");
        std::thread::sleep(Duration::from_millis(10));
    }
    Server { grpc_port, rest_port, base }
});

fn connect(port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_read_timeout(Some(PATIENCE)).map(|()| stream)
}

pub fn request(bytes: &[u8]) {
    let cut = bytes.windows(2).position(|pair| pair == b"\n\n").unwrap_or(bytes.len());
    let (head, body) = (String::from_utf8_lossy(&bytes[..cut]), bytes.get(cut + 2..).unwrap_or_default());
    let (line, headers) = head.split_once('\n').unwrap_or((&head, ""));
    let outcome = match line.split_once(' ') {
        Some(("GRPC", path)) => grpc(path, headers, &framed(body)),
        Some(("FRAMED", path)) => grpc(path, headers, body),
        _ => rest(line, headers, body),
    };
    // The server may hang up on what is no request, but it may not leave it waiting.
    assert!(!outcome.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock), "no answer came");
    if line.ends_with(RELOAD) {
        grpc(RELOAD, "", &framed(&config(SERVER.base.path().to_str().unwrap()))).unwrap();
    }
}

fn rest(line: &str, headers: &str, body: &[u8]) -> io::Result<()> {
    let headers = String::from_iter(headers.lines().map(|header| format!("{header}\r\n")));
    let head = format!("{line} HTTP/1.1\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n", body.len());
    let mut stream = connect(SERVER.rest_port).expect("the server listens");
    stream.write_all(&[head.as_bytes(), body].concat())?;
    stream.read_to_end(&mut Vec::new()).map(drop)
}

fn framed(message: &[u8]) -> Vec<u8> {
    [&[0], &(message.len() as u32).to_be_bytes()[..], message].concat()
}

/// HTTP/2 by hand, since a client library would refuse to send much of this.
fn grpc(path: &str, headers: &str, body: &[u8]) -> io::Result<()> {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const RESET: u8 = 3;
    const SETTINGS: u8 = 4;
    const END_STREAM: u8 = 1;
    const END_HEADERS: u8 = 4;
    let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, stream], payload].concat()
    };
    let literal = |text: &str| [&[text.len().min(126) as u8], &text.as_bytes()[..text.len().min(126)]].concat();
    let fixed = [(":method", "POST"), (":scheme", "http"), (":path", path), ("content-type", "application/grpc")];
    let fields = fixed.into_iter().chain(headers.lines().filter_map(|header| header.split_once(": ")));
    let block = Vec::from_iter(fields.flat_map(|(name, value)| [vec![0], literal(name), literal(value)].concat()));
    // The largest window there is, for this stream and for the connection, so that no reply waits for one.
    let (window, update) = (frame(SETTINGS, 0, 0, b"\0\x04\x7f\xff\xff\xff"), frame(8, 0, 0, b"\x7f\xff\0\0"));
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    let mut sent = [preface, window, update, frame(HEADERS, END_HEADERS, 1, &block)].concat();
    body.chunks(97).for_each(|piece| sent.extend(frame(DATA, 0, 1, piece)));
    sent.extend(frame(DATA, END_STREAM, 1, &[]));

    let mut stream = connect(SERVER.grpc_port).expect("the server listens");
    stream.write_all(&sent)?;
    let mut reply = io::BufReader::new(stream);
    loop {
        let mut head = [0; 9];
        reply.read_exact(&mut head)?;
        let [high, middle, low, kind, flags, ..] = head;
        reply.read_exact(&mut vec![0; u32::from_be_bytes([0, high, middle, low]) as usize])?;
        if kind == RESET || (kind == HEADERS && flags & END_STREAM != 0) {
            return Ok(());
        }
    }
}

fn message(write: impl FnOnce(&mut Writer)) -> Vec<u8> {
    let mut writer = Writer::default();
    write(&mut writer);
    writer.into_vec()
}

fn texts(fields: &[(u32, &[u8])]) -> Vec<u8> {
    message(|message| fields.iter().for_each(|&(number, bytes)| message.bytes(number, bytes)))
}

fn config(base: &str) -> Vec<u8> {
    let model = texts(&[(1, b"m"), (2, base.as_bytes()), (4, b"tensorflow")]);
    message(|request| request.message(1, |config| config.message(1, |list| list.bytes(1, model))))
}

/// A `PredictRequest`. Each input has a name, a type, and the number and the bytes of the field with its two values.
fn predict(signature: &str, inputs: &[(&str, i64, u32, &[u8])]) -> Vec<u8> {
    message(|request| {
        request.bytes(1, texts(&[(1, b"m"), (3, signature.as_bytes())]));
        for &(name, dtype, field, values) in inputs {
            request.entry(2, name, |tensor| {
                tensor.int(1, dtype);
                tensor.message(2, |shape| shape.message(2, |dim| dim.int(1, 2)));
                tensor.bytes(field, values);
            });
        }
    })
}

pub fn seeds() -> Vec<Vec<u8>> {
    let spec = |signature: &str| texts(&[(1, b"m"), (3, signature.as_bytes())]);
    let listed = texts(&[(1, &texts(&[(1, EXAMPLE), (1, b"")]))]);
    let with_context = texts(&[(2, &texts(&[(1, EXAMPLE), (2, EXAMPLE)]))]);
    let task = |method: &str| texts(&[(1, &spec(method)), (2, format!("tensorflow/serving/{method}").as_bytes())]);
    let pair = predict("pair", &[("x", 1, 4, b"\0\0\x80?\0\0\0@"), ("id", 3, 7, b"\x02\x01")]);
    let compressed = [&[1], &framed(&gzipped(&pair))[1..]].concat();
    let predicting = |verb, method, body| (format!("{verb} /tensorflow.serving.PredictionService/{method}"), body);
    let posted = |path, body: &[u8]| (format!("POST /v1/models/{path}"), body.to_vec());
    let requests = [
        predicting("GRPC", "Predict\ngrpc-timeout: 5S", [pair, texts(&[(3, b"picked")])].concat()),
        predicting("GRPC", "Predict", predict("total", &[("x", 1, 5, b"\0\0\x80?")])),
        predicting("GRPC", "Predict", predict("classify", &[("inputs", 7, 8, b"word")])),
        predicting("FRAMED", "Predict\ngrpc-encoding: gzip", compressed),
        predicting("GRPC", "Classify", texts(&[(1, &spec("classify")), (2, &listed)])),
        predicting("GRPC", "Regress", texts(&[(1, &spec("regress")), (2, &with_context)])),
        predicting("GRPC", "MultiInference", texts(&[(1, &task("classify")), (1, &task("regress")), (2, &listed)])),
        predicting("GRPC", "GetModelMetadata", texts(&[(1, &spec("")), (2, b"signature_def")])),
        ("GRPC /tensorflow.serving.ModelService/GetModelStatus".into(), texts(&[(1, &spec(""))])),
        ("GRPC /grpc.health.v1.Health/Check".into(), texts(&[(1, b"ModelService")])),
        (format!("GRPC {RELOAD}"), config("elsewhere")),
        posted("m:predict", br#"{"instances": [1.5, NaN, -2e3]}"#),
        posted("m/versions/1:predict", br#"{"signature_name": "pair", "inputs": {"x": [[1], [2]], "id": [0, 2]}}"#),
        posted("m:predict", br#"{"signature_name": "pair", "instances": [{"x": 1, "id": 2}, {"id": 0, "x": 3}]}"#),
        posted("m:predict", br#"{"signature_name": "spin", "inputs": true}"#),
        posted("m:predict", br#"{"signature_name": "classify", "instances": ["\u00e9\n", {"b64": "/w=="}]}"#),
        posted("m:classify", br#"{"signature_name": "classify", "context": {"a": "x"}, "examples": [{"c": [1, 2]}]}"#),
        posted("m/labels/a:regress\nContent-Encoding: gzip", &gzipped(br#"{"examples": [{"d": 0.5}]}"#)),
        ("GET /v1/models/m/metadata".into(), Vec::new()),
        ("GET /v1/models/%6d".into(), Vec::new()),
        ("GET /readyz".into(), Vec::new()),
    ];
    requests.into_iter().map(|(head, body)| [head.as_bytes(), b"\n\n", &body].concat()).collect()
}

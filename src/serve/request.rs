//! From a request of either protocol to the runs that it asks for.

use std::sync::Arc;

use bytes::Bytes;
use smallvec::{SmallVec, smallvec};

use super::body::{inflate, inflated_too_far};
use super::failure::{Code, Outcome, refuse, require};
use super::reply::Reply;
use super::settings::Settings;
use super::version::{Call, Signature, Version};
use crate::error::suggest;
use crate::format::serving::json::Dialect;
use crate::format::serving::json::examples;
use crate::format::{JsonRequest, proto};
use crate::tensor::{DType, Tensor};

const METHOD_PREFIX: &str = "tensorflow/serving/";
/// The most that a listed number grows when it is decoded, from one byte to eight.
const MOST_WIDENING: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Predict,
    Classify,
    Regress,
}

impl Method {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Predict, Self::Classify, Self::Regress].into_iter().find(|method| method.name() == name)
    }

    /// As in a URL.
    pub fn name(self) -> &'static str {
        ["predict", "classify", "regress"][self as usize]
    }

    /// As in gRPC.
    pub fn title(self) -> &'static str {
        ["Predict", "Classify", "Regress"][self as usize]
    }

    fn of_signature(method_name: &str) -> Option<Self> {
        Self::named(method_name.strip_prefix(METHOD_PREFIX)?)
    }
}

#[derive(Clone)]
pub enum Request {
    Predict(proto::PredictRequest),
    Examples(Method, proto::ExamplesRequest),
    Tasks(proto::MultiInferenceRequest),
    Json { method: Method, body: Bytes, is_gzipped: bool },
}

pub struct Job {
    pub calls: SmallVec<[Call; 1]>,
    pub reply: Reply,
}

/// Is told of the memory that a request takes beyond its own size, and may refuse that.
pub type Charge<'a> = &'a dyn Fn(usize) -> Outcome<()>;

impl Request {
    /// The name of the call in metrics and logs.
    pub fn api(&self) -> &'static str {
        match self {
            Self::Predict(_) => Method::Predict.title(),
            Self::Examples(method, _) => method.title(),
            Self::Tasks(_) => "MultiInference",
            Self::Json { method, .. } => method.name(),
        }
    }

    pub fn into_job(self, version: &Version, settings: &Settings, charge: Charge) -> Outcome<Job> {
        let reader = Reader { version, settings, charge };
        let one = |call, reply| Job { calls: smallvec![call], reply };
        match self {
            Self::Predict(request) => Ok(one(reader.predict(request)?, Reply::Predict)),
            Self::Examples(method, request) => {
                let batch = reader.batch(examples::of_input(request.input))?;
                Ok(one(reader.on_examples(method, key_in(&request.model_spec), batch)?, Reply::Examples(method)))
            }
            Self::Tasks(request) => reader.tasks(request),
            Self::Json { method, body, is_gzipped } => {
                let body = if is_gzipped { reader.inflate(&body)? } else { body };
                if method != Method::Predict {
                    let (key, list) = examples::of_json(body)?;
                    let call = reader.on_examples(method, key.as_deref().unwrap_or_default(), reader.batch(list)?)?;
                    return Ok(one(call, Reply::JsonExamples(method)));
                }
                let mut request = JsonRequest::from_bytes(body)?;
                let signature = reader.signature(Method::Predict, request.signature().unwrap_or_default())?;
                let feeds = request.tensors(version.inputs(signature)?, Dialect::Serving, &settings.sessions.limits)?;
                request.forget_values();
                Ok(one(version.call(signature, feeds, &[])?, Reply::JsonPredict(request)))
            }
        }
    }
}

fn key_in(spec: &Option<proto::ModelSpec>) -> &str {
    spec.as_ref().map_or("", |spec| &spec.signature_name)
}

struct Reader<'a> {
    version: &'a Version,
    settings: &'a Settings,
    charge: Charge<'a>,
}

impl<'a> Reader<'a> {
    fn signature(&self, method: Method, key: &str) -> Outcome<&'a Arc<Signature>> {
        let if_unknown = if method == Method::Predict { Code::FailedPrecondition } else { Code::InvalidArgument };
        let signature = self.version.signature(key, if_unknown)?;
        let fits = || {
            Method::of_signature(&signature.method_name).is_some_and(|own| own == method || method == Method::Predict)
        };
        require!(
            !self.settings.flags.enable_signature_method_name_check || fits(),
            InvalidArgument: "the signature `{}` is for `{}`, not for {}", signature.key, signature.method_name, method.name()
        );
        Ok(signature)
    }

    fn inflate(&self, body: &[u8]) -> Outcome<Bytes> {
        let text = inflate(body, &self.settings.bounds)?;
        (self.charge)(text.len()).map(|()| text)
    }

    fn predict(&self, request: proto::PredictRequest) -> Outcome<Call> {
        let signature = self.signature(Method::Predict, key_in(&request.model_spec))?;
        let inputs = &signature.interface.inputs;
        let mut feeds = vec![None; inputs.len()];
        // A short list of values stands for a tensor of any size.
        let mut room = self.settings.bounds.inflated_bytes;
        for proto::NamedTensor { name, tensor: encoded } in request.inputs {
            let Some(&position) = signature.positions.get(&name[..]) else {
                let name = format!("{:.200}", String::from_utf8_lossy(&name));
                refuse!(InvalidArgument: "there is no input `{name}`{}", suggest(&name, inputs.iter().map(|input| &*input.key)))
            };
            let name = &inputs[position].key;
            let allowance = encoded.len().saturating_mul(MOST_WIDENING);
            let limits = self.settings.sessions.limits.with_tensor_bytes(room.saturating_add(allowance));
            let tensor = crate::tensor::proto::read(encoded, &limits);
            let tensor = tensor.map_err(|error| error.context(format_args!("the input `{name}`")))?;
            let offsets = if tensor.dtype() == DType::String { tensor.len() * size_of::<usize>() } else { 0 };
            let memory = tensor.bytes().len() + offsets;
            if memory > allowance {
                (self.charge)(memory - allowance)?;
                room = room.saturating_sub(memory - allowance);
            }
            feeds[position] = Some(tensor);
        }
        self.version.call(signature, feeds, &request.output_filter)
    }

    fn batch(&self, list: proto::ExampleList) -> Outcome<Tensor> {
        require!(!list.examples.is_empty(), InvalidArgument: "the request holds no examples");
        let repeated = list.context.len().saturating_mul(list.examples.len());
        if repeated > self.settings.bounds.inflated_bytes {
            return Err(inflated_too_far(&self.settings.bounds));
        }
        (self.charge)(repeated)?;
        self.settings.metrics.count_examples(&self.version.name, list.examples.len());
        Ok(examples::to_tensor(&list)?)
    }

    fn on_examples(&self, method: Method, key: &str, batch: Tensor) -> Outcome<Call> {
        let signature = self.signature(method, key)?;
        let key = &signature.key;
        let is_fed = matches!(&signature.interface.inputs[..], [input] if input.key == "inputs");
        require!(is_fed, InvalidArgument: "the signature `{key}` must have the one input `inputs` to take examples");
        let outputs: Vec<&str> = signature.interface.outputs.iter().map(|output| output.key.as_str()).collect();
        let (fits, wanted) = match method {
            Method::Regress => (outputs == ["outputs"], "the one output `outputs`"),
            _ => (
                matches!(outputs[..], ["classes" | "scores"] | ["classes", "scores"]),
                "the outputs `classes`, `scores` or both",
            ),
        };
        require!(fits, InvalidArgument: "the signature `{key}` must have {wanted} to {}", method.name());
        self.version.call(signature, vec![Some(batch)], &[])
    }

    fn tasks(&self, request: proto::MultiInferenceRequest) -> Outcome<Job> {
        let model_of = |task: &proto::InferenceTask| task.model_spec.as_ref().map(|spec| spec.name.clone());
        let batch = self.batch(examples::of_input(request.input))?;
        let mut calls = SmallVec::<[Call; 1]>::new();
        let mut methods = Vec::new();
        for task in &request.tasks {
            require!(model_of(task) == model_of(&request.tasks[0]), InvalidArgument: "the tasks name different models");
            let Some(method @ (Method::Classify | Method::Regress)) = Method::of_signature(&task.method_name) else {
                refuse!(Unimplemented: "a task must classify or regress, but its method is `{}`", task.method_name)
            };
            let call = self.on_examples(method, key_in(&task.model_spec), batch.clone())?;
            let is_new = calls.iter().all(|earlier| earlier.signature.key != call.signature.key);
            require!(is_new, InvalidArgument: "two tasks name the signature `{}`", call.signature.key);
            calls.push(call);
            methods.push(method);
        }
        Ok(Job { calls, reply: Reply::Tasks(methods) })
    }
}

//! The parts of verifying that need no kernel, for a comparison that runs in TensorFlow.

use graphfuse::internal::format::{self, Feed};
use graphfuse::internal::verify::feeds::Generator;
use graphfuse::internal::verify::{self, Tolerance};
use graphfuse::{Result, Session, VerifyOptions};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{to_array, to_tensor};
use crate::errors::Outcome;
use crate::model::Model;
use crate::{interrupt, options};

/// A session that only hands its inputs back, and so can be planned whatever ops the model has.
fn echo(model: &graphfuse::Model, options: &VerifyOptions) -> Result<Session> {
    let (mut model, mut echoing) = (model.clone(), options.session.clone());
    let inputs = model.interface(&echoing.selection)?.inputs;
    if echoing.selection.outputs.is_empty() && echoing.selection.signature.is_none() {
        let keys = model.signatures.keys();
        echoing.selection.signature = keys.min_by_key(|key| *key != "serving_default").cloned();
    }
    echoing.selection.outputs = inputs.into_iter().map(|input| input.tensor).collect();
    model.initializers.clear();
    Session::unoptimized(&model, &echoing)
}

/// Gives each value in the user's requests the type of its input.
pub fn convert_requests(model: &graphfuse::Model, options: &mut VerifyOptions) -> Result<()> {
    if options.requests.is_empty() {
        return Ok(());
    }
    let session = echo(model, options)?;
    for (name, tensor) in options.requests.iter_mut().flatten() {
        let position = crate::session::input_position(&session, name)?;
        if let Some(dtype) = session.inputs()[position].dtype() {
            let converted = format::convert_to(tensor.clone(), dtype);
            *tensor = converted.map_err(|error| error.context(format_args!("the input `{name}`")))?;
        }
    }
    Ok(())
}

/// Lists of requests, each to be tried in order until the model answers one.
#[pyfunction]
pub fn generate_requests<'py>(model: &Model, options: &Bound<'py, PyAny>) -> Outcome<Vec<Vec<Bound<'py, PyDict>>>> {
    let (py, model, options) = (options.py(), model.0.clone(), options::for_verifying(options)?);
    let lists = interrupt::abandonable(py, move || {
        let key = options.session.selection.signature.as_deref().unwrap_or("serving_default");
        let warm_up = format::warm_up_feeds(&model, key, &options.session.limits)?;
        let mut lists: Vec<Vec<Feed>> = warm_up.into_iter().map(|request| vec![request]).collect();
        let generator = Generator::new(&model, &echo(&model, &options)?, &options.session)?;
        for (turn, &batch) in (0..).zip(if generator.has_large_rows() { &[2, 1][..] } else { &[1, 3, 7, 32] }) {
            lists.push(generator.until_accepted(options.seed.wrapping_add(turn), batch, |_| Ok(false))?);
        }
        Ok(lists)
    })?;
    let to_dict = |request: Feed| {
        let arrays = PyDict::new(py);
        for (name, tensor) in request {
            arrays.set_item(name, to_array(py, tensor)?)?;
        }
        Ok(arrays)
    };
    lists.into_iter().map(|list| list.into_iter().map(to_dict).collect()).collect()
}

/// The largest difference, and the first that is past the tolerance.
#[pyfunction]
#[pyo3(signature = (expected, found, rtol, atol))]
pub fn compare(
    expected: &Bound<PyAny>,
    found: &Bound<PyAny>,
    rtol: f64,
    atol: Option<f64>,
) -> Outcome<(f64, Option<String>)> {
    let read = |value| to_tensor(value, None, &|| "an output".into());
    let difference = verify::compare(&read(expected)?, &read(found)?, Tolerance { rtol, atol })?;
    Ok((difference.largest, difference.mismatch))
}

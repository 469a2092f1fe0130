//! Runs one op of the table on arrays.

use graphfuse::internal::ops::signature::ArgType;
use graphfuse::internal::ops::{self, Attr, Attrs, Environment, Fact, Setup, Site, Value};
use graphfuse::{DType, Error, Tensor};
use pyo3::prelude::*;

use crate::arrays::{to_array, to_tensor};
use crate::errors::Outcome;

/// `arguments` has one item for each input of the signature, which is a sequence where the input is a list.
#[pyfunction]
#[pyo3(signature = (op, arguments, attrs = Vec::new()))]
pub fn call_op<'py>(
    py: Python<'py>,
    op: &str,
    arguments: Vec<Bound<'py, PyAny>>,
    attrs: Vec<(String, i64)>,
) -> Outcome<Vec<Bound<'py, PyAny>>> {
    let def = ops::find(op).ok_or_else(|| Error::unsupported(format_args!("there is no op {op}")))?;
    let mut inputs: Vec<Tensor> = Vec::new();
    for (arg, argument) in def.inputs.iter().zip(arguments) {
        let wanted: Option<DType> = if let ArgType::Fixed(dtype) = arg.dtype { Some(dtype) } else { None };
        let values = if arg.count.is_some() { argument.try_iter()?.collect::<PyResult<_>>()? } else { vec![argument] };
        for value in values {
            inputs.push(to_tensor(&value, wanted, &|| format!("{op}: the input `{}`", arg.name))?);
        }
    }
    let mut attrs: Attrs = attrs.into_iter().map(|(name, value)| (name, Attr::Int(value))).collect();
    let outputs = py.detach(|| {
        let types: Vec<_> = inputs.iter().map(|input| Some(input.dtype())).collect();
        def.derive(&mut attrs, &types)?;
        let facts: Vec<Fact> = types.into_iter().map(|dtype| Fact::declared(dtype, None)).collect();
        let site = Site { def, attrs: &attrs, inputs: &facts.iter().collect::<Vec<_>>() };
        let values: Vec<Value> = inputs.iter().cloned().map(Value::from).collect();
        Setup { site, name: op, environment: &Environment::default(), outputs_read: &[] }.evaluate(&values)
    });
    let outputs = outputs.map_err(|error| error.context(op))?;
    outputs.into_iter().map(|output| to_array(py, output.into_tensor()?)).collect()
}

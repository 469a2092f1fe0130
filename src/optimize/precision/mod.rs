//! Narrows tables and layers, which is the one rewrite that changes answers, and so is never a default.
//!
//! The model is first optimized in float32, with every fusion and its weights as constants. `parts` finds what can be
//! narrow in that, `samples` calibrates and measures, and `budget` chooses. A second optimization clears away the float
//! weights, and lowers the lookups for a target that lacks them.

mod budget;
mod encoding;
mod layers;
mod moments;
mod outcome;
mod parts;
mod rounding;
mod rows;
mod samples;
mod seen;
mod tables;
mod tally;

use std::fmt;

pub use outcome::{NarrowPart, Narrowing, OutputError};

use self::parts::Parts;
use self::samples::Samples;
use super::{OptimizeOptions, Purpose, Report, rewrite};
use crate::error::{Error, Result, bail, ensure};
use crate::model::Model;
use crate::ops::Target;

/// The narrowest type that tables, weights and activations may take.
///
/// ```
/// assert_eq!("int8".parse(), Ok(graphfuse::Precision::Int8));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// Answers stay as they are.
    #[default]
    F32,
    /// Tables in bfloat16.
    Bf16,
    /// Tables, dense layers and convolutions in 8-bit integers.
    Int8,
}

impl Precision {
    /// The name that `--precision` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::Bf16 => "bf16",
            Self::Int8 => "int8",
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl std::str::FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match [Self::F32, Self::Bf16, Self::Int8].into_iter().find(|precision| precision.name() == name) {
            Some(precision) => Ok(precision),
            None => bail!(Usage: "`{name}` is not a precision; they are f32, bf16 and int8"),
        }
    }
}

/// In a SavedModel, all weights become constants before they are narrowed, and the large ones variables afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NarrowingStage {
    Before,
    After,
}

pub fn optimize(model: Model, options: &OptimizeOptions, purpose: Purpose) -> Result<(Model, Report)> {
    if options.precision == Precision::F32 {
        let is_plain = options.calibration.is_empty() && options.max_error.is_none();
        ensure!(is_plain, Usage: "calibration and a largest error are for the precisions bf16 and int8, and this is f32");
        return rewrite(model, options, purpose);
    }
    ensure!(
        !options.keep_variables,
        Usage: "a model in {} cannot keep its variables, since its weights are made from theirs", options.precision
    );
    ensure!(options.max_error.is_none_or(|error| error >= 0.0), Usage: "the largest error must be a number from 0 up");
    if purpose == Purpose::Explain {
        return rewrite(model, options, purpose);
    }
    let path = model.path.clone();
    narrow(model, options, purpose).map_err(|error| error.in_model(path.as_deref()))
}

fn narrow(model: Model, options: &OptimizeOptions, purpose: Purpose) -> Result<(Model, Report)> {
    let requests = samples::requests(&model, options)?;
    ensure!(
        options.max_error.is_none() || requests.is_some(),
        Usage: "an error can be held only against calibration feeds or warm-up requests, and there are none"
    );
    let has_objects = model.envelope.meta.as_ref().is_some_and(|meta| meta.has_object_graph());
    let drops_objects = has_objects && purpose == Purpose::Save && !options.serving_only && !options.freeze;
    let first = OptimizeOptions {
        target: Target::Graphfuse,
        serving_only: true,
        narrowing: Some(NarrowingStage::Before),
        ..options.clone()
    };
    let (wide, mut report) = rewrite(model, &first, purpose)?;
    report
        .notes
        .extend(drops_objects.then(|| "the object graph is dropped, since it would keep the float weights".into()));

    let samples =
        requests.map(|(interface, requests)| Samples::new(&wide, interface, requests, options)).transpose()?;
    let parts = Parts::find(wide, options, samples.as_ref(), &mut report.notes)?;
    let (chosen, narrowing) = budget::choose(&parts, samples.as_ref(), options)?;

    let second = OptimizeOptions {
        target: options.target,
        input_shapes: Vec::new(),
        set: Vec::new(),
        require: Vec::new(),
        max_rewrites: options.max_rewrites.map(|_| 0),
        dump: None,
        explain: false,
        narrowing: Some(NarrowingStage::After),
        ..first
    };
    let (narrow, last) = rewrite(parts.model_with(&chosen)?, &second, purpose)?;
    report.notes.extend(last.notes.into_iter().filter(|note| !report.notes.contains(note)).collect::<Vec<_>>());
    (report.target, report.ops_after, report.narrowing) = (last.target, last.ops_after, Some(narrowing));
    Ok((narrow, report))
}

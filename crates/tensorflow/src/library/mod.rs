//! The op library: registers each fused op of the op table with TensorFlow, with a shape function and a CPU kernel.

mod context;
mod definition;
mod kernel;
mod shapes;
mod tables;
mod weights;
mod workspace;

use std::sync::{LazyLock, Mutex, PoisonError};

use graphfuse::internal::ops::{self, OpDef};
use graphfuse::{Result, Target};

pub(crate) use workspace::lock;

use crate::api::{self, OpRegistry, Status, c_string, tf};

/// The ops that stock TensorFlow lacks, in order of name.
pub fn fused_ops() -> &'static [&'static OpDef] {
    static FUSED: LazyLock<Vec<&OpDef>> =
        LazyLock::new(|| ops::all().into_iter().filter(|def| def.target != Target::Tensorflow).collect());
    &FUSED
}

/// Registers the fused ops with the TensorFlow of this process.
///
/// An op that it already has stays as it is, kernel and all, since a second registration aborts the process.
pub fn register_ops() -> Result<()> {
    static REGISTERING: Mutex<()> = Mutex::new(());
    let _alone = REGISTERING.lock().unwrap_or_else(PoisonError::into_inner);
    api::load()?;
    let registry = OpRegistry::new(Vec::new())?;
    let mut missing = fused_ops().iter().enumerate().filter(|(_, def)| registry.find(def.name).is_none());
    missing.try_for_each(|(position, def)| register(position, def).map_err(|error| error.context(def.name)))
}

fn register(position: usize, def: &OpDef) -> Result<()> {
    let (api, name, status) = (tf(), c_string(def.name), Status::new());
    let (attrs, shape_function) = (definition::attrs(def)?, shapes::function(position)?);
    // SAFETY: each builder is used until the call that takes it, and all strings are copied.
    unsafe {
        let op = (api.TF_NewOpDefinitionBuilder)(name.as_ptr());
        for (add, specs) in [
            (api.TF_OpDefinitionBuilderAddInput, def.inputs.iter().map(definition::argument).collect()),
            (api.TF_OpDefinitionBuilderAddOutput, def.outputs.iter().map(definition::argument).collect()),
            (api.TF_OpDefinitionBuilderAddAttr, attrs),
        ] {
            specs.iter().for_each(|spec| add(op, c_string(spec).as_ptr()));
        }
        (api.TF_OpDefinitionBuilderSetShapeInferenceFunction)(op, shape_function);
        (api.TF_RegisterOpDefinition)(op, status.raw());
        status.check()?;
        let kernel =
            (api.TF_NewKernelBuilder)(name.as_ptr(), c"CPU".as_ptr(), kernel::create, kernel::compute, kernel::delete);
        (api.TF_RegisterKernelBuilder)(name.as_ptr(), kernel, status.raw());
    }
    status.check()
}

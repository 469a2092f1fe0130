//! One call of a kernel, as TensorFlow presents it.

use std::ffi::c_int;

use graphfuse::{DType, Error, Result};

use crate::api::{Buffer, ForeignTensor, Handle, Status, copy_tensor, tf};
use crate::proto::{ConfigProto, decode};

/// The steps in which TensorFlow folds constants. They have no configuration, and asking for it crashes.
const UNCONFIGURED_STEPS: std::ops::RangeInclusive<i64> = -16..=0;

/// A `TF_OpKernelContext`.
pub struct Context {
    raw: Handle,
    status: Status,
}

/// Keeps writers away from the variables that a call reads.
pub struct VariableLocks(Handle);

impl Drop for VariableLocks {
    fn drop(&mut self) {
        // SAFETY: this is the holder's only owner, and null is allowed.
        unsafe { (tf().TF_ReleaseVariableInputLockHolder)(self.0) };
    }
}

impl Context {
    /// # Safety
    ///
    /// `raw` is the context of a call that outlasts the result, and every index given to it is one of that node's.
    pub unsafe fn new(raw: Handle) -> Self {
        Self { raw, status: Status::new() }
    }

    pub fn input(&self, index: c_int) -> Result<ForeignTensor> {
        // SAFETY: the context is alive.
        self.take(|tensor| unsafe { (tf().TF_GetInput)(self.raw, index, tensor, self.status.raw()) })
    }

    /// Readies the variables behind these handles for reading in place, as `ResourceGather` does.
    pub fn lock_variables(&self, inputs: &[c_int]) -> Result<VariableLocks> {
        let (mut locks, exclusive, sparse) = (VariableLocks(std::ptr::null_mut()), false, true);
        // SAFETY: the context and the list are alive.
        unsafe {
            let lock = tf().TF_MaybeLockVariableInputMutexesInOrder;
            let (first, len) = (inputs.as_ptr(), inputs.len());
            lock(self.raw, exclusive, sparse, first, len, copy_tensor, &raw mut locks.0, self.status.raw());
        }
        self.status.check().map(|()| locks)
    }

    /// The value of a variable, without a copy.
    pub fn variable(&self, index: c_int, _locks: &VariableLocks) -> Result<ForeignTensor> {
        let (read, is_locked, is_variant, sparse) = (tf().TF_GetInputTensorFromVariable, true, false, true);
        // SAFETY: the context is alive, and the input is a handle.
        self.take(|tensor| unsafe {
            read(self.raw, index, is_locked, is_variant, sparse, copy_tensor, tensor, self.status.raw());
        })
    }

    fn take(&self, get: impl FnOnce(*mut Handle)) -> Result<ForeignTensor> {
        let mut handle = std::ptr::null_mut();
        get(&raw mut handle);
        // SAFETY: TensorFlow gives the tensor to its caller.
        let tensor = unsafe { ForeignTensor::own(handle) };
        self.status.check()?;
        tensor.ok_or_else(|| Error::invalid("an input has no value"))
    }

    pub fn output_type(&self, index: c_int) -> DType {
        // SAFETY: the context is alive.
        DType::from_code(unsafe { (tf().TF_ExpectedOutputDataType)(self.raw, index) })
    }

    pub fn set_output(&self, index: c_int, tensor: &ForeignTensor) -> Result<()> {
        // SAFETY: both are alive, and the context takes a reference of its own.
        unsafe { (tf().TF_SetOutput)(self.raw, index, tensor.raw(), self.status.raw()) };
        self.status.check()
    }

    /// `intra_op_parallelism_threads`, in which 0 leaves the choice open. `None` if this step cannot tell.
    pub fn configured_threads(&self) -> Option<usize> {
        let (status, mut config) = (Status::new(), Buffer::EMPTY);
        // SAFETY: the context is alive, and has a configuration in any other step.
        unsafe {
            if UNCONFIGURED_STEPS.contains(&(tf().TF_StepId)(self.raw)) {
                return None;
            }
            (tf().TF_GetSerializedConfigProto)(self.raw, &raw mut config, status.raw());
        }
        let config: ConfigProto = status.check().and_then(|()| decode(config.to_bytes())).ok()?;
        // A negative number asks for the caller's thread alone.
        Some(config.intra_op_parallelism_threads.try_into().unwrap_or(1))
    }

    pub fn fail(&self, error: &Error) {
        // SAFETY: both are alive, and the status is copied.
        unsafe { (tf().TF_OpKernelContext_Failure)(self.raw, Status::of(error).raw()) };
    }
}

//! Asks TensorFlow about its ops.

use graphfuse::Result;

use super::{Buffer, Handle, Status, c_string, tf};
use crate::proto::{OpDef, decode};

/// All registered ops, and the functions of one graph.
pub struct OpRegistry(Handle);

impl OpRegistry {
    /// `graph` is an encoded GraphDef, which may be empty.
    pub fn new(graph: Vec<u8>) -> Result<Self> {
        let status = Status::new();
        // SAFETY: the buffer outlives the call, which copies from it.
        let library = unsafe { (tf().TF_NewFunctionLibraryDefinition)(&Buffer::new(graph), status.raw()) };
        status.check().map(|()| Self(library))
    }

    pub fn find(&self, op: &str) -> Option<OpDef> {
        let (status, mut encoded) = (Status::new(), Buffer::EMPTY);
        // SAFETY: all four are alive, and the buffer is empty, as the call requires.
        unsafe { (tf().TF_LookUpOpDef)(self.0, c_string(op).as_ptr(), &raw mut encoded, status.raw()) };
        // A failed look-up leaves the status as it was.
        if encoded.contents().is_empty() { None } else { decode(encoded.to_bytes()).ok() }
    }
}

impl Drop for OpRegistry {
    fn drop(&mut self) {
        // SAFETY: this is its only owner.
        unsafe { (tf().TF_DeleteFunctionLibraryDefinition)(self.0) };
    }
}

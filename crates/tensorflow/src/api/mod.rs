//! TensorFlow's C API: the declarations, and owners for what it hands out.

mod functions;
mod op_registry;
mod tensor;

use std::ffi::{CStr, CString, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
pub use functions::{Handle, load, tf};
use graphfuse::{Error, ErrorKind, Result};
pub use op_registry::OpRegistry;
pub use tensor::{ForeignTensor, copy_tensor};

const OK: c_int = 0;
const INVALID_ARGUMENT: c_int = 3;
const RESOURCE_EXHAUSTED: c_int = 8;
const UNIMPLEMENTED: c_int = 12;

/// A `TF_Status`.
pub struct Status(Handle);

impl Status {
    pub fn new() -> Self {
        // SAFETY: takes no arguments.
        Self(unsafe { (tf().TF_NewStatus)() })
    }

    /// The failure by which Python raises the exception that the stock ops would.
    pub fn of(error: &Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Unsupported => UNIMPLEMENTED,
            ErrorKind::Limit => RESOURCE_EXHAUSTED,
            _ => INVALID_ARGUMENT,
        };
        let (status, message) = (Self::new(), c_string(&error.to_string()));
        // SAFETY: both are alive, and the message is copied.
        unsafe { (tf().TF_SetStatus)(status.0, code, message.as_ptr()) };
        status
    }

    pub fn raw(&self) -> Handle {
        self.0
    }

    /// The outcome of the last call that was given this status.
    pub fn check(&self) -> Result<()> {
        // SAFETY: the status is alive, and owns the message for as long as it is read.
        unsafe {
            match (tf().TF_GetCode)(self.0) {
                OK => Ok(()),
                _ => Err(Error::invalid(CStr::from_ptr((tf().TF_Message)(self.0)).to_string_lossy())),
            }
        }
    }
}

impl Drop for Status {
    fn drop(&mut self) {
        // SAFETY: this is its only owner.
        unsafe { (tf().TF_DeleteStatus)(self.0) };
    }
}

/// A `TF_Buffer`, which frees its contents when it is dropped.
#[repr(C)]
pub struct Buffer {
    data: *const u8,
    length: usize,
    deallocator: Option<unsafe extern "C" fn(*mut c_void, usize)>,
}

impl Buffer {
    pub const EMPTY: Self = Self { data: std::ptr::null(), length: 0, deallocator: None };

    pub fn new(contents: Vec<u8>) -> Self {
        unsafe extern "C" fn free(data: *mut c_void, length: usize) {
            // SAFETY: these are the parts of the box below, and a buffer is freed once.
            drop(unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(data.cast::<u8>(), length)) });
        }
        let length = contents.len();
        Self { data: Box::into_raw(contents.into_boxed_slice()).cast(), length, deallocator: Some(free) }
    }

    pub fn contents(&self) -> &[u8] {
        // SAFETY: whoever filled the buffer gave it this many bytes, until the deallocator runs.
        if self.length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.data, self.length) } }
    }

    pub fn to_bytes(&self) -> Bytes {
        Bytes::copy_from_slice(self.contents())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(free) = self.deallocator {
            // SAFETY: this is what `TF_DeleteBuffer` does.
            unsafe { free(self.data.cast_mut().cast(), self.length) };
        }
    }
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// Turns a panic into an error, since none may unwind into TensorFlow.
pub fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
        Err(Error::invalid(format_args!("a bug in graphfuse: {}", text.unwrap_or("it panicked"))))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error() {
        let error = guarded::<()>(|| panic!("row {} is missing", std::hint::black_box(3))).unwrap_err();
        assert_eq!(error.message(), "a bug in graphfuse: row 3 is missing");
    }

    #[test]
    fn without_tensorflow_there_is_an_error() {
        assert!(load().err().unwrap().message().contains("TensorFlow is not loaded"));
    }
}

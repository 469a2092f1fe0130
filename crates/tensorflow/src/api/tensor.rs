//! Tensors that cross the boundary. Numbers are shared in both directions, and strings are copied in.

use std::ffi::{c_int, c_void};

use bytes::Bytes;
use graphfuse::internal::tensor::{BufferPool, Shape};
use graphfuse::{DType, Error, Result, Tensor};

use super::{Handle, tf};

/// The size of a `TF_TString`.
const STRING_SIZE: usize = 24;

/// A `TF_Tensor`: one reference to a buffer.
pub struct ForeignTensor {
    handle: Handle,
    data: *mut u8,
    len: usize,
}

// SAFETY: TensorFlow counts the references to a buffer atomically, and any thread may drop one.
unsafe impl Send for ForeignTensor {}

impl ForeignTensor {
    /// # Safety
    ///
    /// `handle` is null, or a `TF_Tensor` that the caller gives up.
    pub unsafe fn own(handle: Handle) -> Option<Self> {
        // SAFETY: the tensor is alive.
        (!handle.is_null()).then(|| unsafe {
            Self { handle, data: (tf().TF_TensorData)(handle), len: (tf().TF_TensorByteSize)(handle) }
        })
    }

    /// Lends a tensor of numbers to TensorFlow. `owner` keeps it alive, and is dropped with TensorFlow's last reference.
    pub fn lend<T: AsRef<Tensor> + Send + 'static>(owner: T) -> Result<Self> {
        unsafe extern "C" fn release<T>(_: *mut c_void, _: usize, owner: *mut c_void) {
            // SAFETY: this is the box from below, and TensorFlow calls this once.
            drop(unsafe { Box::from_raw(owner.cast::<T>()) });
        }
        let tensor = owner.as_ref();
        if tensor.dtype().size().is_none() {
            return Err(Error::unsupported(format_args!("an output of {} is not supported", tensor.dtype())));
        }
        let dims: Vec<i64> = tensor.shape().iter().map(|&size| size as i64).collect();
        let (dtype, data, len) = (tensor.dtype().code(), tensor.bytes().as_ptr().cast_mut(), tensor.bytes().len());
        let owner = Box::into_raw(Box::new(owner)).cast();
        // SAFETY: the elements lie on the heap until `release` runs, and TensorFlow never reuses memory that it is lent.
        let lent = unsafe {
            let rank = dims.len() as c_int;
            Self::own((tf().TF_NewTensor)(dtype, dims.as_ptr(), rank, data.cast(), len, release::<T>, owner))
        };
        lent.ok_or_else(|| Error::invalid("TensorFlow refused an output"))
    }

    pub fn raw(&self) -> Handle {
        self.handle
    }

    pub fn into_tensor(self, pool: &mut BufferPool) -> Result<Tensor> {
        self.convert(pool, Bytes::from_owner)
    }

    /// Gives the reference up at once. Holding hundreds takes TensorFlow's allocator off its fast path.
    ///
    /// # Safety
    ///
    /// Something else keeps the buffer alive for as long as the result, or any clone of it, lives.
    pub unsafe fn into_borrowed_tensor(self, pool: &mut BufferPool) -> Result<Tensor> {
        // SAFETY: as above.
        self.convert(pool, |tensor| Bytes::from_static(unsafe { &*std::ptr::from_ref(tensor.as_ref()) }))
    }

    fn convert(self, pool: &mut BufferPool, share: impl FnOnce(Self) -> Bytes) -> Result<Tensor> {
        // SAFETY: the tensor is alive, and each axis is below its rank.
        let (dtype, shape) = unsafe {
            let axes = 0..(tf().TF_NumDims)(self.handle);
            let shape: Shape = axes.map(|axis| (tf().TF_Dim)(self.handle, axis) as usize).collect();
            (DType::from_code((tf().TF_TensorType)(self.handle)), shape)
        };
        if dtype != DType::String {
            return Tensor::from_bytes(dtype, &shape, share(self));
        }
        let mut strings = pool.string_buffer();
        for element in self.as_ref().chunks_exact(STRING_SIZE) {
            // SAFETY: the element is a `TF_TString`, whose bytes live as long as the tensor.
            strings.push(unsafe { string_bytes(element) })?;
        }
        pool.finish_strings(&shape, strings)
    }
}

/// # Safety
///
/// `element` is a `TF_TString`.
#[inline]
unsafe fn string_bytes(element: &[u8]) -> &[u8] {
    // TensorFlow's header inlines this layout into every user: a short string follows four times its length.
    if cfg!(target_endian = "little") && element[0].is_multiple_of(4) {
        return &element[1..][..usize::from(element[0] / 4)];
    }
    // SAFETY: as above.
    unsafe {
        match (tf().TF_StringGetSize)(element.as_ptr()) {
            0 => &[],
            size => std::slice::from_raw_parts((tf().TF_StringGetDataPointer)(element.as_ptr()), size),
        }
    }
}

impl AsRef<[u8]> for ForeignTensor {
    fn as_ref(&self) -> &[u8] {
        if self.len == 0 || self.data.is_null() {
            &[]
        } else {
            // SAFETY: the buffer has this many bytes, and lives as long as this reference to it.
            unsafe { std::slice::from_raw_parts(self.data, self.len) }
        }
    }
}

impl Drop for ForeignTensor {
    fn drop(&mut self) {
        // SAFETY: this is its only owner.
        unsafe { (tf().TF_DeleteTensor)(self.handle) };
    }
}

/// What TensorFlow calls to give a variable a buffer of its own, before rows are first read from it in place.
///
/// # Safety
///
/// Both are tensors of one type and shape, which the caller gives up.
pub unsafe extern "C" fn copy_tensor(_context: Handle, source: Handle, target: Handle) {
    // SAFETY: as above. The target is new, so the two do not overlap, and only numbers can be copied by their bytes.
    unsafe {
        if let (Some(source), Some(target)) = (ForeignTensor::own(source), ForeignTensor::own(target))
            && source.len == target.len
            && source.len > 0
            && DType::from_code((tf().TF_TensorType)(source.handle)).size().is_some()
        {
            std::ptr::copy_nonoverlapping(source.data, target.data, source.len);
        }
    }
}

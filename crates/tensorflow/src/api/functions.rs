//! Finds the C functions in the TensorFlow that this process has loaded.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use graphfuse::{Error, Result};

use super::{Buffer, c_string};

/// A pointer to any of TensorFlow's opaque types.
pub type Handle = *mut c_void;

/// Python loads these privately, so their symbols are not in the global scope.
const LIBRARIES: [&CStr; 2] = [c"libtensorflow_framework.so.2", c"libtensorflow_cc.so.2"];

type Text = *const c_char;
type CopyTensor = unsafe extern "C" fn(Handle, Handle, Handle);
type FreeTensor = unsafe extern "C" fn(*mut c_void, usize, *mut c_void);
type Create = unsafe extern "C" fn(Handle) -> *mut c_void;
type Compute = unsafe extern "C" fn(*mut c_void, Handle);
type Delete = unsafe extern "C" fn(*mut c_void);

macro_rules! functions {
    ($(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        #[allow(non_snake_case)]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Api {
            fn find(address_of: impl Fn(&str) -> Result<*mut c_void>) -> Result<Self> {
                Ok(Self {
                    // SAFETY: the address is not null, and the type is the one in TensorFlow's header.
                    $($name: unsafe {
                        std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($argument),*) $(-> $result)?>(
                            address_of(stringify!($name))?,
                        )
                    },)*
                })
            }
        }
    };
}

functions! {
    fn TF_NewStatus() -> Handle;
    fn TF_DeleteStatus(Handle);
    fn TF_SetStatus(Handle, c_int, Text);
    fn TF_GetCode(Handle) -> c_int;
    fn TF_Message(Handle) -> Text;
    fn TF_DeleteBuffer(*mut Buffer);

    fn TF_NewTensor(c_int, *const i64, c_int, *mut c_void, usize, FreeTensor, *mut c_void) -> Handle;
    fn TF_DeleteTensor(Handle);
    fn TF_TensorType(Handle) -> c_int;
    fn TF_NumDims(Handle) -> c_int;
    fn TF_Dim(Handle, c_int) -> i64;
    fn TF_TensorByteSize(Handle) -> usize;
    fn TF_TensorData(Handle) -> *mut u8;
    fn TF_StringGetDataPointer(*const u8) -> *const u8;
    fn TF_StringGetSize(*const u8) -> usize;

    fn TF_NewOpDefinitionBuilder(Text) -> Handle;
    fn TF_OpDefinitionBuilderAddInput(Handle, Text);
    fn TF_OpDefinitionBuilderAddOutput(Handle, Text);
    fn TF_OpDefinitionBuilderAddAttr(Handle, Text);
    fn TF_OpDefinitionBuilderSetShapeInferenceFunction(Handle, unsafe extern "C" fn(Handle, Handle));
    fn TF_RegisterOpDefinition(Handle, Handle);
    fn TF_NewFunctionLibraryDefinition(*const Buffer, Handle) -> Handle;
    fn TF_DeleteFunctionLibraryDefinition(Handle);
    fn TF_LookUpOpDef(Handle, Text, *mut Buffer, Handle);

    fn TF_NewShapeHandle() -> Handle;
    fn TF_DeleteShapeHandle(Handle);
    fn TF_NewDimensionHandle() -> Handle;
    fn TF_DeleteDimensionHandle(Handle);
    fn TF_DimensionHandleValue(Handle) -> i64;
    fn TF_ShapeInferenceContextNumInputs(Handle) -> i64;
    fn TF_ShapeInferenceContextGetInput(Handle, c_int, Handle, Handle);
    fn TF_ShapeInferenceContextRank(Handle, Handle) -> i64;
    fn TF_ShapeInferenceContextDim(Handle, Handle, i64, Handle);
    fn TF_ShapeInferenceContextScalar(Handle) -> Handle;
    fn TF_ShapeInferenceContextVectorFromSize(Handle, usize) -> Handle;
    fn TF_ShapeInferenceContextConcatenateShapes(Handle, Handle, Handle, Handle, Handle);
    fn TF_ShapeInferenceContextSetOutput(Handle, c_int, Handle, Handle);
    fn TF_ShapeInferenceContextSetUnknownShape(Handle, Handle);

    fn TF_NewKernelBuilder(Text, Text, Create, Compute, Delete) -> Handle;
    fn TF_RegisterKernelBuilder(Text, Handle, Handle);
    fn TF_OpKernelConstruction_GetNodeDef(Handle, Handle) -> *mut Buffer;
    fn TF_OpKernelConstruction_Failure(Handle, Handle);
    fn TF_OpKernelContext_Failure(Handle, Handle);
    fn TF_StepId(Handle) -> i64;
    fn TF_GetSerializedConfigProto(Handle, *mut Buffer, Handle);
    fn TF_GetInput(Handle, c_int, *mut Handle, Handle);
    fn TF_ExpectedOutputDataType(Handle, c_int) -> c_int;
    fn TF_SetOutput(Handle, c_int, Handle, Handle);
    fn TF_MaybeLockVariableInputMutexesInOrder(Handle, bool, bool, *const c_int, usize, CopyTensor, *mut Handle, Handle);
    fn TF_GetInputTensorFromVariable(Handle, c_int, bool, bool, bool, CopyTensor, *mut Handle, Handle);
    fn TF_ReleaseVariableInputLockHolder(Handle);

    fn TF_GetFetchNodesListSize(Handle, *mut c_int, *mut usize, Handle);
    fn TF_GetFetchNodesList(Handle, *mut *const u8, *mut usize, c_int, *mut u8, usize, Handle);
    fn TF_GetNodesToPreserveListSize(Handle, *mut c_int, *mut usize, Handle);
    fn TF_GetNodesToPreserveList(Handle, *mut *const u8, *mut usize, c_int, *mut u8, usize, Handle);
}

static API: OnceLock<Api> = OnceLock::new();

/// Looks the functions up, once. This never loads TensorFlow itself.
pub fn load() -> Result<&'static Api> {
    if let Some(api) = API.get() {
        return Ok(api);
    }
    // SAFETY: the name is a C string, and no code runs, since the library is not loaded here.
    let opened = LIBRARIES.map(|name| unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) });
    let libraries: Vec<Handle> = opened.into_iter().filter(|library| !library.is_null()).collect();
    if libraries.is_empty() {
        return Err(Error::unsupported("TensorFlow is not loaded in this process as libtensorflow_framework.so.2"));
    }
    let api = Api::find(|name| {
        // SAFETY: the library stays open for good.
        let mut addresses = libraries.iter().map(|&library| unsafe { libc::dlsym(library, c_string(name).as_ptr()) });
        let missing =
            || Error::unsupported(format_args!("this TensorFlow has no {name}; graphfuse needs 2.15 or later"));
        addresses.find(|address| !address.is_null()).ok_or_else(missing)
    })?;
    Ok(API.get_or_init(|| api))
}

/// The functions, for code that can run only after [`load`].
#[inline]
pub fn tf() -> &'static Api {
    API.get().expect("nothing is registered before the functions are found")
}

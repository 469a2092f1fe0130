//! What Grappler calls.

use std::ffi::{c_char, c_int, c_void};
use std::io::Write;

use graphfuse::internal::format;
use graphfuse::{OptimizeOptions, Result};
use prost::Message;

use super::item::Item;
use super::{OPTIONS, REWRITES, rewrite};
use crate::api::{self, Buffer, Handle, OpRegistry, Status, guarded};
use crate::library::lock;
use crate::proto::{GraphDef, GraphFunctions, decode};

/// `TP_Optimizer`.
#[repr(C)]
struct Optimizer {
    struct_size: usize,
    ext: *mut c_void,
    create: Option<unsafe extern "C" fn() -> *mut c_void>,
    optimize: Option<unsafe extern "C" fn(*mut c_void, *const Buffer, Handle, *mut Buffer, Handle)>,
    destroy: Option<unsafe extern "C" fn(*mut c_void)>,
}

/// `TP_OptimizerRegistrationParams`.
#[repr(C)]
pub struct Registration {
    struct_size: usize,
    ext: *mut c_void,
    version: [i32; 3],
    device_type: *const c_char,
    /// Left as TensorFlow filled it, so that all its own optimizers stay on.
    configs: *mut c_void,
    optimizer: *mut Optimizer,
}

/// # Safety
///
/// Only TensorFlow's loader of pluggable devices calls this, with structures that it has made.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_InitGraph(registration: *mut Registration, _status: Handle) {
    // SAFETY: as above.
    unsafe {
        (*registration).device_type = c"CPU".as_ptr();
        (*(*registration).optimizer).optimize = Some(optimize);
    }
}

unsafe extern "C" fn optimize(
    _: *mut c_void,
    graph: *const Buffer,
    item: Handle,
    result: *mut Buffer,
    _status: Handle,
) {
    // SAFETY: Grappler keeps the graph and the item alive for this call.
    let graph = unsafe { &*graph };
    let options = lock(&OPTIONS).clone();
    // SAFETY: as above.
    let fused = options.map_or(Ok(None), |options| guarded(|| fuse(graph, &unsafe { read_item(item) }?, &options)));
    let fused = fused.unwrap_or_else(|error| {
        // There is nowhere left to report a failure to log.
        let _ = writeln!(std::io::stderr(), "graphfuse: a graph was left as it is: {error}");
        None
    });
    // SAFETY: the result is an empty buffer, which Grappler frees.
    unsafe { result.write(Buffer::new(fused.unwrap_or_else(|| graph.contents().to_vec()))) };
}

fn fuse(encoded: &Buffer, item: &Item, options: &OptimizeOptions) -> Result<Option<Vec<u8>>> {
    let encoded = encoded.to_bytes();
    let (nodes, functions): (GraphDef, GraphFunctions) = (decode(encoded.clone())?, decode(encoded)?);
    if !rewrite::has_candidates(&nodes)? {
        return Ok(None);
    }
    let (mut model, functions) = (format::from_bytes(nodes.encode_to_vec())?, functions.encode_to_vec());
    let registry = OpRegistry::new(functions.clone())?;
    let Some(report) = rewrite::rewrite(&mut model, item, options, &|op| registry.find(op))? else { return Ok(None) };
    let fused = [format::to_bytes(&model)?, functions].concat();
    report.rewrites().for_each(|(rule, count)| *lock(&REWRITES).entry(rule.to_owned()).or_default() += count);
    Ok(Some(fused))
}

/// # Safety
///
/// `item` is a live `TF_GrapplerItem`.
unsafe fn read_item(item: Handle) -> Result<Item> {
    let (api, status) = (api::load()?, Status::new());
    let read = |measure: unsafe extern "C" fn(_, _, _, _), copy: unsafe extern "C" fn(_, _, _, _, _, _, _)| {
        let (mut count, mut size): (c_int, usize) = (0, 0);
        // SAFETY: the item is alive.
        unsafe { measure(item, &raw mut count, &raw mut size, status.raw()) };
        status.check()?;
        let (mut starts, mut storage) = (vec![std::ptr::null::<u8>(); count as usize], vec![0; size]);
        let mut lengths = vec![0; count as usize];
        // SAFETY: the lists are as long as the first call asked.
        unsafe {
            copy(item, starts.as_mut_ptr(), lengths.as_mut_ptr(), count, storage.as_mut_ptr(), size, status.raw())
        };
        status.check()?;
        let name = |(start, length): (*const u8, usize)| {
            String::from_utf8_lossy(&storage[start.addr() - storage.as_ptr().addr()..][..length]).into_owned()
        };
        Result::Ok(starts.into_iter().zip(lengths).map(name).collect())
    };
    Ok(Item {
        fetches: read(api.TF_GetFetchNodesListSize, api.TF_GetFetchNodesList)?,
        preserved: read(api.TF_GetNodesToPreserveListSize, api.TF_GetNodesToPreserveList)?,
    })
}

//! The one TensorFlow kernel behind every fused op. It reads which op it is from its node, and runs that op's own.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use bytes::Bytes;
use graphfuse::internal::format;
use graphfuse::internal::kernels::denormals::FlushDenormals;
use graphfuse::internal::ops::{
    Attr, Attrs, CONSTANT_WEIGHTS, Call, Environment, Fact, Inputs, Kernel, OpDef, Setup, Site, Value, WEIGHTED_OPS,
};
use graphfuse::{DType, Error, Result, Tensor};
use prost::Message;

use super::context::Context;
use super::tables::Watch;
use super::weights::WeightCache;
use super::workspace::{self, Workspace};
use crate::api::{ForeignTensor, Handle, Status, guarded, tf};
use crate::proto::{GraphDef, NodeDef, decode};

/// The input that each of [`WEIGHTED_OPS`] packs.
const WEIGHTS: usize = 1;

pub unsafe extern "C" fn create(construction: Handle) -> *mut c_void {
    let made = guarded(|| {
        let status = Status::new();
        // SAFETY: the construction is alive, and the buffer is ours to read and to delete.
        let node = unsafe {
            let buffer = (tf().TF_OpKernelConstruction_GetNodeDef)(construction, status.raw());
            status.check()?;
            let node = (*buffer).to_bytes();
            (tf().TF_DeleteBuffer)(buffer);
            node
        };
        FusedNode::read(node)
    });
    match made {
        Ok(node) => Box::into_raw(Box::new(node)).cast(),
        Err(error) => {
            // SAFETY: both are alive, and the status is copied.
            unsafe { (tf().TF_OpKernelConstruction_Failure)(construction, Status::of(&error).raw()) };
            std::ptr::null_mut()
        }
    }
}

pub unsafe extern "C" fn compute(node: *mut c_void, context: Handle) {
    // SAFETY: TensorFlow computes only with a node that `create` made, and with that node's context.
    let (node, context) = unsafe { (&*node.cast::<FusedNode>(), Context::new(context)) };
    if let Err(error) = guarded(|| Workspace::with(|workspace| node.run(&context, workspace))) {
        context.fail(&error);
    }
}

pub unsafe extern "C" fn delete(node: *mut c_void) {
    if !node.is_null() {
        // SAFETY: this is the box from `create`, and no call is running.
        drop(unsafe { Box::from_raw(node.cast::<FusedNode>()) });
    }
}

struct FusedNode {
    name: String,
    def: &'static OpDef,
    attrs: Attrs,
    /// The type of each input, as the kernel gets it.
    facts: Vec<Fact>,
    slots: Vec<u32>,
    /// The inputs that are handles, each to a variable that holds a table.
    handles: Vec<c_int>,
    output_count: usize,
    environment: OnceLock<Environment>,
    unpacked: OnceLock<Result<Box<dyn Kernel>>>,
    packed: Option<WeightCache<Box<dyn Kernel>>>,
    /// One for each input of a lookup.
    tables: Vec<Watch>,
}

impl FusedNode {
    fn read(encoded: Bytes) -> Result<Self> {
        let mut node: NodeDef = decode(encoded)?;
        let inputs = std::mem::take(&mut node.input);
        let alone = GraphDef { node: vec![node.encode_to_vec().into()], versions: None };
        let graph = format::from_bytes(alone.encode_to_vec())?.graph;
        let read = &graph[graph.require(&node.name)?];
        let def = read.def().ok_or_else(|| Error::unsupported(format_args!("{} is not a fused op", node.op)))?;
        let mut attrs = read.attrs.clone();

        let types = input_types(def, &attrs)?;
        let handles =
            (0..).zip(&types).filter(|(_, dtype)| **dtype == Some(DType::Resource)).map(|(at, _)| at).collect();
        attrs.retain(|_, attr| {
            read_through_handles(attr);
            true
        });
        // A session can feed even a Const, which it then replaces by a node whose name starts with an underscore.
        let is_fed = inputs.get(WEIGHTS).is_some_and(|source| source.starts_with('_'));
        let is_constant = attrs.get(CONSTANT_WEIGHTS) == Some(&Attr::Bool(true)) && !is_fed;
        let facts: Vec<Fact> = input_types(def, &attrs)?.into_iter().map(|dtype| Fact::declared(dtype, None)).collect();
        let has_weights = WEIGHTED_OPS.contains(&def.name) && facts[WEIGHTS].dtype == Some(DType::F32);
        let reads_tables = ["Lookup", "Gather", "Stitch"].iter().any(|word| def.name.contains(word));
        Ok(Self {
            tables: facts.iter().filter(|_| reads_tables).map(|_| Watch::default()).collect(),
            name: node.name,
            slots: (0..facts.len() as u32).collect(),
            output_count: read.output_count(),
            environment: OnceLock::new(),
            unpacked: OnceLock::new(),
            packed: has_weights.then(|| WeightCache::new(is_constant)),
            def,
            attrs,
            facts,
            handles,
        })
    }

    fn run(&self, context: &Context, workspace: &mut Workspace) -> Result<()> {
        let environment = self.environment.get_or_init(|| Environment {
            threads: workspace::threads(context.configured_threads().unwrap_or(0)),
            limits: workspace::no_limits(),
            ..Environment::default()
        });
        let locks = (!self.handles.is_empty()).then(|| context.lock_variables(&self.handles)).transpose()?;
        let unpacked = || self.unpacked.get_or_init(|| self.prepare(environment, None)).as_ref().map_err(Clone::clone);
        let only_borrows = self.packed.is_none() && unpacked()?.only_borrows();
        let mut inputs: Vec<Value> = Vec::with_capacity(self.slots.len());
        for index in 0..self.slots.len() as c_int {
            let pool = &mut workspace.pool;
            inputs.push(Value::from(match &locks {
                Some(locks) if self.handles.binary_search(&index).is_ok() => {
                    context.variable(index, locks)?.into_tensor(pool)?
                }
                // SAFETY: the context holds its inputs until the call ends, and such a kernel keeps none of them.
                _ if only_borrows => unsafe { context.input(index)?.into_borrowed_tensor(pool)? },
                _ => context.input(index)?.into_tensor(pool)?,
            }));
        }
        self.tables.iter().zip(inputs.iter().flat_map(Value::tensor)).for_each(|(watch, input)| watch.see(input));

        let _flush = FlushDenormals::enable();
        let pack = |weights: &Tensor| self.prepare(environment, Some((&inputs, weights)));
        let cache = self.packed.as_ref().filter(|cache| cache.is_constant() || !self.has_few_rows(&inputs));
        let packed = cache.map(|cache| cache.get(inputs[WEIGHTS].tensor()?, pack)).transpose()?.flatten();
        let kernel = packed.as_deref().map_or_else(unpacked, Ok)?;
        let (mut outputs, arguments) = (Vec::with_capacity(self.output_count), Inputs::new(&inputs, &self.slots));
        kernel.run(&mut Call::new(arguments, &mut outputs, &mut workspace.pool, &environment.threads))?;
        inputs.into_iter().flat_map(Value::into_tensor).for_each(|tensor| workspace.pool.recycle(tensor));
        self.hand_over(outputs, context, workspace)
    }

    /// Comparing a matrix with a copy takes longer than multiplying a few rows by it as it lies.
    fn has_few_rows(&self, inputs: &[Value]) -> bool {
        self.def.name == "GraphfuseDense" && matches!(inputs[0].tensor().map(Tensor::shape), Ok([..=8, _]))
    }

    fn prepare(&self, environment: &Environment, call: Option<(&[Value], &Tensor)>) -> Result<Box<dyn Kernel>> {
        let mut facts = self.facts.clone();
        if let Some((inputs, weights)) = call {
            facts[WEIGHTS] = Fact::of_constant(weights.clone().into());
            // A filter is packed for a number of input channels, and a kernel checks that number on each call.
            if let (Some(&channels), rank) = (inputs[0].tensor()?.shape().last(), inputs[0].tensor()?.rank())
                && self.def.name == "GraphfuseConv"
            {
                facts[0].set_rank(rank);
                facts[0].shape.iter_mut().flat_map(|dims| dims.last_mut()).for_each(|last| *last = channels.into());
            }
        }
        let inputs: Vec<&Fact> = facts.iter().collect();
        let site = Site { def: self.def, attrs: &self.attrs, inputs: &inputs };
        Setup { site, name: &self.name, environment, outputs_read: &[] }.prepare()
    }

    /// TensorFlow aborts on an output of the wrong type, and on one too many.
    fn hand_over(&self, outputs: Vec<Value>, context: &Context, workspace: &Workspace) -> Result<()> {
        if outputs.len() != self.output_count {
            return Err(Error::invalid(format_args!("{} outputs were made, not {}", outputs.len(), self.output_count)));
        }
        for (index, output) in (0..).zip(outputs) {
            let (tensor, wanted) = (output.into_tensor()?, context.output_type(index));
            if tensor.dtype() != wanted {
                return Err(Error::invalid(format_args!("the output {index} is {}, not {wanted}", tensor.dtype())));
            }
            context.set_output(index, &ForeignTensor::lend(workspace.loan(tensor))?)?;
        }
        Ok(())
    }
}

fn input_types(def: &OpDef, attrs: &Attrs) -> Result<Vec<Option<DType>>> {
    let mut types = Vec::new();
    for arg in &def.inputs {
        types.extend((0..def.arg_len(arg, attrs)?).map(|index| def.arg_type(arg, index, attrs)));
    }
    Ok(types)
}

/// The kernel gets each variable's value in place of its handle.
fn read_through_handles(attr: &mut Attr) {
    match attr {
        Attr::Type(dtype @ DType::Resource) => *dtype = DType::F32,
        Attr::List(items) => items.iter_mut().for_each(read_through_handles),
        _ => {}
    }
}

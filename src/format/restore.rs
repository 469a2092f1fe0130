//! Which checkpoint entry each variable and table gets.
//!
//! Neither a variable's name nor the object graph tells that for every export. The restore graph does, so it is
//! followed here without being run: from each `RestoreV2`, through copies and calls, to the node that stores the value.

use smol_str::SmolStr;

use super::checkpoint;
use crate::error::{Result, ensure};
use crate::graph::{Graph, Node, NodeId, Port, split_tensor_name};
use crate::limits::Limits;
use crate::model::{Checkpoint, Function, Model, RestoredTable};
use crate::ops::{Effect, FunctionRef, resource_name};
use crate::tensor::{Constant, DType};

/// Bounds the nodes that are followed, since functions that each call the next twice multiply them.
const MOST_STEPS: usize = 10_000_000;

/// One tensor that the restore graph reads.
#[derive(Clone, Debug, PartialEq)]
pub struct Read {
    pub key: Vec<u8>,
    /// Empty for the whole tensor, or else its shape and a part of it, as in `8 4 0,3:-`.
    pub slice: String,
    pub dtype: DType,
}

/// What the restore graph stores through one handle of the main graph.
#[derive(Clone, Debug)]
pub struct Restored {
    /// The name of the node that gives the handle.
    pub handle: SmolStr,
    pub op: SmolStr,
    /// A variable's value, or a table's keys and values.
    pub reads: Vec<Read>,
}

/// What a model's restore op does.
#[derive(Clone, Debug, Default)]
pub struct Restoring {
    pub stores: Vec<Restored>,
    /// Whether it also does something that could not be followed, such as filling a custom op's resource.
    pub does_more: bool,
}

#[derive(Clone, Debug)]
enum Traced {
    Handle(NodeId),
    Read(Read),
    Literal(Constant),
    Unknown,
}

pub fn trace(model: &Model, limits: &Limits) -> Result<Restoring> {
    let restore_op =
        model.envelope.meta.as_ref().map(|meta| meta.saver()).transpose()?.flatten().map(|saver| saver.restore_op);
    let mut tracer = Tracer { model, limits, steps: 0, restoring: Restoring::default() };
    if let Some(root) = restore_op.and_then(|name| model.graph.find(split_tensor_name(&name).0)) {
        tracer.walk(&model.graph, vec![root], &[], 0)?;
    }
    Ok(tracer.restoring)
}

/// Gives the model its checkpoint, and its variables and tables their values.
pub(super) fn attach(model: &mut Model, checkpoint: Checkpoint, limits: &Limits) -> Result<()> {
    for restored in trace(model, limits)?.stores {
        let node = &model.graph[model.graph.require(&restored.handle)?];
        let values = restored.reads.iter().map(|read| checkpoint::constant(&checkpoint, read, limits));
        let values =
            values.collect::<Result<Vec<_>>>().map_err(|error| node.blame(error.in_file(&checkpoint.index_file.0)))?;
        match &values[..] {
            [value] => drop(model.variables.insert(resource_name(&node.attrs, node.name()), value.clone())),
            [keys, values] => {
                let (handle, keys, values) = (node.name().clone(), keys.clone(), values.clone());
                model.tables.push(RestoredTable { handle, import_op: restored.op, keys, values });
            }
            _ => {}
        }
    }
    model.envelope.checkpoint = Some(checkpoint);
    Ok(())
}

struct Tracer<'a> {
    model: &'a Model,
    limits: &'a Limits,
    steps: usize,
    restoring: Restoring,
}

impl<'a> Tracer<'a> {
    /// Follows what `roots` depend on, and returns what each `_Retval` among them gets.
    fn walk(&mut self, graph: &Graph, roots: Vec<NodeId>, args: &[Traced], depth: usize) -> Result<Vec<Traced>> {
        self.limits.check_call_depth(depth)?;
        self.steps += graph.id_bound();
        ensure!(depth == 0 || self.steps <= MOST_STEPS, Limit: "restoring takes more than {MOST_STEPS} steps");
        let mut values: Vec<Vec<Traced>> = vec![Vec::new(); graph.id_bound()];
        let value = |values: &[Vec<Traced>], port: &Port| {
            values[port.node.index()].get(port.index as usize).cloned().unwrap_or(Traced::Unknown)
        };
        for id in graph.order_from(roots.iter().copied(), |_| true)? {
            let node = &graph[id];
            let inputs: Vec<Traced> = node.inputs().iter().map(|port| value(&values, port)).collect();
            values[id.index()] = match node.op() {
                "_Arg" => {
                    node.attr("index").ok().and_then(|index: usize| args.get(index)).cloned().into_iter().collect()
                }
                "Const" => node.attr::<&Constant>("value").ok().cloned().map(Traced::Literal).into_iter().collect(),
                "Identity" | "IdentityN" | "_Retval" => inputs,
                "RestoreV2" => reads(node, &inputs).map_err(|error| node.blame(error))?,
                "Assign" | "AssignVariableOp" | "LookupTableImport" | "LookupTableImportV2" => {
                    self.store(node, &inputs)
                }
                _ => match self.callee(node) {
                    Some(function) => {
                        let roots = [function.results(), function.effects()].concat();
                        self.walk(function.body(), roots, &inputs, depth + 1)?
                    }
                    None if depth == 0 && node.effect() == Effect::Handle => vec![Traced::Handle(id)],
                    None => {
                        self.restoring.does_more |= matches!(node.effect(), Effect::Writes | Effect::Calls);
                        Vec::new()
                    }
                },
            };
        }
        let results = roots.iter().filter(|&&id| graph[id].op() == "_Retval");
        Ok(results.map(|id| value(&values, &id.port(0))).collect())
    }

    fn callee(&self, node: &Node) -> Option<&'a Function> {
        let name = match node.op() {
            "PartitionedCall" | "StatefulPartitionedCall" => &node.attr::<&FunctionRef>("f").ok()?.name,
            op => op,
        };
        self.model.functions.get(name).map(|function| &**function)
    }

    fn store(&mut self, node: &Node, inputs: &[Traced]) -> Vec<Traced> {
        let read = |input: &Traced| if let Traced::Read(read) = input { Some(read.clone()) } else { None };
        if let [Traced::Handle(handle), stored @ ..] = inputs
            && let Some(reads) = stored.iter().map(read).collect()
        {
            let handle = self.model.graph[*handle].name().clone();
            self.restoring.stores.push(Restored { handle, op: node.op().into(), reads });
        } else {
            self.restoring.does_more = true;
        }
        Vec::new()
    }
}

fn reads(node: &Node, inputs: &[Traced]) -> Result<Vec<Traced>> {
    let [_, Traced::Literal(keys), Traced::Literal(slices)] = inputs else { return Ok(Vec::new()) };
    let dtypes: Vec<DType> = node.attr("dtypes")?;
    ensure!(keys.len() == dtypes.len() && slices.len() == dtypes.len(), "its names, slices and types differ in number");
    let specs = keys.tensor()?.strings()?.iter().zip(slices.tensor()?.strings()?.iter()).zip(dtypes);
    let read = |((key, slice), dtype): ((&[u8], &[u8]), DType)| {
        Traced::Read(Read { key: key.to_vec(), slice: String::from_utf8_lossy(slice).into_owned(), dtype })
    };
    Ok(specs.map(read).collect())
}

//! What is known about a model's variables and tables once it has been restored and initialized.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use smol_str::SmolStr;

use super::usage::{Usage, handles, is_reference_variable, is_variable, resource};
use crate::error::{ErrorKind, Result, bail, ensure};
use crate::exec::{Session, SessionOptions};
use crate::format::restore::Restoring;
use crate::graph::{Graph, Node, NodeId, Port, split_tensor_name};
use crate::model::{Endpoint, Interface, Model, RestoredTable};
use crate::ops::{Attrs, Contents, Fact, attrs};
use crate::optimize::{Boundary, OptimizeOptions, Optimizer, Purpose};
use crate::tensor::{Constant, DType, Source, Tensor};

/// A larger vocabulary stays in its file, since its keys as constants would take several times the room.
const LARGEST_FOLDED_ASSET: usize = 16 << 20;

/// The contents of what the initializers fill and the callers use, and of the restored tables that they use.
#[derive(Default)]
pub struct Snapshot {
    pub variables: BTreeMap<SmolStr, Constant>,
    pub tables: BTreeMap<SmolStr, RestoredTable>,
    /// The tables that were not read, and which only the initializers can therefore fill.
    pub left_in_files: BTreeSet<SmolStr>,
}

#[derive(Default)]
pub struct State {
    /// What the callers do.
    usage: Usage,
    /// What the callers used before any rewrite.
    first_used: BTreeSet<SmolStr>,
    /// What other signatures write if they share the state, and what the methods of a TF2 export write.
    pub written_elsewhere: BTreeSet<SmolStr>,
    /// What the initializers do.
    setup: Usage,
    /// The values on which rewrites may depend, each with whether one has looked at it.
    values: BTreeMap<SmolStr, (Constant, Arc<AtomicBool>)>,
    /// The tables on whose contents rewrites may depend.
    known_tables: BTreeSet<SmolStr>,
    /// Missing if the initializers cannot be run here, or give something else each time.
    pub snapshot: Option<Snapshot>,
}

impl State {
    pub fn new(model: &Model, boundary: &Boundary, optimizer: &mut Optimizer, restoring: &Restoring) -> Result<Self> {
        let options = optimizer.options;
        if handles(&model.graph).next().is_none() && model.initializers.is_empty() {
            return Ok(Self { snapshot: Some(Snapshot::default()), ..Self::default() });
        }
        let usage = Usage::of(model, super::called_nodes(model, boundary)?, &options.limits)?;
        let initializers =
            model.initializers.iter().map(|name| model.graph.require(name)).collect::<Result<Vec<_>>>()?;
        let setup = Usage::of(model, initializers.clone(), &options.limits)?;
        let mut state = Self { first_used: usage.used.clone(), usage, setup, ..Self::default() };
        if options.shares_state {
            let outputs = model.signatures.values().flat_map(|signature| &signature.outputs);
            let called = outputs.filter_map(|output| model.graph.find(split_tensor_name(&output.tensor).0));
            state.written_elsewhere = Usage::of(model, called.collect(), &options.limits)?.written;
        }
        for store in restoring.stores.iter().filter(|_| model.envelope.checkpoint.is_none()) {
            ensure!(
                !state.usage.used.contains(&resource(&model.graph[model.graph.require(&store.handle)?])),
                "`{}` comes from a checkpoint, but the checkpoint's .index file is missing",
                store.handle
            );
        }
        let stays_export = model.envelope.export.is_some() && !options.freeze && optimizer.purpose != Purpose::Run;
        let keeps_assets = stays_export || (optimizer.purpose == Purpose::Run && !options.reads_every_vocabulary);
        let left_in_files =
            if keeps_assets { tables_beside_large_assets(model, &initializers) } else { BTreeSet::new() };
        match state.take_snapshot(model, &initializers, left_in_files, options) {
            Ok(snapshot) => state.snapshot = Some(snapshot),
            // Every loader runs a SavedModel's init op, so none could load this one.
            Err(error)
                if error.kind() == ErrorKind::Invalid && model.envelope.export.is_some() && !restoring.does_more =>
            {
                return Err(error);
            }
            Err(error) => {
                optimizer.report.notes.push(format!("no rewrite depends on what the init op sets up: {error}"))
            }
        }
        if restoring.does_more {
            optimizer.report.notes.push("restoring takes ops that are not understood, so no variable is folded".into());
        } else if !options.keep_variables {
            state.learn_values(&model.variables);
        }
        let tables = state.snapshot.iter().flat_map(|snapshot| snapshot.tables.keys().cloned());
        // A SavedModel's init op reads whatever its assets hold by then, and no loader could tell that they changed.
        let mut replaceable = BTreeSet::new();
        if options.keep_variables || stays_export {
            replaceable = tables_from_files(model, &initializers);
        }
        let restored = model.tables.iter().filter_map(|table| model.graph.find(&table.handle));
        replaceable.extend(restored.filter(|_| options.keep_variables).map(|id| resource(&model.graph[id])));
        state.known_tables = tables.filter(|name| !replaceable.contains(name) && !restoring.does_more).collect();
        Ok(state)
    }

    fn learn_values(&mut self, variables: &BTreeMap<SmolStr, Constant>) {
        for (name, value) in variables {
            let was_read = Arc::<AtomicBool>::default();
            let watched = Constant::lazy(value.dtype(), value.shape(), Watched(value.clone(), was_read.clone()));
            self.values.insert(name.clone(), (watched, was_read));
        }
    }

    /// Runs the initializers, and reads what they have set up.
    fn take_snapshot(
        &self,
        model: &Model,
        initializers: &[NodeId],
        left_in_files: BTreeSet<SmolStr>,
        options: &OptimizeOptions,
    ) -> Result<Snapshot> {
        ensure!(!self.setup.is_random, Unsupported: "it draws random numbers");
        ensure!(self.setup.named_in_functions.is_disjoint(&self.usage.used), Unsupported: "its functions make their own handles");
        let mut snapshot = Snapshot { left_in_files, ..Snapshot::default() };
        for table in &model.tables {
            let name = resource(&model.graph[model.graph.require(&table.handle)?]);
            snapshot.tables.extend(self.uses(&name).then(|| (name, table.clone())));
        }
        let named = handles(&model.graph).map(|(id, node)| (resource(node), id));
        let mut wanted: BTreeMap<SmolStr, NodeId> =
            named.filter(|(name, _)| self.uses(name) && self.setup.written.contains(name)).collect();
        let needed = model.graph.ancestors(initializers.iter().copied(), |_| true);
        if wanted.is_empty() && model.graph.nodes().all(|(id, node)| !needed[id.index()] || node.def().is_some()) {
            return Ok(snapshot);
        }
        wanted.retain(|name, _| !snapshot.left_in_files.contains(name));

        let mut setup = model.clone();
        setup.graph.prune(initializers.iter().chain(wanted.values()).copied());
        setup.graph.analyze()?;
        let mut outputs = Vec::new();
        for &id in wanted.values() {
            let reader = add_reader(&mut setup.graph, id, "snapshot")?;
            outputs.extend(setup.graph.outputs(reader).map(|port| Endpoint::named(&setup.graph.tensor_name(port))));
        }
        let (limits, allowed_folders) = (options.limits.clone(), options.allowed_folders.clone());
        let session_options = SessionOptions { threads: 1, limits, allowed_folders, ..SessionOptions::default() };
        let session = Session::plan(&setup, Interface { inputs: Vec::new(), outputs }, &session_options)?;
        let mut results = session.call(None::<&Tensor>)?.into_iter().map(Constant::from);
        for (name, id) in wanted {
            let node = &model.graph[id];
            match (results.next(), (!is_variable(node)).then(|| results.next())) {
                (Some(value), None) => drop(snapshot.variables.insert(name, value)),
                (Some(keys), Some(Some(values))) => {
                    let (handle, import_op) = (node.name().clone(), table_op("LookupTableImport", node).into());
                    snapshot.tables.insert(name, RestoredTable { handle, import_op, keys, values });
                }
                _ => bail!(Unsupported: "`{}` could not be read", node.name()),
            }
        }
        Ok(snapshot)
    }

    /// Says that the snapshot now stands in for the initializers. Rewrites may depend on these of its values.
    pub fn forget_initializers(&mut self, variables: &BTreeMap<SmolStr, Constant>) {
        self.setup = Usage::default();
        self.learn_values(variables);
    }

    pub fn is_empty(&self) -> bool {
        self.first_used.is_empty()
    }

    pub fn uses(&self, resource: &SmolStr) -> bool {
        self.usage.used.contains(resource)
    }

    /// Whether the callers use it, or the initializers as long as those remain.
    pub fn is_needed(&self, resource: &SmolStr) -> bool {
        self.uses(resource) || self.setup.used.contains(resource)
    }

    pub fn handles_named_in_functions(&self, graph: &Graph) -> Vec<SmolStr> {
        let is_named =
            |name: SmolStr| [&self.usage, &self.setup].iter().any(|usage| usage.named_in_functions.contains(&name));
        handles(graph).filter(|(_, node)| is_named(resource(node))).map(|(_, node)| node.name().clone()).collect()
    }

    /// Gives each handle that no caller writes through the fact of what it refers to.
    pub fn assume(&self, graph: &mut Graph, boundary: &Boundary) {
        let fed: BTreeSet<&str> = boundary.feeds.iter().map(|feed| split_tensor_name(&feed.tensor).0).collect();
        let unfed = handles(graph).filter(|(_, node)| !fed.contains(node.name().as_str()));
        let facts: Vec<_> = unfed.filter_map(|(id, node)| Some((id, self.fact(node)?))).collect();
        facts.iter().for_each(|(id, fact)| graph.assume(*id, fact));
    }

    fn fact(&self, node: &Node) -> Option<Fact> {
        let name = resource(node);
        let is_written = self.usage.written.contains(&name) || self.written_elsewhere.contains(&name);
        if is_written || (is_variable(node) && self.setup.written.contains(&name)) {
            return None;
        }
        let contents = if is_variable(node) {
            let dtype: DType = node.attr("dtype").ok()?;
            let value = match self.values.get(&name) {
                Some((value, _)) => Some(Fact::of_constant(value.clone())).filter(|_| value.dtype() == dtype)?,
                // The old op writes an unknown shape as that of a scalar.
                None => Fact::declared(
                    Some(dtype),
                    node.attr::<Option<&[i64]>>("shape")
                        .ok()?
                        .filter(|sizes| !sizes.is_empty() || node.op() != "Variable"),
                ),
            };
            if is_reference_variable(node) {
                return Some(value);
            }
            Contents::Variable { value, read_only: true }
        } else if matches!(node.op(), "HashTable" | "HashTableV2" | "MutableHashTable" | "MutableHashTableV2") {
            let snapshot = self.snapshot.as_ref()?;
            let list = |dtype| Fact::declared(node.attr(dtype).ok(), Some(&[-1]));
            let [keys, values] = match snapshot.tables.get(&name) {
                Some(table) if self.known_tables.contains(&name) => {
                    [&table.keys, &table.values].map(|part| Fact::of_constant(part.clone()))
                }
                None if !snapshot.left_in_files.contains(&name) => return None,
                _ => ["key_dtype", "value_dtype"].map(list),
            };
            Contents::FixedTable { keys, values }
        } else {
            return None;
        };
        Some(Fact { contents: Some(Arc::new(contents)), ..Fact::UNKNOWN })
    }

    /// Takes what the callers do after a round of rewrites, and says whether they now only read something more.
    pub fn update(&mut self, mut usage: Usage) -> bool {
        // Rewrites add no writer, so a handle that a new op takes is still only read.
        usage.written.retain(|name| self.usage.written.contains(name));
        let is_freed = self.usage.written.difference(&usage.written).any(|name| usage.used.contains(name));
        self.usage = usage;
        is_freed
    }

    /// The variables that the callers no longer read, or whose values a rewrite has looked at.
    pub fn folded_variables(&self) -> Vec<String> {
        let values = self.values.iter().filter(|(name, _)| self.first_used.contains(*name));
        let folded = values.filter(|(name, (_, was_read))| was_read.load(Relaxed) || !self.uses(name));
        folded.map(|(name, _)| name.to_string()).collect()
    }
}

/// A variable's value that notes when it is read.
struct Watched(Constant, Arc<AtomicBool>);

impl Source for Watched {
    fn load(&self) -> Result<Tensor> {
        self.1.store(true, Relaxed);
        self.0.tensor().cloned()
    }

    fn stored_bytes(&self) -> usize {
        self.0.stored_bytes()
    }
}

/// The tables whose initializers read an asset or a variable.
pub fn tables_from_files(model: &Model, initializers: &[NodeId]) -> BTreeSet<SmolStr> {
    let graph = &model.graph;
    let mut tables = BTreeSet::new();
    let mut is_replaceable = vec![false; graph.id_bound()];
    for id in graph.order_from(initializers.iter().copied(), |_| true).unwrap_or_default() {
        let node = &graph[id];
        let is_asset = model.assets.iter().any(|(tensor, _)| split_tensor_name(tensor).0 == node.name());
        is_replaceable[id.index()] =
            is_asset || is_variable(node) || node.sources().any(|source| is_replaceable[source.index()]);
        if is_replaceable[id.index()] {
            tables.extend(node.inputs().iter().map(|input| resource(&graph[input.node])));
        }
    }
    tables
}

/// The fixed tables that may be filled from a large asset. A TF2 export passes its assets' names through variables, which
/// hides which table reads which.
fn tables_beside_large_assets(model: &Model, initializers: &[NodeId]) -> BTreeSet<SmolStr> {
    let files = model.readable_files(&[]).own;
    let is_large = |path| files.get(path).is_some_and(|content| content.len() > LARGEST_FOLDED_ASSET);
    if !model.assets.iter().any(|(_, path)| is_large(path)) {
        return BTreeSet::new();
    }
    let from_files = tables_from_files(model, initializers);
    let fixed = handles(&model.graph).filter(|(_, node)| matches!(node.op(), "HashTable" | "HashTableV2"));
    fixed.map(|(_, node)| resource(node)).filter(|name| from_files.contains(name)).collect()
}

/// The form of a table op that takes this node's kind of handle.
fn table_op(op: &str, handle: &Node) -> String {
    let is_reference = handle.def().is_some_and(|def| def.outputs.iter().any(|output| output.is_ref));
    if is_reference { op.to_owned() } else { format!("{op}V2") }
}

/// Adds a node that gives a variable's value, or a table's keys and values.
pub fn add_reader(graph: &mut Graph, handle: NodeId, name: &str) -> Result<NodeId> {
    let node = &graph[handle];
    let dtype = |name| node.attr::<DType>(name).map_err(|error| node.blame(error));
    let (op, attrs) = match node.op() {
        _ if is_reference_variable(node) => ("Identity".into(), Attrs::new()),
        "VarHandleOp" => ("ReadVariableOp".into(), attrs! { dtype: dtype("dtype")? }),
        _ => {
            (table_op("LookupTableExport", node), attrs! { Tkeys: dtype("key_dtype")?, Tvalues: dtype("value_dtype")? })
        }
    };
    graph.refresh(handle);
    graph.add(name, &op, &[handle.port(0)], attrs)
}

/// Adds a node that stores a variable's value, or a table's keys and values.
pub fn add_writer(graph: &mut Graph, handle: NodeId, name: &str, contents: &[Port]) -> Result<NodeId> {
    let op = match &graph[handle] {
        node if is_reference_variable(node) => "Assign".into(),
        node if is_variable(node) => "AssignVariableOp".into(),
        node => table_op("LookupTableImport", node),
    };
    // A variable that was made with `validate_shape=False` may hold any shape.
    let attrs = if op == "Assign" {
        attrs! { validate_shape: false }
    } else {
        Attrs::new()
    };
    graph.refresh(handle);
    graph.add(name, &op, &[&[handle.port(0)], contents].concat(), attrs)
}

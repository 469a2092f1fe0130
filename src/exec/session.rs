//! A model that is ready to run: its plan, its state, and the names of its inputs and outputs.

use std::borrow::Borrow;
use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::machine::Machine;
use super::order::Request;
use super::plan::{Program, UNREAD};
use super::prepare::KernelCache;
use super::workspace::{Workspace, Workspaces};
use super::{Outputs, PlanDescription, RunOptions, SessionOptions, TensorInfo, planner};
use crate::error::{Error, Result, bail, ensure, suggest};
use crate::graph::{Graph, Port};
use crate::kernels::denormals::FlushDenormals;
use crate::model::{Endpoint, Interface, Library, Model};
use crate::ops::{Effect, Environment, Value};
use crate::tensor::{Constant, Tensor};

/// Callers who leave out inputs in more ways than this get a new plan for each call.
const MOST_VARIANTS: usize = 64;

/// A model, planned once and then run by any number of threads at once, over one copy of its weights.
///
/// A failed run leaves the session usable, and an idle session uses no CPU.
///
/// ```
/// # let session = graphfuse::internal::exec::example_session();
/// use graphfuse::Tensor;
///
/// let x = Tensor::new(&[1, 2], &[1.0f32, 2.0])?;
/// std::thread::scope(|scope| {
///     for _ in 0..4 {
///         scope.spawn(|| assert!(session.run([("x", &x)]).is_ok()));
///     }
/// });
/// # Ok::<(), graphfuse::Error>(())
/// ```
pub struct Session {
    inputs: Vec<TensorInfo>,
    outputs: Arc<[TensorInfo]>,
    input_positions: FxHashMap<String, usize>,
    /// What stands in for each input that is left out, where that is a constant.
    defaults: Vec<Option<Constant>>,
    environment: Environment,
    /// The plan for calls that feed every input which the graph would otherwise compute.
    main: Executable,
    /// Present if there are such inputs.
    variants: Option<Variants>,
}

struct Executable {
    program: Program,
    workspaces: Workspaces,
}

/// Plans that compute some of the inputs themselves, made when a call first leaves those out.
struct Variants {
    graph: Graph,
    library: Library,
    request: Request,
    kernels: KernelCache,
    /// The positions of the inputs that the graph can compute.
    computable: Vec<usize>,
    by_omitted: RwLock<FxHashMap<Vec<usize>, Arc<Executable>>>,
}

impl Session {
    /// Plans a model as it is written, with no rewrite, and runs its initializers.
    pub fn unoptimized(model: &Model, options: &SessionOptions) -> Result<Self> {
        let planned = model.interface(&options.selection).and_then(|interface| Self::plan(model, interface, options));
        planned.map_err(|error| model.path.iter().fold(error, |error, path| error.in_file(path)))
    }

    /// Plans one interface of a model. The selection in `options` plays no part.
    pub(crate) fn plan(model: &Model, interface: Interface, options: &SessionOptions) -> Result<Self> {
        let environment = options.environment(model);
        for (name, value) in &model.variables {
            environment.resources.variable(name)?.write(value.clone());
        }
        initialize(model, &environment)?;

        let Interface { mut inputs, outputs } = interface;
        let mut graph = model.graph.clone();
        let mut request = prepare_graph(&mut graph, &inputs, &outputs)?;
        for id in request.needed(&graph)? {
            if graph[id].effect() == Effect::Input && graph[id].inputs().is_empty() {
                inputs.push(Endpoint::named(graph[id].name()));
                request.arguments.push(Some(id.port(0)));
            }
        }
        let kernels = KernelCache::default();
        let main = Executable::new(planner::plan(&graph, &model.functions, &request, &kernels, &environment)?);

        let ports: Vec<Port> = request.arguments.iter().flatten().copied().collect();
        let defaults: Vec<_> = ports.iter().map(|&port| constant_default(&graph, port)).collect();
        let has_no_source =
            |port: Port| graph[port.node].effect() == Effect::Input && graph[port.node].inputs().is_empty();
        let is_read = |position: usize| main.program.plans[0].arguments[position] != UNREAD;
        let describe = |(position, (endpoint, &port))| {
            TensorInfo::new(endpoint, graph.fact(port), has_no_source(port) && is_read(position))
        };
        let inputs: Vec<TensorInfo> = inputs.into_iter().zip(&ports).enumerate().map(describe).collect();
        let outputs = outputs.into_iter().zip(&request.results);
        let outputs = outputs.map(|(endpoint, &port)| TensorInfo::new(endpoint, graph.fact(port), false)).collect();
        let input_positions = positions_by_name(&graph, &inputs, &ports);
        let computable: Vec<usize> =
            (0..ports.len()).filter(|&at| !has_no_source(ports[at]) && defaults[at].is_none()).collect();
        let variants = (!computable.is_empty()).then(|| Variants {
            graph,
            library: model.functions.clone(),
            request,
            kernels,
            computable,
            by_omitted: RwLock::default(),
        });
        Ok(Self { inputs, outputs, input_positions, defaults, environment, main, variants })
    }

    /// The inputs, in the order in which [`Self::call`] takes them.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.inputs
    }

    /// The outputs, in the order in which [`Self::call`] gives them.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.outputs
    }

    /// Computes the outputs from feeds, each named by its key in the signature or by its tensor's name.
    pub fn run(&self, feeds: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>) -> Result<Outputs> {
        self.run_with(feeds, &RunOptions::default())
    }

    /// Like [`Self::run`], with a deadline or a flag that cancels it.
    pub fn run_with(
        &self,
        feeds: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>,
        options: &RunOptions,
    ) -> Result<Outputs> {
        let feeds = self.in_order(feeds)?;
        let tensors = self.call_with(feeds.iter().map(Option::as_ref), options)?;
        Ok(Outputs { infos: self.outputs.clone(), tensors })
    }

    /// Computes the outputs from one feed for each of [`Self::inputs`], with no lookup by name.
    ///
    /// An input that is not required may be `None`, or be left off the end.
    ///
    /// ```
    /// # let session = graphfuse::internal::exec::example_session();
    /// let x = graphfuse::Tensor::new(&[1, 2], &[1.0f32, 2.0])?;
    /// assert_eq!(session.call([&x])?[0].shape(), [1, 2]);
    /// # Ok::<(), graphfuse::Error>(())
    /// ```
    pub fn call<'a>(&self, feeds: impl IntoIterator<Item = impl Into<Option<&'a Tensor>>>) -> Result<Vec<Tensor>> {
        self.call_with(feeds, &RunOptions::default())
    }

    /// Like [`Self::call`], with a deadline or a flag that cancels it.
    pub fn call_with<'a>(
        &self,
        feeds: impl IntoIterator<Item = impl Into<Option<&'a Tensor>>>,
        options: &RunOptions,
    ) -> Result<Vec<Tensor>> {
        self.evaluate(&feeds.into_iter().map(Into::into).collect::<SmallVec<[_; 256]>>(), options)
    }

    /// Puts named feeds in the order that [`Self::call`] takes.
    #[doc(hidden)]
    pub fn in_order(
        &self,
        feeds: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>,
    ) -> Result<Vec<Option<Tensor>>> {
        let mut ordered = vec![None; self.inputs.len()];
        for (name, tensor) in feeds {
            let name = name.as_ref();
            let Some(&position) = self.input_positions.get(name) else {
                bail!("the model has no input `{name}`{}", suggest(name, self.inputs.iter().map(TensorInfo::name)))
            };
            ensure!(ordered[position].replace(tensor.borrow().clone()).is_none(), "the input `{name}` is fed twice");
        }
        Ok(ordered)
    }

    /// The steps of a call that feeds every input.
    #[doc(hidden)]
    pub fn describe(&self) -> PlanDescription {
        PlanDescription::of(&self.main.program)
    }

    fn evaluate(&self, feeds: &[Option<&Tensor>], options: &RunOptions) -> Result<Vec<Tensor>> {
        let (given, count) = (feeds.len(), self.inputs.len());
        ensure!(given <= count, "the model has {count} inputs, but was fed {given}");
        let feed = |position: usize| feeds.get(position).copied().flatten();
        let variant =
            self.variants.as_ref().map(|variants| variants.find(feed, &self.environment)).transpose()?.flatten();
        let executable = variant.as_deref().unwrap_or(&self.main);
        let slots = &executable.program.plans[0].arguments;
        let is_missing = |at: &usize| feed(*at).is_none() && slots[*at] != UNREAD && self.defaults[*at].is_none();
        let argument = |position: usize| match (feed(position), &self.defaults[position]) {
            (Some(tensor), _) => {
                self.inputs[position].check(tensor)?;
                self.environment.limits.check_rank(tensor.rank())?;
                Ok(tensor.clone().into())
            }
            _ if slots[position] == UNREAD => Ok(Value::Dead),
            (None, Some(default)) => Ok(default.tensor()?.clone().into()),
            // Two keys of a signature may stand for one tensor.
            _ if (0..count).any(|other| slots[other] == slots[position] && feed(other).is_some()) => Ok(Value::Dead),
            _ => Err(missing_inputs((0..count).filter(is_missing).map(|at| &self.inputs[at]))),
        };
        executable.run(&self.environment, options, (0..count).map(argument), |position, value| match value {
            Value::Tensor(tensor) => Ok(tensor),
            other => other
                .into_tensor()
                .map_err(|e| e.context(format_args!("the output `{}`", self.outputs[position].name()))),
        })
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("inputs", &self.inputs).field("outputs", &self.outputs).finish_non_exhaustive()
    }
}

impl Executable {
    fn new(program: Program) -> Self {
        Self { program, workspaces: Workspaces::default() }
    }

    fn run(
        &self,
        environment: &Environment,
        options: &RunOptions,
        arguments: impl Iterator<Item = Result<Value>>,
        result: impl Fn(usize, Value) -> Result<Tensor>,
    ) -> Result<Vec<Tensor>> {
        let run = |workspace: &mut Workspace| {
            for argument in arguments {
                workspace.transfer.push(argument?);
            }
            let _flush = FlushDenormals::enable();
            workspace.begin_run();
            Machine::new(&self.program, environment, options, workspace).run_main()?;
            let mut results = Vec::with_capacity(workspace.transfer.len());
            for (position, value) in workspace.transfer.drain(..).enumerate() {
                results.push(result(position, value)?);
            }
            Ok(results)
        };
        let make = || Workspace::new(&self.program, &environment.limits);
        self.workspaces.with(make, |workspace| {
            let results = run(workspace);
            workspace.end_run();
            results
        })
    }
}

impl Variants {
    fn find<'a>(
        &self,
        feed: impl Fn(usize) -> Option<&'a Tensor>,
        environment: &Environment,
    ) -> Result<Option<Arc<Executable>>> {
        let omitted: SmallVec<[usize; 32]> = self.computable.iter().copied().filter(|&at| feed(at).is_none()).collect();
        if omitted.is_empty() {
            return Ok(None);
        }
        if let Some(found) = self.by_omitted.read().unwrap_or_else(PoisonError::into_inner).get(&omitted[..]) {
            return Ok(Some(found.clone()));
        }
        let mut request = self.request.clone();
        omitted.iter().for_each(|&position| request.arguments[position] = None);
        let program = planner::plan(&self.graph, &self.library, &request, &self.kernels, environment)?;
        let executable = Arc::new(Executable::new(program));
        let mut known = self.by_omitted.write().unwrap_or_else(PoisonError::into_inner);
        if known.len() < MOST_VARIANTS {
            known.insert(omitted.to_vec(), executable.clone());
        }
        Ok(Some(executable))
    }
}

/// Finds the ports of an interface, and derives the facts that hold whatever is fed there.
fn prepare_graph(graph: &mut Graph, inputs: &[Endpoint], outputs: &[Endpoint]) -> Result<Request> {
    let mut port_of = |endpoint: &Endpoint| {
        let port = graph.tensor(&endpoint.tensor)?;
        graph.ensure_port(port).map(|()| port)
    };
    let arguments = inputs.iter().map(|input| port_of(input).map(Some)).collect::<Result<Vec<_>>>()?;
    let results = outputs.iter().map(port_of).collect::<Result<_>>()?;
    arguments.iter().flatten().for_each(|port| graph.mark_fed(port.node));
    graph.analyze()?;
    Ok(Request { arguments, results, targets: Vec::new() })
}

/// Fills tables and the like, with the path of each asset fed.
fn initialize(model: &Model, environment: &Environment) -> Result<()> {
    if model.initializers.is_empty() && model.tables.is_empty() {
        return Ok(());
    }
    let mut model = model.clone();
    model.import_restored_tables()?;
    let mut graph = std::mem::take(&mut model.graph);
    let assets: Vec<_> = model.assets.iter().filter(|(tensor, _)| graph.tensor(tensor).is_ok()).collect();
    let endpoints: Vec<Endpoint> = assets.iter().map(|(tensor, _)| Endpoint::named(tensor)).collect();
    let mut request = prepare_graph(&mut graph, &endpoints, &[])?;
    request.targets = model.initializers.iter().map(|name| graph.require(name)).collect::<Result<_>>()?;
    let program = planner::plan(&graph, &model.functions, &request, &KernelCache::default(), environment)?;
    let paths =
        assets.iter().map(|(_, path)| Ok(Tensor::from_strings(&[], [path.as_os_str().as_encoded_bytes()])?.into()));
    Executable::new(program).run(environment, &RunOptions::default(), paths, |_, value| value.into_tensor()).map(drop)
}

/// The value of an input that is not fed, if no step is needed for it and it has the shape that kernels count on.
fn constant_default(graph: &Graph, port: Port) -> Option<Constant> {
    let node = &graph[port.node];
    let ("PlaceholderWithDefault", &[source], []) = (node.op(), node.inputs(), node.controls()) else { return None };
    let is_plain = graph[source.node].op() == "Const" && graph[source.node].controls().is_empty();
    let value = graph.value(source).filter(|value| is_plain && !value.is_large_splat())?;
    let info = TensorInfo::new(Endpoint::named(node.name()), graph.fact(port), false);
    info.check(value.tensor().ok()?).ok().map(|()| value.clone())
}

/// A key wins over a tensor's name.
fn positions_by_name(graph: &Graph, inputs: &[TensorInfo], ports: &[Port]) -> FxHashMap<String, usize> {
    let spellings = |port: Port| [graph.tensor_name(port), format!("{}:{}", graph[port.node].name(), port.index)];
    let tensors = ports.iter().enumerate().flat_map(|(position, &port)| spellings(port).map(|name| (name, position)));
    tensors.chain(inputs.iter().enumerate().map(|(position, input)| (input.name().to_owned(), position))).collect()
}

#[cold]
fn missing_inputs<'a>(inputs: impl Iterator<Item = &'a TensorInfo>) -> Error {
    let listed: Vec<String> = inputs.map(|input| format!("`{input}`")).collect();
    let (noun, verb) = if listed.len() == 1 { ("input", "was") } else { ("inputs", "were") };
    Error::invalid(format_args!("the {noun} {} {verb} not fed", listed.join(", ")))
}

/// A session that gives its input `x` back as `y`, for the examples in the documentation.
pub fn example_session() -> Session {
    use crate::ops::{Attr, attrs};
    let mut model = Model::default();
    let attrs = attrs! { dtype: crate::DType::F32, shape: Attr::Shape(Some(vec![-1, 2])) };
    let x = model.graph.add("x", "Placeholder", &[], attrs).expect("the node is valid");
    model.graph.add("y", "Identity", &[x.port(0)], attrs! {}).expect("the node is valid");
    Session::unoptimized(&model, &SessionOptions::default()).expect("the graph is valid")
}

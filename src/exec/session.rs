//! A model that is ready to run: its plan, its state, and the names of its inputs and outputs.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::blame::blame;
use super::executable::{Executable, Setting, initialize};
use super::order::{Request, is_placeholder};
use super::plan::UNREAD;
use super::prepare::KernelCache;
use super::variants::{Fallback, Variants};
use super::{Outputs, PlanDescription, RunOptions, Runtime, SessionOptions, TensorInfo, planner};
use crate::error::{Error, Result, bail, ensure, suggest};
use crate::graph::{Graph, Port};
use crate::limits::Limits;
use crate::model::{Endpoint, Interface, Model};
use crate::tensor::Tensor;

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
    /// The inputs as the readers of feeds take them.
    endpoints: Vec<Endpoint>,
    input_positions: FxHashMap<String, usize>,
    fallbacks: Vec<Fallback>,
    setting: Arc<Setting>,
    /// The plan for calls that feed every input which the graph would otherwise compute.
    main: Executable,
    /// Present if there are such inputs.
    variants: Option<Variants>,
    changes_state: bool,
}

impl Session {
    /// Plans a model as it is written, with no rewrite, and runs its initializers.
    pub fn unoptimized(model: &Model, options: &SessionOptions) -> Result<Self> {
        let planned = model.interface(&options.selection).and_then(|interface| Self::plan(model, interface, options));
        planned.map_err(|error| error.in_model(model.path.as_deref()))
    }

    /// Plans one interface of a model, with state of its own. The selection in `options` plays no part.
    pub(crate) fn plan(model: &Model, interface: Interface, options: &SessionOptions) -> Result<Self> {
        let setting = Setting::new(Runtime::shared(options.threads), model, options);
        initialize(model, &setting)?;
        Self::plan_in(Arc::new(setting), model, interface)
    }

    pub(super) fn plan_in(setting: Arc<Setting>, model: &Model, interface: Interface) -> Result<Self> {
        let Interface { inputs: mut endpoints, outputs } = interface;
        let changes_state = model.changes_state(outputs.iter().map(|output| output.tensor.as_str()));
        let mut graph = model.graph.clone();
        let mut request = Request::between(&mut graph, &endpoints, &outputs)?;
        for id in request.needed(&graph)?.into_iter().filter(|&id| is_placeholder(&graph[id])) {
            endpoints.push(Endpoint::named(graph[id].name()));
            request.arguments.push(Some(id.port(0)));
        }
        let kernels = KernelCache::default();
        let main = Executable::new(planner::plan(&graph, &model.functions, &request, &kernels, &setting.environment)?);

        let fallbacks = Fallback::of_each(&graph, &model.functions, &request)?;
        let ports: Vec<Port> = request.arguments.iter().flatten().copied().collect();
        let describe = |(position, endpoint): (usize, Endpoint)| {
            let is_required = matches!(fallbacks[position], Fallback::None) && main.arguments()[position] != UNREAD;
            TensorInfo::new(endpoint, graph.fact(ports[position]), is_required)
        };
        let inputs: Vec<TensorInfo> = endpoints.into_iter().enumerate().map(describe).collect();
        let outputs = outputs.into_iter().zip(&request.results);
        Ok(Self {
            outputs: outputs.map(|(endpoint, &port)| TensorInfo::new(endpoint, graph.fact(port), false)).collect(),
            endpoints: inputs.iter().map(|input| input.endpoint.clone()).collect(),
            input_positions: positions_by_name(&graph, &inputs, &ports),
            variants: Variants::new(graph, &model.functions, request, kernels, &fallbacks),
            inputs,
            fallbacks,
            setting,
            main,
            changes_state,
        })
    }

    /// The inputs, in the order in which [`Self::call`] takes them.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.inputs
    }

    /// The outputs, in the order in which [`Self::call`] gives them.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.outputs
    }

    /// The threads on which it runs.
    pub fn runtime(&self) -> &Runtime {
        &self.setting.runtime
    }

    /// Computes the outputs from feeds, each named by its key in the signature or by its tensor's name.
    ///
    /// Where a node fails on one row of a batch, the error names the row and the input.
    pub fn run(&self, feeds: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>) -> Result<Outputs> {
        self.run_with(feeds, &RunOptions::default())
    }

    /// Like [`Self::run`], with a deadline or a flag that cancels it.
    pub fn run_with(
        &self,
        feeds: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>,
        options: &RunOptions,
    ) -> Result<Outputs> {
        let tensors = self.answer(&self.in_order(feeds)?, options)?;
        Ok(Outputs { infos: self.outputs.clone(), tensors })
    }

    /// Like [`Self::call_with`], with the errors of [`Self::run`]. A model that writes state is never run again for them.
    #[doc(hidden)]
    pub fn answer(&self, feeds: &[Option<Tensor>], options: &RunOptions) -> Result<Vec<Tensor>> {
        let run = |feeds: &[Option<Tensor>]| self.call_with(feeds.iter().map(Option::as_ref), options);
        run(feeds).map_err(|error| if self.changes_state { error } else { blame(error, feeds, &self.inputs, &run) })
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
        let (mut feeds, count) = (feeds.into_iter().fuse(), self.inputs.len());
        let mut checked = SmallVec::<[Option<&Tensor>; 256]>::from_elem(None, count);
        for ((input, fallback), argument) in self.inputs.iter().zip(&self.fallbacks).zip(checked.iter_mut()) {
            *argument = match (feeds.next().and_then(Into::into), fallback) {
                (Some(tensor), _) => {
                    input.check(tensor)?;
                    self.setting.environment.limits.check_rank(tensor.rank())?;
                    Some(tensor)
                }
                (None, Fallback::Constant(default)) => Some(default),
                (None, _) => None,
            };
        }
        ensure!(feeds.next().is_none(), "the model has {count} inputs, but was fed more");
        self.evaluate(&checked, options)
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

    /// Whether a run may write a variable or a table.
    #[doc(hidden)]
    pub fn changes_state(&self) -> bool {
        self.changes_state
    }

    #[doc(hidden)]
    pub fn endpoints(&self) -> &[Endpoint] {
        &self.endpoints
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.setting.environment.limits
    }

    /// Whether it is proved that each row of the outputs depends on the same row of the inputs, and on no other.
    ///
    /// If so, calls that feed every input, each with equally many rows, may be joined along the first axis.
    pub fn rows_are_independent(&self) -> bool {
        // An input that nothing reads is still held to its shape.
        let takes_any_rows = |input: &TensorInfo| input.shape().is_none_or(|sizes| !matches!(sizes, [Some(_), ..]));
        self.main.program.rows_are_independent && self.inputs.iter().all(takes_any_rows)
    }

    /// The steps of a call that feeds every input.
    #[doc(hidden)]
    pub fn describe(&self) -> PlanDescription {
        PlanDescription::of(&self.main.program)
    }

    fn evaluate(&self, feeds: &[Option<&Tensor>], options: &RunOptions) -> Result<Vec<Tensor>> {
        let variant = self
            .variants
            .as_ref()
            .map(|variants| variants.find(feeds, &self.setting.environment))
            .transpose()?
            .flatten();
        let executable = variant.as_deref().unwrap_or(&self.main);
        let slots = executable.arguments();
        // Two keys of a signature may stand for one tensor.
        let is_fed_to = |slot| slots.iter().zip(feeds.iter()).any(|(&other, feed)| other == slot && feed.is_some());
        let is_missing = |&at: &usize| feeds[at].is_none() && slots[at] != UNREAD && !is_fed_to(slots[at]);
        let mut missing = (0..feeds.len()).filter(is_missing).peekable();
        if missing.peek().is_some() {
            return Err(missing_inputs(missing.map(|at| &self.inputs[at])));
        }
        executable.run(&self.setting, options, feeds, |position, error| {
            error.context(format_args!("the output `{}`", self.outputs[position].name()))
        })
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("inputs", &self.inputs).field("outputs", &self.outputs).finish_non_exhaustive()
    }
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

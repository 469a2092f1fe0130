//! What happens when a call leaves out an input: an error, a default, or a plan that computes it.

use std::sync::{Arc, PoisonError, RwLock};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::executable::Executable;
use super::order::{Request, awaited, is_placeholder};
use super::prepare::KernelCache;
use super::{TensorInfo, can_run, planner};
use crate::error::Result;
use crate::graph::{Graph, Port};
use crate::model::{Endpoint, Library};
use crate::ops::Environment;
use crate::tensor::Tensor;

/// Callers who leave out inputs in more ways than this get a new plan for each call.
const MOST_VARIANTS: usize = 64;

pub enum Fallback {
    None,
    Constant(Tensor),
    Computed,
}

impl Fallback {
    /// For each argument. It cannot be computed if that takes an op with no kernel, or a placeholder that is no input.
    pub fn of_each(graph: &Graph, library: &Library, request: &Request) -> Result<Vec<Self>> {
        let (given, ports) = (request.given(), request.arguments.iter().flatten());
        let upstream =
            Request { targets: ports.clone().map(|port| port.node).collect(), results: Vec::new(), ..request.clone() };
        let mut is_stuck = vec![false; graph.id_bound()];
        for id in upstream.needed(graph)? {
            is_stuck[id.index()] = is_placeholder(&graph[id])
                || !can_run(&graph[id], library)
                || awaited(graph, id, &given).any(|source| is_stuck[source.index()]);
        }
        let fallback = |&port: &Port| match constant_default(graph, port) {
            Some(value) => Self::Constant(value),
            None if is_stuck[port.node.index()] => Self::None,
            None => Self::Computed,
        };
        Ok(ports.map(fallback).collect())
    }
}

/// The value of an input that is not fed, if no step is needed for it and it has the shape that kernels count on.
fn constant_default(graph: &Graph, port: Port) -> Option<Tensor> {
    let node = &graph[port.node];
    let ("PlaceholderWithDefault", &[source], []) = (node.op(), node.inputs(), node.controls()) else { return None };
    let is_plain = graph[source.node].op() == "Const" && graph[source.node].controls().is_empty();
    let value = graph.value(source).filter(|value| is_plain && !value.is_large_splat())?;
    let info = TensorInfo::new(Endpoint::named(node.name()), graph.fact(port), false);
    value.tensor().ok().filter(|tensor| info.check(tensor).is_ok()).cloned()
}

/// Plans that compute some of the inputs themselves, made when a call first leaves those out.
pub struct Variants {
    graph: Graph,
    library: Library,
    request: Request,
    kernels: KernelCache,
    /// The positions of the inputs that the graph can compute.
    computable: Vec<usize>,
    by_omitted: RwLock<FxHashMap<Vec<usize>, Arc<Executable>>>,
}

impl Variants {
    /// There are none if the graph can compute none of its inputs.
    pub fn new(
        graph: Graph,
        library: &Library,
        request: Request,
        kernels: KernelCache,
        fallbacks: &[Fallback],
    ) -> Option<Self> {
        let computable: Vec<usize> =
            (0..fallbacks.len()).filter(|&at| matches!(fallbacks[at], Fallback::Computed)).collect();
        let by_omitted = RwLock::default();
        (!computable.is_empty()).then(|| Self {
            graph,
            library: library.clone(),
            request,
            kernels,
            computable,
            by_omitted,
        })
    }

    /// The plan for a call, unless it leaves out nothing that has to be computed.
    pub fn find(&self, feeds: &[Option<&Tensor>], environment: &Environment) -> Result<Option<Arc<Executable>>> {
        let omitted: SmallVec<[usize; 32]> =
            self.computable.iter().copied().filter(|&at| feeds[at].is_none()).collect();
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

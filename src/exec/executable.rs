//! A program together with the memory of its runs, and the one run that initializes a model.

use super::machine::Machine;
use super::order::Request;
use super::plan::{Program, Slot};
use super::prepare::KernelCache;
use super::workspace::{Workspace, Workspaces};
use super::{RunOptions, planner};
use crate::error::Result;
use crate::kernels::denormals::FlushDenormals;
use crate::model::{Endpoint, Model};
use crate::ops::{Environment, Value};
use crate::tensor::Tensor;

pub struct Executable {
    pub program: Program,
    workspaces: Workspaces,
}

impl Executable {
    pub fn new(program: Program) -> Self {
        Self { program, workspaces: Workspaces::default() }
    }

    pub fn arguments(&self) -> &[Slot] {
        &self.program.plans[0].arguments
    }

    pub fn run(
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

/// Restores the variables, and then fills tables and the like, with the path of each asset fed.
pub fn initialize(model: &Model, environment: &Environment) -> Result<()> {
    for (name, value) in &model.variables {
        environment.resources.variable(name)?.write(value.clone());
    }
    if model.initializers.is_empty() && model.tables.is_empty() {
        return Ok(());
    }
    let mut model = model.clone();
    model.import_restored_tables()?;
    let mut graph = std::mem::take(&mut model.graph);
    let assets: Vec<_> = model.assets.iter().filter(|(tensor, _)| graph.tensor(tensor).is_ok()).collect();
    let endpoints: Vec<Endpoint> = assets.iter().map(|(tensor, _)| Endpoint::named(tensor)).collect();
    let mut request = Request::between(&mut graph, &endpoints, &[])?;
    request.targets = model.initializers.iter().map(|name| graph.require(name)).collect::<Result<_>>()?;
    let program = planner::plan(&graph, &model.functions, &request, &KernelCache::default(), environment)?;
    let paths =
        assets.iter().map(|(_, path)| Ok(Tensor::from_strings(&[], [path.as_os_str().as_encoded_bytes()])?.into()));
    Executable::new(program).run(environment, &RunOptions::default(), paths, |_, value| value.into_tensor()).map(drop)
}

//! A program together with the memory of its runs, and the one run that initializes a model.

use std::time::Instant;

use super::machine::Machine;
use super::order::Request;
use super::plan::{Program, Slot};
use super::prepare::KernelCache;
use super::workspace::{Workspace, Workspaces};
use super::{RunOptions, Runtime, SessionOptions, planner};
use crate::error::{Error, Result};
use crate::kernels::denormals::FlushDenormals;
use crate::model::{Endpoint, Model};
use crate::ops::Environment;
use crate::tensor::Tensor;

/// Where the programs of one model run: its runtime, and what their kernels share.
pub struct Setting {
    pub runtime: Runtime,
    pub environment: Environment,
}

impl Setting {
    pub fn new(runtime: Runtime, model: &Model, options: &SessionOptions) -> Self {
        let workers = runtime.workers().clone();
        let environment = Environment {
            threads: if options.block_rows.is_some() { workers.sharing_from(0) } else { workers },
            block_rows: options.block_rows,
            limits: options.limits.clone(),
            winograd: options.winograd,
            regions: options.regions,
            files: model.readable_files(&options.allowed_folders),
            ..Environment::default()
        };
        Self { runtime, environment }
    }
}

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

    /// `name_result` says in an error which result, by its position, is no tensor.
    pub fn run(
        &self,
        setting: &Setting,
        options: &RunOptions,
        feeds: &[Option<&Tensor>],
        name_result: impl Fn(usize, Error) -> Error,
    ) -> Result<Vec<Tensor>> {
        let run = |workspace: &mut Workspace| {
            let _flush = FlushDenormals::enable();
            workspace.begin_run();
            self.run_at_pace(setting, options, feeds, workspace)?;
            let mut results = Vec::with_capacity(workspace.transfer.len());
            for (position, value) in workspace.transfer.drain(..).enumerate() {
                results.push(value.into_tensor().map_err(|error| name_result(position, error))?);
            }
            Ok(results)
        };
        let make = || Workspace::new(&self.program, &setting.environment.limits);
        self.workspaces.with(make, |workspace| {
            let results = run(workspace);
            workspace.end_run();
            results
        })
    }

    fn run_at_pace(
        &self,
        Setting { runtime, environment }: &Setting,
        options: &RunOptions,
        feeds: &[Option<&Tensor>],
        workspace: &mut Workspace,
    ) -> Result<()> {
        let run = |workspace: &mut Workspace, is_alone| {
            Machine::new(&self.program, environment, options, feeds, workspace).run_main(is_alone)
        };
        if runtime.threads() == 1 {
            return run(workspace, true);
        }
        let elements = feeds.iter().flatten().map(|feed| feed.len()).fold(0, usize::saturating_add);
        runtime.as_caller(|is_crowded| {
            let turn = workspace.pace.next(elements, is_crowded);
            let began = turn.is_timed.then(Instant::now);
            let outcome = run(workspace, turn.is_alone);
            if let Some(began) = began {
                workspace.pace.learn(elements, began.elapsed());
            }
            outcome
        })
    }
}

/// Restores the variables, and then fills tables and the like, with the path of each asset fed.
pub fn initialize(model: &Model, setting: &Setting) -> Result<()> {
    let environment = &setting.environment;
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
    let paths = assets.iter().map(|(_, path)| Tensor::from_strings(&[], [path.as_os_str().as_encoded_bytes()]));
    let paths = paths.collect::<Result<Vec<_>>>()?;
    let feeds: Vec<_> = paths.iter().map(Some).collect();
    Executable::new(program).run(setting, &RunOptions::default(), &feeds, |_, error| error).map(drop)
}

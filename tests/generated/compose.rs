//! Builds a graph from a seed: a few of the golden graphs, which hold the shapes that the rules look for, joined
//! together and then disturbed.

use std::path::Path;

use fastrand::Rng;
use graphfuse::internal::format::{from_bytes, is_weight};
use graphfuse::internal::graph::{Graph, NodeId, Port};
use graphfuse::internal::ops::{Effect, Fact};
use graphfuse::internal::tensor::Constant;
use graphfuse::{DType, Model, Selection, Tensor};

use crate::disturb::{DISTURBANCES, Disturbance};
use crate::enclose::ENCLOSURES;
use crate::narrow::WIDENING;

pub struct Shapes(Vec<(String, Model, Vec<String>)>);

impl Shapes {
    pub fn load() -> Self {
        let folders = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("testdata/golden")).unwrap();
        let mut paths: Vec<_> = folders
            .flat_map(|folder| std::fs::read_dir(folder.unwrap().path()).unwrap())
            .map(|file| file.unwrap().path())
            .collect();
        paths.retain(|path| !path.to_string_lossy().ends_with(".expected.pbtxt"));
        paths.sort();
        let load = |path: &std::path::PathBuf| {
            let text = std::fs::read_to_string(path).unwrap();
            let model = from_bytes(text.clone()).unwrap();
            let named = text
                .lines()
                .find_map(|line| line.strip_prefix("# outputs: "))
                .map(|names| names.split(',').map(String::from).collect());
            let sinks =
                || model.graph.nodes().filter(|(_, node)| node.dependent_count() == 0 && !node.inputs().is_empty());
            let outputs = named.unwrap_or_else(|| sinks().map(|(_, node)| node.name().to_string()).collect());
            let name = path.iter().rev().take(2).map(|part| part.to_string_lossy()).collect::<Vec<_>>().join(" of ");
            (name, model, outputs)
        };
        Self(paths.iter().map(load).collect())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

/// A graph under construction.
pub struct Draft {
    pub model: Model,
    pub outputs: Vec<Port>,
    /// Values that are fed although they are no placeholders.
    pub fed: Vec<Port>,
}

pub struct Case {
    pub model: Model,
    pub selection: Selection,
    /// The graph before any cond or loop went around it, from which feeds are easier to derive.
    pub unenclosed: (Model, Selection),
}

/// Each step has a seed of its own, so that leaving one out changes the others little.
#[derive(Clone)]
pub struct Recipe {
    pub seed: u64,
    parts: Vec<(usize, u64)>,
    disturbances: Vec<(&'static Disturbance, u64)>,
    enclosure: Option<(&'static Disturbance, u64)>,
}

impl Recipe {
    /// The first seeds give each shape as it is.
    pub fn new(seed: u64, shapes: &Shapes) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut recipe =
            Self { seed, parts: vec![(seed as usize % shapes.len(), 0)], disturbances: Vec::new(), enclosure: None };
        if seed >= shapes.len() as u64 {
            recipe.parts[0].1 = rng.u64(..);
            for _ in 0..[0, 0, 0, 1, 1, 2][rng.usize(..6)] {
                let again = rng.u8(..3) == 0;
                recipe.parts.push((if again { recipe.parts[0].0 } else { rng.usize(..shapes.len()) }, rng.u64(..)));
            }
            recipe.disturbances =
                (0..rng.usize(1..=3)).map(|_| (rng.choice(DISTURBANCES).unwrap(), rng.u64(..))).collect();
            recipe.disturbances.extend((rng.u8(..5) == 0).then(|| (&WIDENING, rng.u64(..))));
            recipe.enclosure = (rng.u8(..4) == 0).then(|| (rng.choice(ENCLOSURES).unwrap(), rng.u64(..)));
        }
        recipe
    }

    pub fn is_widened(&self) -> bool {
        self.disturbances.iter().any(|(step, _)| step.0 == WIDENING.0)
    }

    pub fn smaller(&self) -> Vec<Self> {
        let without = |change: &dyn Fn(&mut Self)| {
            let mut smaller = self.clone();
            change(&mut smaller);
            smaller
        };
        let parts = (0..self.parts.len())
            .filter(|_| self.parts.len() > 1)
            .map(|at| without(&|recipe| _ = recipe.parts.remove(at)));
        let disturbances = (0..self.disturbances.len()).map(|at| without(&|recipe| _ = recipe.disturbances.remove(at)));
        self.enclosure
            .map(|_| without(&|recipe| recipe.enclosure = None))
            .into_iter()
            .chain(parts)
            .chain(disturbances)
            .collect()
    }

    pub fn describe(&self, shapes: &Shapes) -> String {
        let steps = self.disturbances.iter().chain(&self.enclosure).map(|(step, _)| step.0);
        self.parts.iter().map(|part| shapes.0[part.0].0.as_str()).chain(steps).collect::<Vec<_>>().join(", ")
    }

    /// There is none if a disturbance broke the graph's structure.
    pub fn build(&self, shapes: &Shapes) -> Option<Case> {
        let mut draft = Draft { model: Model::default(), outputs: Vec::new(), fed: Vec::new() };
        draft.model.envelope = shapes.0[self.parts[0].0].1.envelope.clone();
        for (position, &(shape, seed)) in self.parts.iter().enumerate() {
            let (_, part, outputs) = &shapes.0[shape];
            draft.join(part, outputs, position, seed)?;
        }
        draft.apply(&self.disturbances)?;
        let unenclosed = (draft.model.clone(), draft.selection());
        draft.apply(self.enclosure.as_slice())?;
        Some(Case { selection: draft.selection(), model: draft.model, unenclosed })
    }
}

impl Draft {
    fn selection(&self) -> Selection {
        let names = |ports: &[Port]| {
            let names: std::collections::BTreeSet<_> =
                ports.iter().map(|&port| self.model.graph.tensor_name(port)).collect();
            names.into_iter().collect()
        };
        let mut selection = Selection::default();
        (selection.outputs, selection.inputs) = (names(&self.outputs), names(&self.fed));
        selection
    }

    fn apply(&mut self, steps: &[(&Disturbance, u64)]) -> Option<()> {
        for &(step, seed) in steps {
            (step.1)(self, &mut Rng::with_seed(seed));
            self.model.graph.analyze().ok()?;
        }
        Some(())
    }

    /// Adds a copy of `part`, whose inputs read earlier values where those fit. Any seed but 0 draws new weights.
    fn join(&mut self, part: &Model, outputs: &[String], position: usize, seed: u64) -> Option<()> {
        let (graph, mut rng) = (&mut self.model.graph, Rng::with_seed(seed));
        let inputs = graph.nodes().filter(|(_, node)| node.effect() == Effect::Input).map(|(id, _)| id.port(0));
        let earlier: Vec<Port> = inputs.chain(self.outputs.iter().copied()).collect();
        let copies = copy_nodes(&part.graph, graph, &format!("p{position}_"));
        self.model.functions.extend(
            part.functions
                .iter()
                .filter(|_| self.model.functions.is_empty())
                .map(|(name, f)| (name.clone(), f.clone()))
                .collect::<Vec<_>>(),
        );
        graph.analyze().ok()?;
        for &id in copies.iter().filter(|_| seed != 0) {
            let declared = graph.fact(id.port(0));
            let fits = |fact: &Fact| {
                fact.dtype == declared.dtype && fact.rank() == declared.rank() && !fact.contradicts(declared)
            };
            let fitting: Vec<Port> = earlier.iter().copied().filter(|&port| fits(graph.fact(port))).collect();
            if let (Some(source), "Placeholder", true) = (rng.choice(fitting), graph[id].op(), rng.u8(..4) > 0) {
                graph.move_readers(id.port(0), source);
            }
            if let Some(weights) = graph[id].attr::<&Constant>("value").ok().and_then(|value| redrawn(value, &mut rng))
            {
                graph[id].attrs.set("value", weights);
            }
        }
        for name in outputs {
            let port = part.graph.tensor(name).ok()?;
            self.outputs.push(copies[port.node.index()].port(port.index as usize));
        }
        graph.analyze().ok().map(drop)
    }
}

/// Copies all nodes with their edges, and returns the copies by the originals' ids.
pub fn copy_nodes(from: &Graph, to: &mut Graph, prefix: &str) -> Vec<NodeId> {
    let mut copies = vec![NodeId(0); from.id_bound()];
    for (id, node) in from.nodes() {
        let mut copy = node.detached(format!("{prefix}{}", node.name()));
        copy.attrs.remove("_class");
        // Two parts that wrote one variable would race.
        if let Ok(shared @ [_, ..]) = node.attr::<&[u8]>("shared_name") {
            copy.attrs.set("shared_name", format!("{prefix}{}", shared.escape_ascii()));
        }
        copies[id.index()] = to.insert(copy).unwrap();
    }
    for (id, node) in from.nodes() {
        node.inputs().iter().for_each(|input| {
            to.push_input(copies[id.index()], copies[input.node.index()].port(input.index as usize)).unwrap()
        });
        node.controls().iter().for_each(|source| to.add_control(copies[id.index()], copies[source.index()]));
    }
    copies
}

/// Scales each element of a weight that is not one repeated value, which a rule might be looking for.
fn redrawn(value: &Constant, rng: &mut Rng) -> Option<Tensor> {
    let elements =
        (is_weight(value) && value.dtype() == DType::F32).then(|| value.tensor().ok())??.values::<f32>().ok()?;
    let scaled: Vec<f32> = elements.iter().map(|element| element * (0.5 + rng.f32())).collect();
    Tensor::new(value.shape(), &scaled).ok().filter(|_| elements.iter().any(|element| *element != elements[0]))
}

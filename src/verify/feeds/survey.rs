//! A model in the plain form in which its tables, and the ways of its inputs to them, can be seen.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::error::Result;
use crate::exec::SessionOptions;
use crate::graph::{Graph, Node, NodeId};
use crate::model::Model;
use crate::ops::{Contents, Target};
use crate::optimize::{Catalog, OptimizeOptions, Purpose, optimize};
use crate::rewrite::Phase;
use crate::tensor::Tensor;

/// More changed keys than this say nothing new.
const MOST_CHANGED_KEYS: usize = 1000;

/// What a hash table holds once the model is initialized.
#[derive(Clone, Debug)]
pub struct Vocabulary {
    pub name: String,
    pub keys: Tensor,
    values: Tensor,
    /// The keys on which another model's vocabulary differs from this one, each as a scalar.
    pub changed_keys: Vec<Tensor>,
}

pub struct Survey {
    /// It has only stock ops and no calls, and its graph is analyzed.
    pub model: Model,
    /// Each node after its sources.
    pub order: Vec<NodeId>,
    vocabularies: FxHashMap<NodeId, Arc<Vocabulary>>,
}

impl Survey {
    pub fn of(model: &Model, options: &SessionOptions) -> Result<Self> {
        let mut plain = OptimizeOptions { target: Target::Tensorflow, ..Default::default() }.for_session(options);
        plain.reads_every_vocabulary = true;
        let listings = Catalog::load(&plain)?.listings().into_iter();
        plain.passes =
            listings.filter(|listing| listing.stage.0 == Phase::Normalize).map(|listing| listing.name).collect();
        let mut model = optimize(model.clone(), &plain, Purpose::Run)?.0;
        let order = model.graph.analyze()?;
        let mut vocabularies = FxHashMap::default();
        for table in model.tables.iter().filter(|table| table.keys.shape().len() == 1 && !table.keys.is_empty()) {
            let vocabulary = Vocabulary {
                name: table.handle.to_string(),
                keys: table.keys.tensor()?.clone(),
                values: table.values.tensor()?.clone(),
                changed_keys: Vec::new(),
            };
            vocabularies.extend(model.graph.find(&table.handle).map(|handle| (handle, Arc::new(vocabulary))));
        }
        Ok(Self { model, order, vocabularies })
    }

    pub fn graph(&self) -> &Graph {
        &self.model.graph
    }

    pub fn has_vocabularies(&self) -> bool {
        !self.vocabularies.is_empty()
    }

    /// The vocabulary in which a node looks up its second input.
    pub fn vocabulary_of(&self, node: &Node) -> Option<&Arc<Vocabulary>> {
        let handle = node.inputs().first().filter(|_| matches!(node.op(), "LookupTableFind" | "LookupTableFindV2"))?;
        self.vocabularies.get(&handle.node)
    }

    /// Among how many rows a gather's second input picks.
    pub fn rows_gathered_from(&self, node: &Node) -> Option<i64> {
        let fact = |input: usize| node.inputs().get(input).map(|&port| self.graph().fact(port));
        match (node.op(), fact(0)?.contents.as_deref()) {
            ("GatherV2", _) => fact(0)?.dim(fact(2)?.int()?).known(),
            ("ResourceGather", Some(Contents::Variable { value, .. })) => value.dim(0).known(),
            _ => None,
        }
    }

    /// Finds the keys that the two models look up differently, so that those are tried first.
    pub fn note_changed_keys(&mut self, other: &Self) {
        let is_equal = |a: &Vocabulary, b: &Vocabulary| a.keys == b.keys && a.values == b.values;
        for vocabulary in self.vocabularies.values_mut() {
            let theirs = || other.vocabularies.values().filter(|theirs| theirs.keys.dtype() == vocabulary.keys.dtype());
            if !theirs().any(|theirs| is_equal(vocabulary, theirs)) {
                let changed = theirs().map(|theirs| vocabulary.keys_that_differ_in(theirs)).min_by_key(Vec::len);
                Arc::make_mut(vocabulary).changed_keys = changed.unwrap_or_default();
            }
        }
    }
}

impl Vocabulary {
    /// Each key with its row of values.
    fn entries(&self) -> impl Iterator<Item = (Tensor, Tensor)> {
        let width = self.values.len() / self.keys.len();
        (0..self.keys.len())
            .filter_map(move |at| self.keys.view(at, &[]).ok().zip(self.values.view(at * width, &[width]).ok()))
    }

    fn keys_that_differ_in(&self, other: &Self) -> Vec<Tensor> {
        let mut theirs: FxHashMap<_, _> = other.entries().map(|entry| (entry.0.bytes().to_vec(), entry)).collect();
        let differs =
            |(key, value): &(Tensor, Tensor)| theirs.remove(key.bytes()).is_none_or(|entry| entry.1 != *value);
        let mut changed: Vec<Tensor> = self.entries().filter(differs).map(|(key, _)| key).collect();
        changed.extend(theirs.into_values().map(|(key, _)| key));
        changed.truncate(MOST_CHANGED_KEYS);
        changed
    }
}

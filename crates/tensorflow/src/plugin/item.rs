//! Which names of a graph its caller depends on.
//!
//! Grappler lists the fetches, and the nodes to preserve. It does not say why one is preserved: in a session it may be
//! fed, and in a function it may merely be stateful.

use std::collections::HashSet;

use graphfuse::Result;
use graphfuse::internal::graph::{Graph, split_tensor_name};
use graphfuse::internal::model::Endpoint;
use graphfuse::internal::ops::{Attrs, Effect};
use graphfuse::internal::optimize::Boundary;

#[derive(Debug, Default)]
pub struct Item {
    pub fetches: Vec<String>,
    pub preserved: Vec<String>,
}

impl Item {
    /// The graph's facts must be known, since a read that is pure needs no place in the boundary.
    pub fn boundary(&self, graph: &Graph) -> Boundary {
        let is_function = graph.nodes().any(|(_, node)| matches!(node.op(), "_Arg" | "_Retval"));
        // Without a port, the name may be that of a node to run.
        let (tensors, targets): (Vec<_>, Vec<_>) = self.fetches.iter().cloned().partition(|name| name.contains(':'));
        let fetched: HashSet<&str> = tensors.iter().map(|name| split_tensor_name(name).0).collect();
        let mut boundary = Boundary { fetches: vec![tensors.clone()], ..Boundary::default() };
        boundary.targets.extend(targets.iter().map(|name| name.trim_start_matches('^').into()));

        let preserved: HashSet<&str> = self.preserved.iter().map(String::as_str).collect();
        for (id, node) in graph.nodes().filter(|(_, node)| node.op() == "_Arg" || preserved.contains(&**node.name())) {
            let is_read = node.dependent_count() > node.control_readers().len();
            let is_idle = is_function && node.effect() == Effect::Reads && graph.is_pure(id);
            if node.effect() == Effect::Input || (!is_function && is_read) {
                boundary.feeds.push(Endpoint::named(node.name()));
            } else if !is_idle && !fetched.contains(node.name().as_str()) {
                boundary.targets.push(node.name().clone());
            }
        }
        boundary
    }

    /// A function may list a read among the nodes that must run, so one that was fused leaves its name behind.
    pub fn restore_names(&self, graph: &mut Graph, existed: impl Fn(&str) -> bool) -> Result<()> {
        let mut lost: Vec<_> =
            self.preserved.iter().filter(|name| graph.find(name).is_none() && existed(name)).collect();
        lost.sort();
        lost.into_iter().try_for_each(|name| graph.add(name, "NoOp", &[], Attrs::new()).map(drop))
    }
}

//! Removes control edges that order nothing.

use smallvec::SmallVec;

use crate::graph::{Graph, Guard, NodeId};
use crate::ops::Effect;
use crate::optimize::Context;
use crate::rewrite::Rewriter;

pub const NAME: &str = "remove_control_edges";

/// So many of the control inputs after one are asked whether they make it needless, which keeps the pass linear.
const MOST_LOOKED_AHEAD: usize = 32;

pub fn visit(rewriter: &mut Rewriter, _: &mut Context, id: NodeId) {
    if rewriter[id].controls().is_empty() || rewriter[id].op() == "ControlTrigger" {
        return;
    }
    // A Merge is alive when any one input is, so its inputs say nothing about its control inputs.
    let inputs = if rewriter[id].is_merge() { &[] } else { rewriter[id].inputs() };
    let read: rustc_hash::FxHashSet<NodeId> =
        inputs.iter().map(|input| input.node).filter(|&source| !rewriter[source].is_fed()).collect();
    let mut guard = inputs.iter().fold(Guard::default(), |guard, &input| guard.and(&rewriter.guard(input)));
    let (mut position, mut has_changed) = (0, false);
    while let Some(&source) = rewriter[id].controls().get(position) {
        let later = rewriter[id].controls()[position + 1..].iter().take(MOST_LOOKED_AHEAD);
        let later = later.filter(|_| !rewriter[id].is_merge());
        let by_others = || later.fold(guard.clone(), |guard, &other| guard.and(rewriter.node_guard(other)));
        let is_idle = !rewriter[source].follows_effects() && by_others().implies(rewriter.node_guard(source));
        let replacements =
            if is_idle || read.contains(&source) { Some(SmallVec::new()) } else { bypass(rewriter, source) };
        let Some(replacements) = replacements.filter(|_| rewriter.record(NAME, id)) else {
            if !rewriter[id].is_merge() {
                guard = guard.and(rewriter.node_guard(source));
            }
            position += 1;
            continue;
        };
        rewriter.unguarded().remove_control(id, position);
        replacements.into_iter().for_each(|replacement| rewriter.unguarded().add_control(id, replacement));
        rewriter.collect([source]);
        has_changed = true;
    }
    if has_changed && rewriter.unguarded().refresh(id) {
        rewriter.touch_dependents(id);
    }
}

/// What to wait for instead of a node that runs only because others wait for it, and that does nothing itself.
fn bypass(graph: &Graph, id: NodeId) -> Option<SmallVec<[NodeId; 4]>> {
    let node = &graph[id];
    let always_holds = || {
        node.op() == "Assert"
            && node.inputs().first().and_then(|&c| graph.fact(c).small_value()?.item().ok()) == Some(true)
    };
    let does_nothing = (graph.is_pure(id) && node.effect() != Effect::Checks) || always_holds();
    let waiting = node.control_readers().len();
    let is_unread = node.dependent_count() == waiting && !node.pinned;
    // Waiting for a Switch is not waiting for one of its sides.
    let reads_a_side = || node.inputs().iter().any(|&input| graph.guard(input) != *graph.node_guard(input.node));
    let matters = |&source: &NodeId| graph[source].follows_effects() || !graph.node_guard(source).is_unconditional();
    // Waiting for a node runs it even when it is fed.
    let reads_a_feed = || node.inputs().iter().any(|input| graph[input.node].is_fed() && matters(&input.node));
    let sources = (does_nothing && is_unread && !reads_a_side() && !reads_a_feed())
        .then(|| node.sources().filter(matters).collect::<SmallVec<_>>())?;
    (sources.len() <= 1 || waiting == 1).then_some(sources)
}

//! Removes nodes that only pass their inputs on.

use smallvec::SmallVec;

use crate::graph::{NodeId, Reader};
use crate::ops::Effect;
use crate::optimize::Context;
use crate::rewrite::Rewriter;

pub const NAME: &str = "remove_identity";
pub const OPS: &[&str] = &["Identity", "IdentityN", "StopGradient", "Snapshot", "PreventGradient"];

pub fn visit(rewriter: &mut Rewriter, _: &mut Context, id: NodeId) {
    if !rewriter.is_pure(id) || rewriter[id].inputs().len() != rewriter[id].output_count() {
        return;
    }
    let mut patch = rewriter.patch(NAME, id);
    for port in patch.outputs(id) {
        patch.replace(port, patch[id].inputs()[port.index as usize]);
    }
    if patch.commit().is_err() {
        hand_controls_to_readers(rewriter, id);
    }
}

/// An Identity that waits for other nodes is not needed where its readers can do the waiting.
fn hand_controls_to_readers(rewriter: &mut Rewriter, id: NodeId) {
    let node = &rewriter[id];
    let &[source] = node.inputs() else { return };
    let readers: SmallVec<[Reader; 4]> = SmallVec::from_slice(rewriter.readers(id.port(0)));
    let controls: SmallVec<[NodeId; 4]> = SmallVec::from_slice(node.controls());
    let can_wait = |reader: &Reader| !matches!(rewriter[reader.node].effect(), Effect::Control | Effect::Input);
    let adds_no_edges = readers.len().min(controls.len()) == 1;
    let is_movable = adds_no_edges && !node.pinned && node.control_readers().is_empty() && readers.iter().all(can_wait);
    if !is_movable || rewriter.fact(source).dtype.is_none() || !rewriter.record(NAME, id) {
        return;
    }
    for reader in readers {
        rewriter.unguarded().set_input(reader, source);
        controls.iter().for_each(|&control| rewriter.unguarded().add_control(reader.node, control));
        rewriter.touch(reader.node);
    }
    rewriter.collect([id]);
}

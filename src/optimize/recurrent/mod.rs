//! Turns a loop that takes a state through the steps of some sequences into one `GraphfuseRecurrent`.
//!
//! No kind of cell is known here. Any body of products, slices and elementwise ops will do, so LSTM, GRU and their
//! attention variants are all one case.

mod body;
mod build;
mod cell;

use super::look::Look;
use super::{Action, Context, Family, Pass};
use crate::graph::{Graph, NodeId, Port};
use crate::ops::{Dim, Target};
use crate::rewrite::{Phase, Rewriter};
use body::{Body, fits};
use cell::Cell;

const NAME: &str = "fuse_recurrent";

pub const FAMILY: Family = Family {
    rule_files: &[],
    passes: &[Pass {
        name: NAME,
        summary: "Makes one node of a loop over a sequence, with its cell and its masks",
        stage: (Phase::Weights, 3),
        targets: &[Target::Graphfuse],
        action: Action::Visit(&["While", "StatelessWhile"], |rewriter, context, id| {
            fuse(rewriter, context, id);
        }),
    }],
};

/// What one of the loop's outputs is to its readers.
#[derive(Clone, Copy)]
enum Output {
    Unread,
    /// The last value of this state.
    State(usize),
    /// A list that is only stacked, and whose one element is the last value of this state.
    Last(usize),
    /// A list that is only stacked, and is this emitted sequence.
    Sequence(usize),
}

fn fuse(rewriter: &mut Rewriter, context: &mut Context, id: NodeId) -> Option<()> {
    let node = &rewriter[id];
    (!node.pinned && rewriter.node_guard(id).is_unconditional() && !rewriter.journal.is_full()).then_some(())?;
    let body = Body::of(rewriter, context, id)?;
    let mut cell = Cell::new(&body, Look(rewriter));
    let mut fails_without_steps = body.steps.known() > Some(0);
    let mut outputs = Vec::new();
    for port in rewriter.outputs(id) {
        let position = port.index as usize;
        outputs.push(match body.fact(body.args[position]).list() {
            _ if rewriter.readers(port).is_empty() => Output::Unread,
            None => Output::State(cell.carried_state(position)?),
            Some(_) => {
                fails_without_steps |= stacks_need_an_element(Look(rewriter), port);
                list_output(&body, &mut cell, port)?
            }
        });
    }
    // The op always fails on sequences of no steps.
    fails_without_steps.then_some(())?;
    let parts = cell.finish()?;

    let first_new = rewriter.id_bound();
    let built = build::build(rewriter.unguarded(), id, &body, &parts, &outputs);
    let added = rewriter.added_since(first_new);
    let Ok((layer, values)) = built else {
        rewriter.unguarded().remove_all(&added);
        return None;
    };
    rewriter.record(NAME, id);
    let is_list = |port: &Port| matches!(outputs[port.index as usize], Output::Last(_) | Output::Sequence(_));
    let stacks: Vec<NodeId> = rewriter.outputs(id).filter(is_list).flat_map(|list| readers(rewriter, list)).collect();
    // Each stack then reads the tensor that it was to make, and gives way to it.
    rewriter.substitute(id, &values, layer, &added);
    for stack in stacks {
        let stacked = rewriter[stack].inputs()[0];
        rewriter.substitute(stack, &[stacked], layer, &[]);
    }
    Some(())
}

fn readers(graph: &Graph, value: Port) -> Vec<NodeId> {
    graph.readers(value).iter().map(|reader| reader.node).collect()
}

/// Reads an output that is a new list with an element set in each step, and that is only stacked.
fn list_output(body: &Body, cell: &mut Cell, port: Port) -> Option<Output> {
    let (outer, position) = (cell.outer, port.index as usize);
    let [declared, _] = outer.op(body.inputs[position], &["TensorListReserve"])?;
    let [list, index, item] = body.op(body.results[position], &["TensorListSetItem"])?;
    let len = body.fact(list).list().filter(|_| list == body.args[position])?.len;
    let element = body.fact(item).dims()?;
    let is_stack = |stack: NodeId| {
        let node = &outer.0[stack];
        let has_length = node.attr::<i64>("num_elements").is_ok_and(|count| count == -1 || len == Dim::Known(count));
        let has_type = outer.fact(stack.port(0)).dtype == body.fact(item).dtype;
        let inputs = outer.op(stack.port(0), &["TensorListStack"]).filter(|_| !node.pinned && has_length && has_type);
        // The stack goes, and with it would go an assertion that it waits for.
        let waits = |expected: Port| !node.controls().is_empty() || outer.0[expected.node].follows_effects();
        inputs.is_some_and(|[_, expected]| fits(outer.fact(expected), element) && !waits(expected))
    };
    (fits(outer.fact(declared), element) && readers(outer.0, port).into_iter().all(is_stack)).then_some(())?;
    if body.is_counter(index) && len.same(body.steps) {
        return cell.emit(item).map(Output::Sequence);
    }
    (body.fact(index).int() == Some(0) && len == Dim::Known(1)).then_some(())?;
    let state = body.results.iter().position(|&next| next == item)?;
    cell.carried_state(state).map(Output::Last)
}

/// Whether stacking a list fails unless an element has been set, since nothing else says how many rows one has.
fn stacks_need_an_element(outer: Look, list: Port) -> bool {
    let leaves_rows_open = |shape: Port| outer.fact(shape).ints().is_some_and(|sizes| sizes.first() == Some(&-1));
    let made = outer.0[outer.0[list.node].inputs()[list.index as usize].node].inputs();
    let is_open = |stack: NodeId| outer.0[stack].inputs().get(1).is_some_and(|&shape| leaves_rows_open(shape));
    made.first().is_some_and(|&shape| leaves_rows_open(shape)) && readers(outer.0, list).into_iter().any(is_open)
}

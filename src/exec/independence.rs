//! Proves that each row of a plan's results depends on the same row of its arguments, and on no other.

use rustc_hash::FxHashMap;

use super::plan::{Action, Plan, PlanStep, Slot, UNREAD};
use crate::graph::Graph;
use crate::ops::rows::{Follows, output_axis};
use crate::ops::{Fact, Site};

/// How a value depends on the arguments. One that does not has no entry.
#[derive(Clone, Copy, PartialEq)]
enum Dependence {
    /// It has one position along this axis for each row.
    Rows(usize),
    /// Only on their shapes, and so perhaps on how many rows there are.
    Shapes,
}

/// Whether batches whose arguments all have equally many rows may be put end to end, and their results cut apart again.
pub fn rows_are_independent(plan: &Plan, graph: &Graph) -> bool {
    let arguments = plan.arguments.iter().filter(|&&slot| slot != UNREAD);
    let is_open = |fact: &Fact| fact.rank().is_some_and(|rank| rank > 0) && fact.dim(0).known().is_none();
    if !arguments.clone().all(|&slot| is_open(&plan.slots[slot as usize])) {
        return false;
    }
    let mut known: FxHashMap<Slot, Dependence> = arguments.map(|&slot| (slot, Dependence::Rows(0))).collect();
    for step in &plan.steps {
        let inputs: Vec<Option<Dependence>> = step.inputs.iter().map(|slot| known.get(slot).copied()).collect();
        if step.cost.is_none() {
            return false;
        }
        if step.label.op == "IdentityN" {
            // Each output goes with its own input.
            known.extend(step.outputs.iter().zip(inputs).filter_map(|(&slot, input)| Some((slot, input?))));
        } else if inputs.iter().any(Option::is_some) {
            let Some(dependence) = follow(step, &inputs, graph) else { return false };
            known.extend(step.outputs.iter().map(|&slot| (slot, dependence)));
        }
    }
    plan.results.iter().all(|slot| known.get(slot) == Some(&Dependence::Rows(0)))
}

fn follow(step: &PlanStep, inputs: &[Option<Dependence>], graph: &Graph) -> Option<Dependence> {
    let Action::Kernel(kernel) = &step.action else { return None };
    if let Some(source) = kernel.clone().as_row_source() {
        let by_row = source.inputs_by_row()?;
        let fits = |(input, &found): (usize, &Option<Dependence>)| {
            found == by_row.contains(&input).then_some(Dependence::Rows(0))
        };
        return inputs.iter().enumerate().all(fits).then_some(Dependence::Rows(0));
    }
    // The second node of a joined step reads the first.
    let mut rest = inputs;
    let mut output = None;
    for &id in &step.nodes {
        let mut own = rest.split_off(..graph[id].inputs().len())?.to_vec();
        own[0] = output.or(own[0]);
        output = Some(graph.with_site(id, |site| follow_node(site, &own, graph.fact(id.port(0))))??);
    }
    output
}

fn follow_node(site: &Site, inputs: &[Option<Dependence>], output: &Fact) -> Option<Dependence> {
    let rows: Vec<_> =
        inputs.iter().map(|&input| if let Some(Dependence::Rows(axis)) = input { Some(axis) } else { None }).collect();
    if site.def.reads_shapes || rows.iter().all(Option::is_none) {
        return Some(Dependence::Shapes);
    }
    // A view is given the number of rows so that it can keep them apart. Any other op would compute with it.
    if inputs.contains(&Some(Dependence::Shapes))
        && !(site.def.is_view && site.def.outputs.len() == 1 && rows[0].is_some())
    {
        return None;
    }
    match output_axis(site, &rows)? {
        Follows::Same(axis) | Follows::Stretched(axis) => Some(Dependence::Rows(axis)),
        Follows::Regrouped(0) if rows[0] == Some(0) && output.dim(0).same(site.input(0).dim(0)) => {
            Some(Dependence::Rows(0))
        }
        Follows::Regrouped(_) | Follows::Stacked(_) => None,
    }
}

//! Turns a group of members into one step.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::survey::{Member, Operand, Work, lower, with_setup};
use super::{Context, Grain, Region, Trust, form_with};
use crate::exec::cost::Cost;
use crate::exec::plan::{Action, Label, Plan, PlanStep, Slot, UNREAD};
use crate::ops::Value;
use crate::ops::rows::{RowBuilder, RowProgram, RowValue};

pub struct Gathering<'a> {
    pub plan: &'a Plan,
    pub constants: &'a FxHashMap<Slot, &'a Value>,
    /// How often the whole plan reads each slot.
    pub reads: &'a FxHashMap<Slot, usize>,
    pub members: &'a [(&'a PlanStep, &'a Member)],
    pub context: &'a Context<'a>,
}

impl Gathering<'_> {
    pub fn region(&self) -> Option<PlanStep> {
        // Products alone gain nothing by position, since their own kernels work in blocks too.
        let passes_over_values = |step: &PlanStep| {
            step.nodes.iter().filter_map(|&id| self.context.graph[id].def()).any(|def| !def.costly && !def.is_view)
        };
        (self.context.grain == Grain::Example || self.steps().any(passes_over_values)).then_some(())?;
        let outputs = self.outputs();
        let (mut fallback, mut inputs) = self.plan.extract(self.steps(), &outputs, self.constants);
        let program = self.program(&mut inputs, &outputs)?;
        fallback.arguments.resize(inputs.len(), UNREAD);
        if self.members.iter().any(|member| member.1.is_guess) {
            form_with(&mut fallback, &Context { trust: Trust::Proof, ..*self.context });
        }
        let labels: Vec<Arc<Label>> = self.steps().map(|step| step.label.clone()).collect();
        let label = Label {
            name: format!("{} to {}", labels.first()?.name, labels.last()?.name).into(),
            op: "region".into(),
            origins: Vec::new(),
        };
        let cost = self.steps().filter_map(|step| step.cost).reduce(Cost::followed_by).map(Cost::threaded);
        Some(PlanStep {
            cost,
            ..PlanStep::new(Action::Region(Arc::new(Region { program, labels, fallback })), label, inputs, outputs)
        })
    }

    fn steps(&self) -> impl Iterator<Item = &PlanStep> {
        self.members.iter().map(|member| member.0)
    }

    /// The slots that the members write, and that something else reads.
    fn outputs(&self) -> Vec<Slot> {
        let mut own_reads: FxHashMap<Slot, usize> = FxHashMap::default();
        self.steps().flat_map(PlanStep::reads).for_each(|slot| *own_reads.entry(slot).or_default() += 1);
        let written = self.steps().flat_map(|step| step.outputs.iter().copied());
        written.filter(|slot| self.reads.get(slot) > own_reads.get(slot)).collect()
    }

    /// `inputs` has the slots that the members read from outside. A source's inputs are added, since it takes them in a row.
    fn program(&self, inputs: &mut Vec<Slot>, outputs: &[Slot]) -> Option<RowProgram> {
        let positions: FxHashMap<Slot, usize> = inputs.iter().copied().zip(0..).collect();
        let mut builder = RowBuilder::default();
        let mut values: FxHashMap<Slot, RowValue> = FxHashMap::default();
        let mut shapes = FxHashMap::default();
        for (owner, &(step, member)) in self.members.iter().enumerate() {
            builder.owner = owner;
            let made = match &member.work {
                Work::Source(source) => {
                    inputs.extend(&step.inputs);
                    builder.source(source.clone(), inputs.len() - step.inputs.len()..inputs.len())
                }
                Work::Lowered(id, operands) => {
                    let value = |(slot, operand): (&Slot, &Operand)| {
                        let position = positions.get(slot).copied().unwrap_or(usize::MAX);
                        values.entry(*slot).or_insert_with(|| operand.enter(&mut builder, position)).clone()
                    };
                    let own: Vec<RowValue> = step.inputs.iter().zip(operands).map(value).collect();
                    with_setup(*id, operands, self.context, |setup| lower(setup, &own, &mut builder))?
                }
            };
            values.extend(step.outputs.iter().copied().zip(made));
            shapes.extend(step.outputs.iter().zip(&member.outputs).map(|(&slot, output)| (slot, &output.shape)));
        }
        let outputs = outputs.iter().map(|slot| Some((values.get(slot)?.clone(), (*shapes.get(slot)?).clone())));
        builder.finish(outputs.collect::<Option<_>>()?, self.context.environment.block_rows).ok()
    }
}

//! Finds each value's last reader, after which its memory goes back to the pool.

use super::plan::{Action, Plan, Slot, Step, UNREAD};

/// Fills in what each step releases, and marks the outputs that nothing reads. `constants` are never released.
pub fn assign(plan: &mut Plan, constants: impl Iterator<Item = Slot>) {
    let mut is_read_later = vec![false; plan.slot_count];
    constants.for_each(|slot| is_read_later[slot as usize] = true);
    let is_first_mention = |slot: &Slot| !std::mem::replace(&mut is_read_later[*slot as usize], true);
    plan.leftovers = plan.results.iter().copied().filter(is_first_mention).collect();
    assign_block(&mut plan.steps, &mut is_read_later);
    plan.arguments.iter_mut().for_each(|slot| drop_if_unread(slot, &is_read_later));
}

fn drop_if_unread(slot: &mut Slot, is_read: &[bool]) {
    if is_read.get(*slot as usize) != Some(&true) {
        *slot = UNREAD;
    }
}

fn assign_block(steps: &mut [Step], is_read_later: &mut [bool]) {
    for step in steps.iter_mut().rev() {
        step.outputs.iter_mut().for_each(|slot| drop_if_unread(slot, is_read_later));
        step.token = step.token.filter(|&slot| is_read_later[slot as usize]);
        let mut releases = Vec::new();
        if let Action::Loop(inner) = &mut step.action {
            releases.clone_from(&inner.invariants);
            let outlasting = inner.invariants.iter().copied().chain(inner.carried.iter().map(|pair| pair.0));
            outlasting.for_each(|slot| is_read_later[slot as usize] = true);
            assign_block(&mut inner.steps, is_read_later);
        }
        releases.extend(step.reads().filter(|&slot| !std::mem::replace(&mut is_read_later[slot as usize], true)));
        step.releases = releases.into();
    }
}

//! The memory of one run, kept for the next. Each request thread finds its own without waiting for another.

use std::cell::Cell;
use std::sync::{Arc, Mutex};

use super::pace::Pace;
use super::plan::{Plan, Program};
use crate::kernels::memory::Padded;
use crate::limits::Limits;
use crate::ops::{Object, Value};
use crate::tensor::BufferPool;

/// Callers beyond this many at once make a workspace for each call.
const MOST_KEPT: usize = 256;

pub struct Workspace {
    pub pool: BufferPool,
    /// Arguments on their way into a plan, and results on their way out of a plan or a kernel.
    pub transfer: Vec<Value>,
    /// Any live value, to mark that a step has run.
    pub token: Object,
    /// For each plan, sets of slots that hold only its constants. A recursion needs several.
    idle_slots: Vec<Vec<Vec<Value>>>,
    idle_lists: Vec<Vec<Value>>,
    /// One for each branch of the widest fork so far.
    pub helpers: Vec<Helper>,
    pub pace: Pace,
}

/// The memory of one branch of a fork.
pub struct Helper {
    pub workspace: Workspace,
    /// Results that the main workspace uses, and that come back to this pool when the run ends.
    pub lent: Vec<Value>,
    pub has_failed: bool,
}

impl Workspace {
    pub fn new(program: &Program, limits: &Limits) -> Self {
        let idle_slots = vec![Vec::new(); program.plans.len()];
        Self {
            pool: BufferPool::new(limits.clone()),
            transfer: Vec::new(),
            token: Arc::new(()),
            idle_slots,
            idle_lists: Vec::new(),
            helpers: Vec::new(),
            pace: Pace::default(),
        }
    }

    #[inline]
    pub fn take_slots(&mut self, id: usize, plan: &Plan) -> Vec<Value> {
        self.idle_slots[id].pop().unwrap_or_else(|| {
            let mut slots = vec![Value::Dead; plan.slots.len()];
            plan.constants.iter().for_each(|(slot, value)| slots[*slot as usize] = value.clone());
            slots
        })
    }

    /// A failed run drops its slots instead, with whatever it left in them.
    #[inline]
    pub fn return_slots(&mut self, id: usize, slots: Vec<Value>) {
        self.idle_slots[id].push(slots);
    }

    /// Lets go of all that a run, finished or failed, still holds.
    #[inline]
    pub fn end_run(&mut self) {
        self.transfer.clear();
        for Helper { workspace, lent, .. } in &mut self.helpers {
            lent.drain(..).for_each(|value| release(&mut workspace.pool, value));
            workspace.end_run();
        }
    }

    pub fn begin_run(&mut self) {
        self.pool.begin_run();
        self.helpers.iter_mut().for_each(|helper| helper.workspace.begin_run());
    }

    /// An empty list, for the variables of a loop.
    pub fn take_list(&mut self) -> Vec<Value> {
        self.idle_lists.pop().unwrap_or_default()
    }

    pub fn return_list(&mut self, list: Vec<Value>) {
        self.idle_lists.push(list);
    }
}

#[inline(always)]
pub fn release(pool: &mut BufferPool, value: Value) {
    if let Value::Tensor(tensor) = value {
        pool.recycle(tensor);
    }
}

type Place = Padded<Mutex<Option<Box<Workspace>>>>;

pub struct Workspaces(Box<[Place]>);

impl Default for Workspaces {
    fn default() -> Self {
        Self((0..MOST_KEPT).map(|_| Place::default()).collect())
    }
}

impl Workspaces {
    /// Lends the workspace that this thread had last, or else the first free one, so that few are ever made.
    pub fn with<R>(&self, make: impl FnOnce() -> Workspace, body: impl FnOnce(&mut Workspace) -> R) -> R {
        thread_local! {
            static LAST_USED: Cell<usize> = const { Cell::new(0) };
        }
        for index in std::iter::once(LAST_USED.get()).chain(0..MOST_KEPT) {
            if let Ok(mut place) = self.0[index].0.try_lock() {
                LAST_USED.set(index);
                return body(place.get_or_insert_with(|| Box::new(make())));
            }
        }
        body(&mut make())
    }
}

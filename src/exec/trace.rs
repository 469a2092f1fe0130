//! A record of when each step ran, and on which thread.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::plan::Label;
use crate::kernels::threads::worker_index;

/// One run of one kernel.
#[derive(Clone, Debug)]
pub struct Event {
    pub label: Arc<Label>,
    /// From when the trace was made.
    pub start: Duration,
    pub duration: Duration,
    /// 0 for the caller's thread.
    pub worker: usize,
}

#[derive(Debug)]
pub struct Trace {
    origin: Instant,
    events: Mutex<Vec<Event>>,
}

impl Default for Trace {
    fn default() -> Self {
        Self { origin: Instant::now(), events: Mutex::default() }
    }
}

impl Trace {
    /// Removes the events so far.
    pub fn take(&self) -> Vec<Event> {
        std::mem::take(&mut self.events.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(super) fn record(&self, label: &Arc<Label>, began: Instant) {
        let (duration, start) = (began.elapsed(), began - self.origin);
        let event = Event { label: label.clone(), start, duration, worker: worker_index() };
        self.events.lock().unwrap_or_else(PoisonError::into_inner).push(event);
    }
}

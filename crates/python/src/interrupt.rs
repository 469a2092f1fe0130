//! Lets Ctrl-C through while the GIL is released. Python handles a signal only when its main thread asks.

use std::cell::RefCell;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use graphfuse::{Error, ErrorKind, Result};
use pyo3::prelude::*;

use crate::errors::Outcome;

const INTERVAL: Duration = Duration::from_millis(50);
/// What the command's main thread has.
const STACK_BYTES: usize = 8 << 20;

enum Watch {
    Off,
    Due(Instant),
    Raised(PyErr),
}

thread_local! {
    static WATCH: RefCell<Watch> = const { RefCell::new(Watch::Off) };
}

/// Runs work that calls [`poll`] between its steps on this thread, without the GIL.
pub fn polled<T: Send>(py: Python, work: impl FnOnce() -> Result<T> + Send) -> Outcome<T> {
    let outer = WATCH.replace(Watch::Due(Instant::now() + INTERVAL));
    let result = py.detach(work);
    match WATCH.replace(outer) {
        Watch::Raised(exception) => Err(exception.into()),
        _ => Ok(result?),
    }
}

/// Whether a signal handler has raised an exception. It takes the GIL only now and then.
pub fn poll() -> bool {
    if WATCH.with_borrow(|watch| matches!(watch, Watch::Due(time) if Instant::now() >= *time)) {
        let handled = Python::attach(|py| py.check_signals());
        WATCH.set(handled.map_or_else(Watch::Raised, |()| Watch::Due(Instant::now() + INTERVAL)));
    }
    WATCH.with_borrow(|watch| matches!(watch, Watch::Raised(_)))
}

/// Runs work that cannot stop early on a thread of its own. After Ctrl-C it ends there, and its result is dropped.
pub fn abandonable<T: Send + 'static>(py: Python, work: impl FnOnce() -> Result<T> + Send + 'static) -> Outcome<T> {
    let (sender, receiver) = channel();
    let thread = std::thread::Builder::new().name("graphfuse".into()).stack_size(STACK_BYTES);
    let started = thread.spawn(move || drop(sender.send(work())));
    started.map_err(|error| Error::new(ErrorKind::Limit, format_args!("no thread can be started: {error}")))?;
    polled(py, move || {
        loop {
            match receiver.recv_timeout(INTERVAL) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) if !poll() => {}
                Err(RecvTimeoutError::Timeout) => return Err(Error::new(ErrorKind::Interrupted, "interrupted")),
                Err(RecvTimeoutError::Disconnected) => return Err(Error::invalid("a bug in graphfuse: it panicked")),
            }
        }
    })
}

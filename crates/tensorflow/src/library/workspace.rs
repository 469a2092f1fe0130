//! The memory and the threads that all kernels of the process share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use graphfuse::internal::kernels::threads::Threads;
use graphfuse::internal::tensor::BufferPool;
use graphfuse::{Limits, Tensor};

/// More than in a session of our own: a worker has to be woken, and then competes with TensorFlow's threads.
const LEAST_SHARED_WORK: usize = 1 << 20;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The stock ops have no limits but the machine's, and so the fused ones have none.
pub fn no_limits() -> Limits {
    let mut limits = Limits::default();
    (limits.max_tensor_bytes, limits.max_run_bytes, limits.max_rank) = (usize::MAX, usize::MAX, usize::MAX);
    limits
}

/// The one pool of this size. With 0 it is as large as TensorFlow would make its own.
pub fn threads(configured: usize) -> Threads {
    static POOLS: Mutex<BTreeMap<usize, Threads>> = Mutex::new(BTreeMap::new());
    let from_environment = || std::env::var("TF_NUM_INTRAOP_THREADS").ok()?.parse().ok().filter(|&count| count > 0);
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    let count = if configured > 0 { configured } else { from_environment().unwrap_or_else(cores) };
    lock(&POOLS).entry(count).or_insert_with(|| Threads::new(count).sharing_from(LEAST_SHARED_WORK)).clone()
}

type Returned = Arc<Mutex<Vec<Tensor>>>;

/// The buffers of one running kernel. Outputs come back here when TensorFlow is done with them.
pub struct Workspace {
    pub pool: BufferPool,
    returned: Returned,
}

impl Workspace {
    /// Lends the idle workspace that was used last, so there are only as many as kernels ever ran at once.
    pub fn with<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        static IDLE: Mutex<Vec<Workspace>> = Mutex::new(Vec::new());
        let idle = lock(&IDLE).pop();
        let mut workspace =
            idle.unwrap_or_else(|| Self { pool: BufferPool::new(no_limits()), returned: Arc::default() });
        let Self { pool, returned } = &mut workspace;
        lock(returned).drain(..).for_each(|tensor| pool.recycle(tensor));
        let result = work(&mut workspace);
        lock(&IDLE).push(workspace);
        result
    }

    pub fn loan(&self, tensor: Tensor) -> Loan {
        let home = self.pool.owns(&tensor).then(|| self.returned.clone());
        Loan { tensor: Some(tensor), home }
    }
}

/// An output that TensorFlow holds.
pub struct Loan {
    /// Present until the loan is dropped.
    tensor: Option<Tensor>,
    home: Option<Returned>,
}

impl AsRef<Tensor> for Loan {
    fn as_ref(&self) -> &Tensor {
        self.tensor.as_ref().expect("the loan has not been dropped")
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(home) = &self.home {
            lock(home).extend(self.tensor.take());
        }
    }
}

#[cfg(test)]
mod tests {
    use graphfuse::DType;

    use super::*;

    #[test]
    fn an_output_is_reused_only_once_it_is_back() {
        let lend = || Workspace::with(|space| space.pool.alloc(DType::F32, &[64]).map(|t| space.loan(t)).unwrap());
        let address = |loan: &Loan| loan.as_ref().bytes().as_ptr();
        let (first, second) = (lend(), lend());
        let freed = address(&first);
        assert_ne!(address(&second), freed);
        drop(first);
        assert_eq!(address(&lend()), freed);
    }
}

//! Moves TensorFlow's large embedding tables into huge pages, where a random row costs no walk of the page tables.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use graphfuse::{DType, Tensor};

const HUGE_PAGE: usize = 2 << 20;
const LARGE_BYTES: usize = 2 * HUGE_PAGE;
/// A buffer that stays for so many calls is a weight, and repays being moved.
const LASTING_CALLS: usize = 3;

/// What one input of a lookup has been lately. A race between calls can only move a table once more, or later.
#[derive(Default)]
pub struct Watch {
    address: AtomicUsize,
    calls: AtomicUsize,
}

impl Watch {
    #[inline]
    pub fn see(&self, input: &Tensor) {
        if self.has_just_lasted(input) {
            collapse_into_huge_pages(input.bytes());
        }
    }

    fn has_just_lasted(&self, input: &Tensor) -> bool {
        if input.dtype() != DType::F32 || input.len() < LARGE_BYTES / size_of::<f32>() {
            return false;
        }
        let address = input.bytes().as_ptr().addr();
        if self.address.load(Relaxed) != address {
            self.address.store(address, Relaxed);
            self.calls.store(0, Relaxed);
        }
        self.calls.load(Relaxed) < LASTING_CALLS && self.calls.fetch_add(1, Relaxed) + 1 == LASTING_CALLS
    }
}

/// Takes the whole huge pages within `bytes`. Linux refuses before 6.1, or where huge pages are off, which does no harm.
fn collapse_into_huge_pages(bytes: &[u8]) {
    const MADV_COLLAPSE: libc::c_int = 25;
    let inner = &bytes[bytes.as_ptr().addr().wrapping_neg() % HUGE_PAGE..];
    if cfg!(target_os = "linux") {
        // SAFETY: the range is mapped, and the advice changes neither its contents nor its address.
        unsafe { libc::madvise(inner.as_ptr().cast_mut().cast(), inner.len() / HUGE_PAGE * HUGE_PAGE, MADV_COLLAPSE) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_buffer_is_moved_once_it_has_lasted() {
        let [first, second, small] = [1 << 20, 1 << 20, 100].map(|len| Tensor::zeros(DType::F32, &[len]).unwrap());
        let (watch, inputs) = (Watch::default(), [&small, &first, &second, &second, &second, &second, &small]);
        assert_eq!(inputs.map(|input| watch.has_just_lasted(input)), [false, false, false, false, true, false, false]);
    }
}

//! Keeps one copy of an asset that several loaded models have, as the versions of a model do of their vocabularies.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytes::Bytes;

/// A smaller file is not worth a search for its twin.
const LEAST_SHARED_BYTES: usize = 64 << 10;

struct Held(Arc<Bytes>);

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// The same bytes, in the memory of a loaded model if one has them.
pub(super) fn shared(content: Bytes) -> Bytes {
    static LOADED: Mutex<Vec<Weak<Bytes>>> = Mutex::new(Vec::new());
    if content.len() < LEAST_SHARED_BYTES {
        return content;
    }
    let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
    loaded.retain(|asset| asset.strong_count() > 0);
    let asset = loaded.iter().filter_map(Weak::upgrade).find(|asset| **asset == content).unwrap_or_else(|| {
        let asset = Arc::new(content);
        loaded.push(Arc::downgrade(&asset));
        asset
    });
    Bytes::from_owner(Held(asset))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_equal_files_share_their_memory() {
        let [first, twin, other] =
            [1, 1, 2].map(|last| shared([vec![7; LEAST_SHARED_BYTES], vec![last]].concat().into()));
        assert_eq!((twin.as_ptr(), other.last()), (first.as_ptr(), Some(&2)));
    }
}

//! An index over millions of keys that lie elsewhere, at six to twelve bytes for each.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::Key;
use crate::memory::AlignedBuffer;
use crate::simd::prefetch;

/// So many keys have their slots asked for at once. One by one, each would wait for memory.
const AHEAD: usize = 32;

/// Finds the first position of a key in a list, which `key_at` reads.
///
/// A slot is 0, or one more than a position. Its bits above that hold more of the hash, so that few keys are compared.
pub struct Positions {
    /// The bits of floats, since this buffer lies in huge pages.
    slots: AlignedBuffer,
    position_bits: u32,
    len: usize,
}

fn hash(key: Key) -> u64 {
    let rough = match key {
        Key::Int(number) => number as u64,
        Key::Bytes(bytes) => FxBuildHasher.hash_one(bytes),
    };
    super::finish(rough.wrapping_mul(super::MIX))
}

impl Positions {
    /// `repeats` is told of each position whose key came before, with that earlier position.
    pub fn new<'a, E>(
        count: u32,
        key_at: impl Fn(usize) -> Key<'a>,
        mut repeats: impl FnMut(usize, usize) -> Result<(), E>,
    ) -> Result<Self, E> {
        let position_bits = u32::MAX.checked_shr(count.leading_zeros()).unwrap_or(0);
        let count = count as usize;
        let mut index =
            Self { slots: AlignedBuffer::zeroed((count + count / 2 + 1).next_power_of_two()), position_bits, len: 0 };
        for first in (0..count).step_by(AHEAD) {
            let group = first..count.min(first + AHEAD);
            let mut hashes = [0; AHEAD];
            for (position, own) in group.clone().zip(&mut hashes) {
                *own = hash(key_at(position));
                prefetch(&index.slots[index.home(*own)]);
            }
            for (position, hash) in group.zip(hashes) {
                match index.search(hash, |earlier| key_at(earlier) == key_at(position)) {
                    Ok(earlier) => repeats(position, earlier)?,
                    Err(free) => {
                        index.slots[free] = f32::from_bits(index.tag(hash) | (position as u32 + 1));
                        index.len += 1;
                    }
                }
            }
        }
        Ok(index)
    }

    /// How many distinct keys there are.
    pub fn count(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn find<'a>(&self, key: Key, key_at: impl Fn(usize) -> Key<'a>) -> Option<usize> {
        self.search(hash(key), |position| key_at(position) == key).ok()
    }

    /// The first position of each key, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.slots.iter().filter_map(|slot| ((slot.to_bits() & self.position_bits) as usize).checked_sub(1))
    }

    fn home(&self, hash: u64) -> usize {
        hash as usize & (self.slots.len() - 1)
    }

    fn tag(&self, hash: u64) -> u32 {
        (hash >> 32) as u32 & !self.position_bits
    }

    /// The key's position, or else the slot that it would take.
    #[inline]
    fn search(&self, hash: u64, is_at: impl Fn(usize) -> bool) -> Result<usize, usize> {
        let mut at = self.home(hash);
        loop {
            let slot = self.slots[at].to_bits();
            let position = ((slot & self.position_bits) as usize).checked_sub(1).ok_or(at)?;
            if slot & !self.position_bits == self.tag(hash) && is_at(position) {
                return Ok(position);
            }
            at = self.home(at as u64 + 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_is_found_at_its_first_position() {
        for count in [0, 1, 2, 3, 255, 256, 5000] {
            let key_at = |position: usize| Key::Int((position % 3000) as i64 * 4096);
            let mut repeated = Vec::new();
            let note = |position, earlier| {
                repeated.push((position, earlier));
                Ok::<_, ()>(())
            };
            let index = Positions::new(count as u32, key_at, note).unwrap();
            assert_eq!(repeated, Vec::from_iter((3000..count).zip(0..)));
            assert!((0..count).all(|position| index.find(key_at(position), key_at) == Some(position % 3000)));
            assert_eq!(index.find(Key::Int(1), key_at), None);
            assert_eq!([index.count(), index.iter().count()], [count.min(3000); 2]);
        }
    }
}

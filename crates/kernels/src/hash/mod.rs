//! The string hashes that TensorFlow buckets features with, bit for bit, and the maps that find a key in a vocabulary.

mod positions;
mod vocabulary;

pub use positions::Positions;
use siphasher::sip::SipHasher24;
pub use vocabulary::{Key, Vocabulary};

/// MurmurHash's multiplier.
const MIX: u64 = 0xc6a4_a793_5bd1_e995;

#[inline]
fn shift_mix(value: u64) -> u64 {
    value ^ (value >> 47)
}

#[inline]
fn absorb(state: u64, word: u64) -> u64 {
    (state ^ shift_mix(word.wrapping_mul(MIX)).wrapping_mul(MIX)).wrapping_mul(MIX)
}

#[inline]
fn finish(state: u64) -> u64 {
    shift_mix(shift_mix(state).wrapping_mul(MIX))
}

/// The hash of StringToHashBucketFast and of crossed features: FarmHash's `Fingerprint64`.
#[inline]
pub fn fingerprint64(bytes: &[u8]) -> u64 {
    farmhash2::fingerprint64(bytes)
}

/// Adds one feature's hash to a cross.
#[inline]
pub fn fingerprint_cat64(first: u64, second: u64) -> u64 {
    finish(absorb(first ^ MIX, second))
}

/// The hash of StringToHashBucketStrong: SipHash-2-4.
#[inline]
pub fn strong_hash64(key: [u64; 2], bytes: &[u8]) -> u64 {
    SipHasher24::new_with_keys(key[0], key[1]).hash(bytes)
}

/// The hash of the old StringToHashBucket: MurmurHash64A with TensorFlow's seed.
pub fn legacy_hash64(bytes: &[u8]) -> u64 {
    let start = 0xde_cafc_affe ^ (bytes.len() as u64).wrapping_mul(MIX);
    let (words, tail) = bytes.as_chunks::<8>();
    let state = words.iter().fold(start, |state, word| absorb(state, u64::from_le_bytes(*word)));
    let last = tail.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    finish(if tail.is_empty() { state } else { (state ^ last).wrapping_mul(MIX) })
}

/// The decimal text of an integer, which is what gets hashed or crossed in its place.
#[inline]
pub fn decimal(value: i64, buffer: &mut [u8; 20]) -> &[u8] {
    let (mut rest, mut start) = (value.unsigned_abs(), buffer.len());
    loop {
        start -= 1;
        buffer[start] = b'0' + (rest % 10) as u8;
        rest /= 10;
        if rest == 0 {
            break;
        }
    }
    if value < 0 {
        start -= 1;
        buffer[start] = b'-';
    }
    &buffer[start..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fingerprints_are_tensorflows() {
        assert_eq!(fingerprint64(b"Hello"), 15404698994557526151);
        assert_eq!(fingerprint64(b"World"), 18308117990299812472);
        assert_eq!(fingerprint_cat64(fingerprint64(b"Hello"), fingerprint64(b"World")), 16877292868973613377);
    }

    #[test]
    fn the_strong_hash_is_the_reference_siphash() {
        assert_eq!(strong_hash64([0x0706_0504_0302_0100, 0x0f0e_0d0c_0b0a_0908], &[]), 0x726f_db47_dd0e_0e31);
    }

    #[test]
    fn the_legacy_hash_is_tensorflows() {
        assert_eq!([b"a", b"b", b"c"].map(|text| legacy_hash64(text) % 10), [8, 0, 7]);
    }

    #[test]
    fn decimals_cover_the_whole_range() {
        for value in [0, 7, -10, i64::MAX, i64::MIN] {
            assert_eq!(decimal(value, &mut [0; 20]), value.to_string().as_bytes());
        }
    }
}

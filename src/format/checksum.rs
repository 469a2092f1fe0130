//! The checksum of checkpoints and TFRecord files.

/// Disguises a CRC-32C as TensorFlow stores it, so that data which holds its own checksum still sums well.
pub(super) fn mask(crc: u32) -> u32 {
    crc.rotate_right(15).wrapping_add(0xa282_ead8)
}

pub(super) fn masked_crc(bytes: &[u8]) -> u32 {
    mask(crc32c::crc32c(bytes))
}

/// A fuzzer would never get past a checksum, so its builds accept any.
pub(super) fn agree(stored: u64, computed: u32) -> bool {
    stored == u64::from(computed) || cfg!(fuzzing)
}

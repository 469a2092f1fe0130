//! TFRecord files: records with a length and two checksums each.

use bytes::Bytes;

use crate::error::Result;
use crate::format::checksum::masked_crc;
use crate::format::malformed;
use crate::format::wire::{Width, take, take_scalar};

/// Takes `count` bytes and the checksum that follows them.
fn take_checked<'a>(input: &mut &'a [u8], count: u64) -> Result<&'a [u8]> {
    let bytes = take(input, count)?;
    if take_scalar(input, Width::Fixed32)? != u64::from(masked_crc(bytes)) {
        return Err(malformed("a record does not match its checksum, so the file is damaged"));
    }
    Ok(bytes)
}

pub fn is_tfrecord(mut file: &[u8]) -> bool {
    take_checked(&mut file, 8).is_ok()
}

pub fn records(file: &Bytes) -> Result<Vec<Bytes>> {
    let (mut rest, mut records) = (&file[..], Vec::new());
    while !rest.is_empty() {
        let len = take_scalar(&mut take_checked(&mut rest, 8)?, Width::Fixed64)?;
        records.push(file.slice_ref(take_checked(&mut rest, len)?));
    }
    Ok(records)
}

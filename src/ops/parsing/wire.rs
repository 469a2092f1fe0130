//! Walks the protobuf encoding of examples in place, so that a feature that is not asked for is never decoded.

use crate::error::{Error, Result};

#[cold]
pub fn malformed() -> Error {
    Error::invalid("it is not a valid serialized example")
}

pub enum Field<'a> {
    Varint(u64),
    Fixed32([u8; 4]),
    Fixed64,
    Bytes(&'a [u8]),
}

#[inline]
pub fn varint(rest: &mut &[u8]) -> Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *rest.split_off_first().ok_or_else(malformed)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(malformed())
}

/// Calls `visit` with the number and the contents of each field of a message.
#[inline]
pub fn fields<'a>(mut rest: &'a [u8], mut visit: impl FnMut(u64, Field<'a>) -> Result<()>) -> Result<()> {
    while !rest.is_empty() {
        let tag = varint(&mut rest)?;
        let field = match tag & 7 {
            0 => Some(Field::Varint(varint(&mut rest)?)),
            1 => rest.split_off(..8).map(|_| Field::Fixed64),
            2 => usize::try_from(varint(&mut rest)?).ok().and_then(|len| rest.split_off(..len)).map(Field::Bytes),
            5 => rest.split_off(..4).and_then(<[u8]>::first_chunk).copied().map(Field::Fixed32),
            _ => None,
        };
        visit(tag >> 3, field.ok_or_else(malformed)?)?;
    }
    Ok(())
}

/// Calls `visit` with each embedded message that has this field number.
#[inline]
pub fn messages<'a>(message: &'a [u8], number: u64, mut visit: impl FnMut(&'a [u8]) -> Result<()>) -> Result<()> {
    fields(message, |found, field| match field {
        Field::Bytes(bytes) if found == number => visit(bytes),
        _ => Ok(()),
    })
}

/// Calls `visit` with each name and value in an example's features (field 1) or feature lists (field 2).
#[inline]
pub fn entries<'a>(example: &'a [u8], number: u64, mut visit: impl FnMut(&'a [u8], &'a [u8])) -> Result<()> {
    let mut entry = |entry| {
        let mut parts: [&[u8]; 2] = [b""; 2];
        fields(entry, |number, field| match (number, field) {
            (1 | 2, Field::Bytes(bytes)) => {
                parts[number as usize - 1] = bytes;
                Ok(())
            }
            _ => Err(malformed()),
        })?;
        visit(parts[0], parts[1]);
        Ok(())
    };
    messages(example, number, |map| {
        fields(
            map,
            |number, field| {
                if let (1, Field::Bytes(bytes)) = (number, field) { entry(bytes) } else { Err(malformed()) }
            },
        )
    })
}

//! Protobuf's wire format, one field at a time.
//!
//! Reading borrows from the input and shows each field's own bytes, so a field can be passed on without being
//! understood. Writing refers to large payloads instead of copying them.

use std::io::{self, Write};

use bytes::Bytes;

use crate::error::{Error, Result, ensure};

/// No option raises the limit on nesting past this, since readers recurse.
pub(super) const MOST_NESTING: usize = 400;

/// The largest message that protobuf's parsers read.
pub(super) const MAX_MESSAGE_BYTES: usize = i32::MAX as usize;

pub(super) fn check_nesting(depth: usize, limit: usize) -> Result<()> {
    ensure!(depth <= MOST_NESTING, Limit: "messages nest more than {MOST_NESTING} levels deep");
    ensure!(depth <= limit, Limit: "messages nest deeper than the limit of {limit} levels; raise --max-nesting");
    Ok(())
}

#[cold]
fn cut_short() -> Error {
    Error::invalid("the data ends in the middle of a field, so the file is cut short or damaged")
}

/// How a scalar is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Width {
    Varint = 0,
    Fixed64 = 1,
    Fixed32 = 5,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Payload<'a> {
    Scalar(Width, u64),
    Bytes(&'a [u8]),
    /// A proto2 group, which TensorFlow's schemas never use.
    Group,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Field<'a> {
    pub number: u32,
    pub payload: Payload<'a>,
    /// The whole field, tag included.
    pub raw: &'a [u8],
}

impl<'a> Field<'a> {
    #[cold]
    fn wrong_type(&self) -> Error {
        Error::invalid(format!("field {} has the wrong wire type, so the file is damaged or is no model", self.number))
    }

    pub fn bytes(&self) -> Result<&'a [u8]> {
        match self.payload {
            Payload::Bytes(bytes) => Ok(bytes),
            _ => Err(self.wrong_type()),
        }
    }

    pub fn str(&self) -> Result<&'a str> {
        std::str::from_utf8(self.bytes()?).map_err(|_| Error::invalid("a name is not UTF-8, so the file is damaged"))
    }

    pub fn scalar(&self, width: Width) -> Result<u64> {
        match self.payload {
            Payload::Scalar(found, value) if found == width => Ok(value),
            _ => Err(self.wrong_type()),
        }
    }

    pub fn int(&self) -> Result<i64> {
        Ok(self.scalar(Width::Varint)? as i64)
    }

    /// Visits the values of a repeated scalar field, packed or not.
    pub fn each_scalar(&self, width: Width, mut visit: impl FnMut(u64)) -> Result<()> {
        let Payload::Bytes(mut packed) = self.payload else { return self.scalar(width).map(visit) };
        while !packed.is_empty() {
            visit(take_scalar(&mut packed, width)?);
        }
        Ok(())
    }

    /// The encoded key and value of a map entry with a string key.
    pub fn entry(&self) -> Result<(&'a str, &'a [u8])> {
        let (mut key, mut value) = ("", &self.raw[..0]);
        for field in fields(self.bytes()?) {
            let field = field?;
            match field.number {
                1 => key = field.str()?,
                2 => value = field.bytes()?,
                _ => {}
            }
        }
        Ok((key, value))
    }
}

pub(super) fn take<'a>(input: &mut &'a [u8], count: u64) -> Result<&'a [u8]> {
    let count = usize::try_from(count).map_err(|_| cut_short())?;
    input.split_off(..count).ok_or_else(cut_short)
}

#[inline]
pub(super) fn take_varint(input: &mut &[u8]) -> Result<u64> {
    let mut value = 0;
    for (index, &byte) in input.iter().enumerate().take(10) {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            *input = &input[index + 1..];
            return Ok(value);
        }
    }
    Err(cut_short())
}

pub(super) fn take_scalar(input: &mut &[u8], width: Width) -> Result<u64> {
    let size = match width {
        Width::Varint => return take_varint(input),
        Width::Fixed64 => 8,
        Width::Fixed32 => 4,
    };
    let mut bytes = [0; 8];
    bytes[..size].copy_from_slice(take(input, size as u64)?);
    Ok(u64::from_le_bytes(bytes))
}

const GROUP_START: u64 = 3;
const GROUP_END: u64 = 4;

#[inline]
fn take_payload<'a>(input: &mut &'a [u8], tag: u64) -> Result<Payload<'a>> {
    let width = match tag & 7 {
        0 => Width::Varint,
        1 => Width::Fixed64,
        5 => Width::Fixed32,
        2 => return take_varint(input).and_then(|size| take(input, size)).map(Payload::Bytes),
        _ => return Err(Error::invalid("a field has an invalid tag, so the file is damaged or is no model")),
    };
    Ok(Payload::Scalar(width, take_scalar(input, width)?))
}

#[cold]
fn skip_group(input: &mut &[u8]) -> Result<Payload<'static>> {
    let mut open = 1usize;
    while open > 0 {
        match take_varint(input)? {
            tag if tag & 7 == GROUP_START => open += 1,
            tag if tag & 7 == GROUP_END => open -= 1,
            tag => drop(take_payload(input, tag)?),
        }
    }
    Ok(Payload::Group)
}

/// The fields of a message in the order written. Nothing follows an error.
pub(super) fn fields(message: &[u8]) -> Fields<'_> {
    Fields { rest: message }
}

pub(super) struct Fields<'a> {
    rest: &'a [u8],
}

impl<'a> Fields<'a> {
    #[inline]
    fn take(&mut self) -> Result<Field<'a>> {
        let start = std::mem::take(&mut self.rest);
        let mut rest = start;
        let tag = take_varint(&mut rest)?;
        let Ok(number @ 1..) = u32::try_from(tag >> 3) else {
            return Err(Error::invalid("a field has an invalid number, so the file is damaged or is no model"));
        };
        let payload = if tag & 7 == GROUP_START { skip_group(&mut rest)? } else { take_payload(&mut rest, tag)? };
        self.rest = rest;
        Ok(Field { number, payload, raw: &start[..start.len() - rest.len()] })
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<Field<'a>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        (!self.rest.is_empty()).then(|| self.take())
    }
}

/// The payloads of one length-delimited field, as far as the message can be read.
pub(super) fn children(message: &[u8], number: u32) -> impl Iterator<Item = &[u8]> {
    fields(message).flatten().filter(move |field| field.number == number).filter_map(|field| field.bytes().ok())
}

/// A string field, which is empty where it is missing or unreadable.
pub(super) fn text(message: &[u8], number: u32) -> &str {
    children(message, number).last().and_then(|bytes| std::str::from_utf8(bytes).ok()).unwrap_or_default()
}

/// An integer field, which is 0 where it is missing or unreadable.
pub(super) fn int(message: &[u8], number: u32) -> i64 {
    let field = fields(message).flatten().filter(|field| field.number == number).last();
    field.and_then(|field| field.int().ok()).unwrap_or_default()
}

/// A message without the fields of these numbers, and with those that `add` writes.
pub(super) fn rebuilt(message: &Bytes, dropped: &[u32], add: impl FnOnce(&mut Writer)) -> Bytes {
    let mut output = Writer::default();
    output.copy_except(message, dropped);
    add(&mut output);
    output.into_vec().into()
}

pub(super) fn put_varint(output: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        output.push(value as u8 | 0x80);
        value >>= 7;
    }
    output.push(value as u8);
}

/// Payloads of this size and more are referred to, not copied.
const SHARED_FROM: usize = 4096;

/// A message under construction.
#[derive(Default)]
pub(super) struct Writer {
    buffer: Vec<u8>,
    /// Large payloads, each with the place in `buffer` before which it belongs.
    shared: Vec<(usize, Bytes)>,
    shared_len: usize,
}

/// A length-delimited field whose length is not yet known.
#[must_use]
pub(super) struct Open {
    length_at: usize,
    len_before: usize,
    shared_before: usize,
}

impl Writer {
    pub fn len(&self) -> usize {
        self.buffer.len() + self.shared_len
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    pub fn raw_shared(&mut self, bytes: &Bytes) {
        if bytes.len() < SHARED_FROM {
            return self.raw(bytes);
        }
        self.shared.push((self.buffer.len(), bytes.clone()));
        self.shared_len += bytes.len();
    }

    /// Copies the fields of a message that has been read before, but for those with these numbers.
    pub fn copy_except(&mut self, message: &Bytes, numbers: &[u32]) {
        for field in fields(message).flatten().filter(|field| !numbers.contains(&field.number)) {
            self.raw_shared(&message.slice_ref(field.raw));
        }
    }

    /// A scalar without a tag, as in a packed field.
    pub fn raw_scalar(&mut self, width: Width, value: u64) {
        match width {
            Width::Varint => put_varint(&mut self.buffer, value),
            Width::Fixed64 => self.raw(&value.to_le_bytes()),
            Width::Fixed32 => self.raw(&(value as u32).to_le_bytes()),
        }
    }

    pub fn scalar(&mut self, number: u32, width: Width, value: u64) {
        put_varint(&mut self.buffer, u64::from(number) << 3 | width as u64);
        self.raw_scalar(width, value);
    }

    pub fn int(&mut self, number: u32, value: i64) {
        self.scalar(number, Width::Varint, value as u64);
    }

    fn header(&mut self, number: u32, len: usize) {
        put_varint(&mut self.buffer, u64::from(number) << 3 | 2);
        put_varint(&mut self.buffer, len as u64);
    }

    pub fn bytes(&mut self, number: u32, bytes: impl AsRef<[u8]>) {
        self.header(number, bytes.as_ref().len());
        self.raw(bytes.as_ref());
    }

    pub fn shared(&mut self, number: u32, bytes: &Bytes) {
        self.header(number, bytes.len());
        self.raw_shared(bytes);
    }

    /// Writes nothing if there are no values.
    pub fn packed(&mut self, number: u32, width: Width, values: impl IntoIterator<Item = u64>) {
        let mut values = values.into_iter().peekable();
        if values.peek().is_some() {
            self.message(number, |packed| values.for_each(|value| packed.raw_scalar(width, value)));
        }
    }

    pub fn message<T>(&mut self, number: u32, body: impl FnOnce(&mut Self) -> T) -> T {
        let open = self.open(number);
        let result = body(self);
        self.close(open);
        result
    }

    /// An entry of a map from strings to messages.
    pub fn entry<T>(&mut self, number: u32, key: &str, value: impl FnOnce(&mut Self) -> T) -> T {
        self.message(number, |entry| {
            entry.bytes(1, key);
            entry.message(2, value)
        })
    }

    pub fn open(&mut self, number: u32) -> Open {
        self.header(number, 0);
        Open { length_at: self.buffer.len() - 1, len_before: self.len(), shared_before: self.shared.len() }
    }

    pub fn close(&mut self, open: Open) {
        let len = self.len() - open.len_before;
        if len < 0x80 {
            self.buffer[open.length_at] = len as u8;
            return;
        }
        // Most messages are short, so only one byte was reserved. The rest of the length makes room for itself.
        let end = self.buffer.len();
        put_varint(&mut self.buffer, len as u64 >> 7);
        let grown = self.buffer.len() - end;
        self.buffer[open.length_at] = len as u8 | 0x80;
        self.buffer[open.length_at + 1..].rotate_right(grown);
        self.shared[open.shared_before..].iter_mut().for_each(|(at, _)| *at += grown);
    }

    pub fn write_to(&self, output: &mut dyn Write) -> io::Result<()> {
        let mut written = 0;
        for (at, bytes) in &self.shared {
            output.write_all(&self.buffer[written..*at])?;
            output.write_all(bytes)?;
            written = *at;
        }
        output.write_all(&self.buffer[written..])
    }

    pub fn into_vec(self) -> Vec<u8> {
        if self.shared.is_empty() {
            return self.buffer;
        }
        let mut output = Vec::with_capacity(self.len());
        self.write_to(&mut output).expect("writing to a vector cannot fail");
        output
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_lengths_count_shared_payloads() {
        let large = Bytes::from(vec![7; 70_000]);
        let mut writer = Writer::default();
        writer.message(1, |outer| {
            outer.message(2, |inner| inner.shared(3, &large));
            outer.int(4, -1);
        });
        let bytes = writer.into_vec();
        let outer = children(&bytes, 1).next().unwrap();
        assert_eq!(children(children(outer, 2).next().unwrap(), 3).next().unwrap(), large);
        assert_eq!(fields(outer).last().unwrap().unwrap().int().unwrap(), -1);
    }

    #[test]
    fn a_group_is_one_field() {
        let found: Vec<_> = fields(&[0x0b, 0x08, 0x01, 0x0b, 0x0c, 0x0c, 0x10, 0x05]).map(Result::unwrap).collect();
        assert_eq!((found[0].payload, found[0].raw.len()), (Payload::Group, 6));
        assert_eq!(found[1].int().unwrap(), 5);
    }

    #[test]
    fn a_length_past_the_end_is_an_error() {
        let huge = [0x0a, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01];
        assert!(fields(&huge).next().unwrap().is_err());
        assert_eq!(fields(&huge).count(), 1);
    }
}

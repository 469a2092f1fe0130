//! Wire format to text format, with fields in the order of their numbers and maps in the order of their keys.

use std::io::Write;

use prost_reflect::{Kind, MessageDescriptor};

use super::{UNKNOWN_FIELD, width};
use crate::error::Result;
use crate::format::proto::descriptor;
use crate::format::wire::{self, Field, MAX_NESTING, Payload};

/// Appends the text of `bytes`, a message with this full name.
pub fn print(message: &str, bytes: &[u8], output: &mut Vec<u8>) -> Result<()> {
    print_fields(&descriptor(message)?, bytes, 0, output)
}

fn print_fields(message: &MessageDescriptor, bytes: &[u8], depth: usize, output: &mut Vec<u8>) -> Result<()> {
    if depth > MAX_NESTING {
        return Err(wire::too_deep());
    }
    let mut fields = wire::fields(bytes).collect::<Result<Vec<_>>>()?;
    fields.sort_by_key(|field| field.number);
    for run in fields.chunk_by_mut(|a, b| a.number == b.number) {
        let Some(known) = message.get_field(run[0].number) else {
            for field in run {
                start_line(output, depth, UNKNOWN_FIELD, " ");
                quote(field.raw, output);
                output.push(b'\n');
            }
            continue;
        };
        if known.is_map() {
            run.sort_by_key(map_key);
        }
        let (name, kind) = (known.name(), known.kind());
        for field in run {
            match (&kind, width(&kind)) {
                (Kind::Message(nested), _) => {
                    start_line(output, depth, name, " {\n");
                    print_fields(nested, field.bytes()?, depth + 1, output)?;
                    start_line(output, depth, "}", "\n");
                }
                (_, None) => {
                    start_line(output, depth, name, ": ");
                    quote(field.bytes()?, output);
                    output.push(b'\n');
                }
                (_, Some(width)) => field.each_scalar(width, |value| {
                    start_line(output, depth, name, ": ");
                    print_scalar(&kind, value, output);
                })?,
            }
        }
    }
    Ok(())
}

fn map_key<'a>(entry: &Field<'a>) -> (u64, &'a [u8]) {
    let key = wire::fields(entry.bytes().unwrap_or_default()).flatten().find(|field| field.number == 1);
    match key.map(|key| key.payload) {
        Some(Payload::Scalar(_, number)) => (number, &[]),
        Some(Payload::Bytes(name)) => (0, name),
        _ => (0, &[]),
    }
}

fn start_line(output: &mut Vec<u8>, depth: usize, name: &str, then: &str) {
    output.resize(output.len() + 2 * depth, b' ');
    output.extend_from_slice(name.as_bytes());
    output.extend_from_slice(then.as_bytes());
}

fn print_scalar(kind: &Kind, value: u64, output: &mut Vec<u8>) {
    let (single, double) = (f32::from_bits(value as u32), f64::from_bits(value));
    let written = match kind {
        Kind::Float if single.is_nan() => writeln!(output, "nan"),
        Kind::Double if double.is_nan() => writeln!(output, "nan"),
        // Readers go by way of a double, and rounding twice misses a few of the shortest spellings.
        Kind::Float => match format!("{single:?}") {
            short if short.parse::<f64>().is_ok_and(|read| read as f32 == single) => writeln!(output, "{short}"),
            _ => writeln!(output, "{:?}", f64::from(single)),
        },
        Kind::Double => writeln!(output, "{double:?}"),
        Kind::Bool => writeln!(output, "{}", value != 0),
        Kind::Enum(names) => match names.get_value(value as i32) {
            Some(known) => writeln!(output, "{}", known.name()),
            None => writeln!(output, "{}", value as i32),
        },
        Kind::Int32 | Kind::Sfixed32 => writeln!(output, "{}", value as i32),
        Kind::Int64 | Kind::Sfixed64 => writeln!(output, "{}", value as i64),
        Kind::Sint32 | Kind::Sint64 => writeln!(output, "{}", (value >> 1) as i64 ^ -((value & 1) as i64)),
        _ => writeln!(output, "{value}"),
    };
    written.expect("writing to a vector cannot fail");
}

/// Appends `bytes` as a quoted ASCII string.
pub fn quote(bytes: &[u8], output: &mut Vec<u8>) {
    output.push(b'"');
    for &byte in bytes {
        match byte {
            b'\n' | b'\r' | b'\t' | b' '..=b'~' => output.extend(byte.escape_ascii()),
            _ => output.extend_from_slice(&[b'\\', b'0' + (byte >> 6), b'0' + (byte >> 3 & 7), b'0' + (byte & 7)]),
        }
    }
    output.push(b'"');
}

//! Builds a tensor of any type from chosen elements of others, with a default for the places that none fills.

use crate::error::{Error, Result, bail, ensure};
use crate::tensor::{BufferPool, DType, Element, Tensor};

fn misplaced() -> Error {
    Error::invalid("an element lies outside its tensor")
}

/// Puts `values[from]` at each `(to, from)` of `moves`. All other places hold `default`, repeated as often as it takes.
pub fn scatter(
    pool: &mut BufferPool,
    shape: &[usize],
    default: &Tensor,
    values: &Tensor,
    moves: &mut dyn Iterator<Item = (usize, usize)>,
) -> Result<Tensor> {
    ensure!(default.dtype() == values.dtype(), "the default is {}, not {}", default.dtype(), values.dtype());
    let fill = match values.dtype().size() {
        Some(1) => scatter_bits::<u8>,
        Some(2) => scatter_bits::<u16>,
        Some(4) => scatter_bits::<u32>,
        Some(8) => scatter_bits::<u64>,
        _ => return scatter_strings(pool, shape, default, values, moves),
    };
    let mut output = pool.alloc(values.dtype(), shape)?;
    fill(&mut output, default, values, moves)?;
    Ok(output)
}

/// The elements of `values` at `positions`, which are as many as `shape` has elements.
pub fn pick(
    pool: &mut BufferPool,
    shape: &[usize],
    values: &Tensor,
    positions: impl Iterator<Item = usize>,
) -> Result<Tensor> {
    let default = pool.zeros(values.dtype(), &[])?;
    let output = scatter(pool, shape, &default, values, &mut positions.enumerate());
    pool.recycle(default);
    output
}

/// The elements of all `parts`, end to end.
pub fn join<'a>(
    pool: &mut BufferPool,
    dtype: DType,
    shape: &[usize],
    parts: impl Iterator<Item = &'a Tensor>,
) -> Result<Tensor> {
    if dtype == DType::String {
        let mut strings = pool.string_buffer();
        for part in parts {
            part.strings()?.iter().try_for_each(|string| strings.push(string))?;
        }
        return pool.finish_strings(shape, strings);
    }
    let mut output = pool.alloc(dtype, shape)?;
    let mut rest = output.bytes_mut()?;
    for part in parts {
        ensure!(part.dtype() == dtype, "expected a tensor of {dtype}, but found {}", part.dtype());
        rest.split_off_mut(..part.bytes().len()).ok_or_else(misplaced)?.copy_from_slice(part.bytes());
    }
    ensure!(rest.is_empty(), "the parts do not fill the shape {shape:?}");
    Ok(output)
}

/// An int32 or int64 tensor of `values`, which are as many as `shape` has elements.
pub fn integers(
    pool: &mut BufferPool,
    dtype: DType,
    shape: &[usize],
    values: impl IntoIterator<Item = i64>,
) -> Result<Tensor> {
    let mut output = pool.alloc(dtype, shape)?;
    if dtype == DType::I64 {
        output.values_mut::<i64>()?.iter_mut().zip(values).for_each(|(place, value)| *place = value);
    } else {
        for (place, value) in output.values_mut::<i32>()?.iter_mut().zip(values) {
            let Ok(narrow) = i32::try_from(value) else { bail!("{value} does not fit int32") };
            *place = narrow;
        }
    }
    Ok(output)
}

/// A scratch tensor of `len` zeros, to be read through [`counts`].
pub fn counters(pool: &mut BufferPool, len: usize) -> Result<Tensor> {
    pool.zeros(DType::U64, &[len])
}

pub fn counts(counters: &mut Tensor) -> Result<&mut [usize]> {
    bytemuck::try_cast_slice_mut(counters.values_mut::<u64>()?).map_err(|_| misplaced())
}

fn scatter_bits<T: Element>(
    output: &mut Tensor,
    default: &Tensor,
    values: &Tensor,
    moves: &mut dyn Iterator<Item = (usize, usize)>,
) -> Result<()> {
    let (output, values) = (output.bits_mut::<T>()?, values.bits::<T>()?);
    match default.bits::<T>()? {
        [] => ensure!(output.is_empty(), "the default is empty"),
        [one] => output.fill(*one),
        many => output.iter_mut().zip(many.iter().cycle()).for_each(|(place, value)| *place = *value),
    }
    for (to, from) in moves {
        *output.get_mut(to).ok_or_else(misplaced)? = *values.get(from).ok_or_else(misplaced)?;
    }
    Ok(())
}

fn scatter_strings(
    pool: &mut BufferPool,
    shape: &[usize],
    default: &Tensor,
    values: &Tensor,
    moves: &mut dyn Iterator<Item = (usize, usize)>,
) -> Result<Tensor> {
    let (default, values) = (default.strings()?, values.strings()?);
    // Each place holds one more than its source's position, or zero for the default.
    let mut scratch = counters(pool, crate::tensor::element_count(shape)?)?;
    let sources = counts(&mut scratch)?;
    ensure!(sources.is_empty() || !default.is_empty(), "the default is empty");
    for (to, from) in moves {
        *sources.get_mut(to).filter(|_| from < values.len()).ok_or_else(misplaced)? = from + 1;
    }
    let mut strings = pool.string_buffer();
    for (&source, default) in sources.iter().zip(default.iter().cycle()) {
        strings.push(source.checked_sub(1).map_or(default, |from| values.get(from)))?;
    }
    pool.recycle(scratch);
    pool.finish_strings(shape, strings)
}

/// For each element of the shape `to`, whose elements can be counted, its source in the shape `from`.
pub fn broadcast<'a>(from: &'a [usize], to: &'a [usize]) -> Result<impl Iterator<Item = usize> + 'a> {
    let len = crate::tensor::element_count(to)?;
    let source = broadcast_source(from, to)?;
    Ok((0..len).map(source))
}

/// Maps a position in the shape `to` to its source in the shape `from`.
pub fn broadcast_source<'a>(from: &'a [usize], to: &'a [usize]) -> Result<impl Fn(usize) -> usize + 'a> {
    let sizes = from.iter().rev().zip(to.iter().rev());
    let fits = from.len() <= to.len() && sizes.clone().all(|(from, to)| from == to || *from == 1);
    ensure!(fits, "the shape {from:?} cannot be broadcast to {to:?}");
    Ok(move |mut position| {
        let (mut source, mut stride) = (0, 1);
        for (&from, &to) in sizes.clone() {
            source += position % from * stride;
            (position, stride) = (position / to, stride * from);
        }
        source
    })
}

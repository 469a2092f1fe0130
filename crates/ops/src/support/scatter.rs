//! Writes to a tensor at given indices.

use super::elementwise::compute;
use super::fold::{Fold, Folder};
use super::gather::flatten_coordinates;
use super::writer::{Source, build};
use crate::Call;
use crate::error::{Result, bail, ensure};
use crate::tensor::{BufferPool, DType, Tensor};

/// How a row of the updates meets the row at its place.
#[derive(Clone, Copy)]
pub enum Update {
    Replace,
    Fold(Fold),
    Subtract,
    Divide,
}

impl Update {
    /// From the last word of a scatter op's name.
    pub fn of(op: &str) -> Self {
        match op.rfind(char::is_uppercase).map_or(op, |start| &op[start..]) {
            "Add" => Self::Fold(Fold::Sum),
            "Sub" => Self::Subtract,
            "Mul" => Self::Fold(Fold::Product),
            "Div" => Self::Divide,
            "Min" => Self::Fold(Fold::Min),
            "Max" => Self::Fold(Fold::Max),
            _ => Self::Replace,
        }
    }
}

/// `base`, with each row of the updates applied at the place that its coordinates name.
pub fn scatter_nd(
    call: &mut Call,
    base: Tensor,
    [indices, updates]: [&Tensor; 2],
    update: Update,
    ignore_bad: bool,
) -> Result<Tensor> {
    let (Some((&depth, outer)), 1..) = (indices.shape().split_last(), base.rank()) else {
        bail!("neither the output nor the indices may be a scalar")
    };
    let Some((addressed, row)) = base.shape().split_at_checked(depth) else {
        bail!("the indices address {depth} axes, but there are {}", base.rank())
    };
    let fits = updates.shape().strip_prefix(outer) == Some(row) && updates.dtype() == base.dtype();
    ensure!(fits, "the updates must have the shape {:?}, but have {:?}", [outer, row].concat(), updates.shape());
    if indices.is_empty() && updates.is_empty() {
        return Ok(base);
    }
    ensure!(!base.is_empty(), "there are updates, but the output is empty");
    ensure!(depth > 0, "the indices address no axis");
    ensure!(!outer.is_empty(), "the indices must have rank 2 or more, but their shape is {:?}", indices.shape());
    let (count, width) = (outer.iter().product(), row.iter().product());
    let numbers = flatten_coordinates(call.pool, indices.indices()?, (count, addressed), ignore_bad)?;
    let places = numbers.values::<i64>()?.iter().map(|&place| usize::try_from(place).ok());
    let moves = places.enumerate().filter_map(|(row, place)| Some((place?, row)));
    let output = if let (Update::Replace | Update::Fold(Fold::Sum), DType::String) = (update, base.dtype()) {
        let output = match update {
            Update::Replace => replace_rows(call.pool, &base, updates, width, moves)?,
            _ => append_rows(call.pool, &base, updates, width, moves)?,
        };
        call.pool.recycle(base);
        output
    } else {
        let mut output = unshared(call.pool, base)?;
        apply_rows(call, &mut output, updates, width, update, moves)?;
        output
    };
    call.pool.recycle(numbers);
    Ok(output)
}

/// TensorFlow adds strings up by joining them, in the order of the updates.
fn append_rows(
    pool: &mut BufferPool,
    base: &Tensor,
    updates: &Tensor,
    width: usize,
    moves: impl Iterator<Item = (usize, usize)>,
) -> Result<Tensor> {
    let mut moves = Vec::from_iter(moves);
    moves.sort_unstable();
    let (old, new, mut later) = (base.strings()?, updates.strings()?, &moves[..]);
    let mut strings = pool.string_buffer();
    for place in 0..base.len() / width {
        let own = later.split_off(..later.partition_point(|&(to, _)| to == place)).unwrap_or_default();
        for column in 0..width {
            strings.write(old.get(place * width + column))?;
            own.iter().try_for_each(|&(_, row)| strings.write(new.get(row * width + column)))?;
            strings.push(b"")?;
        }
    }
    pool.finish_strings(base.shape(), strings)
}

/// Applies the row `row` of the updates at `place`, for each `(place, row)`. Rows have `width` elements.
fn apply_rows(
    call: &mut Call,
    output: &mut Tensor,
    updates: &Tensor,
    width: usize,
    update: Update,
    moves: impl Iterator<Item = (usize, usize)>,
) -> Result<()> {
    let (folder, updates) = match update {
        Update::Replace | Update::Divide => (None, updates.clone()),
        Update::Fold(fold) => (Some(Folder::new(fold, output.dtype())?), updates.clone()),
        Update::Subtract => (Some(Folder::new(Fold::Sum, output.dtype())?), compute(call, "Neg", &[updates])?),
    };
    let (dtype, len) = (output.dtype(), width * output.dtype().size().unwrap_or(0));
    let rows = output.bytes_mut()?;
    for (place, row) in moves {
        let (target, source) = (&mut rows[place * len..][..len], &updates.bytes()[row * len..][..len]);
        match (folder, update) {
            (Some(folder), _) => folder.rows(target, source),
            (_, Update::Divide) => {
                let operands =
                    [Tensor::copy_from_bytes(dtype, &[width], target)?, updates.view(row * width, &[width])?];
                target.copy_from_slice(compute(call, "Div", &operands.each_ref())?.bytes());
            }
            _ => target.copy_from_slice(source),
        }
    }
    call.pool.recycle(updates);
    Ok(())
}

/// The tensor itself if nothing shares it, and else a copy.
pub fn unshared(pool: &mut BufferPool, tensor: Tensor) -> Result<Tensor> {
    if tensor.is_writable() {
        return Ok(tensor);
    }
    build(pool, tensor.dtype(), tensor.shape(), |writer| writer.copy(Source::of(&tensor)?, 0, tensor.len()))
}

/// A copy of `base` in which, for each `(place, row)`, the row at `place` is that row of `updates`. The last one wins.
pub fn replace_rows(
    pool: &mut BufferPool,
    base: &Tensor,
    updates: &Tensor,
    width: usize,
    replacements: impl Iterator<Item = (usize, usize)>,
) -> Result<Tensor> {
    // For each row, one more than the update that replaces it, or zero.
    let mut scratch = pool.zeros(DType::U64, &[base.len() / width])?;
    let origins = scratch.values_mut::<u64>()?;
    replacements.for_each(|(place, row)| origins[place] = row as u64 + 1);
    let (old, new) = (Source::of(base)?, Source::of(updates)?);
    let output = build(pool, base.dtype(), base.shape(), |writer| {
        origins.iter().enumerate().try_for_each(|(place, &origin)| match origin {
            0 => writer.copy(old, place * width, width),
            _ => writer.copy(new, (origin as usize - 1) * width, width),
        })
    });
    pool.recycle(scratch);
    output
}

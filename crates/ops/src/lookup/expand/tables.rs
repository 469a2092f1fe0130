//! Reading a table's rows with stock ops.

use super::Stock;
use crate::error::Result;
use crate::kernels::lookup::element::{COMPACT_SCALES, SCALE_BITS};
use crate::lookup::group::{Stored, TableSpec};
use crate::tensor::{DType, Tensor};
use crate::{Attrs, Builder, Port, attrs};

/// The table itself, if it is one tensor whose rows are used as they are.
pub fn plain(stock: &Stock, table: &TableSpec) -> Result<Option<Port>> {
    let [whole] = table.shards[..] else { return Ok(None) };
    let whole = stock.input(whole)?;
    Ok((table.max_norm == 0.0 && stock.fact(whole).dtype == Some(DType::F32)).then_some(whole))
}

/// All ids from zero up to this number are proved to have rows.
pub fn known_rows(stock: &Stock, table: &TableSpec) -> Option<i64> {
    let [whole] = table.shards[..] else { return None };
    stock.fact(stock.input(whole).ok()?).dim(0).known()
}

/// `embedding_lookup`.
pub fn gather(stock: &mut Stock, table: &TableSpec, ids: Port) -> Result<Port> {
    let rows = match table.shards[..] {
        [whole] => gather_shard(stock, table, whole, ids)?,
        _ => stitch(stock, table, ids)?,
    };
    if table.max_norm == 0.0 {
        return Ok(rows);
    }
    let (limit, squares) = (stock.float(table.max_norm)?, stock.op("Square", &[rows])?);
    let total = stock.sum(squares, -1, true)?;
    let norm = stock.op("Sqrt", &[total])?;
    let (divisor, scaled) = (stock.op("Maximum", &[norm, limit])?, stock.op("Mul", &[rows, limit])?);
    stock.op("RealDiv", &[scaled, divisor])
}

fn gather_shard(stock: &mut Stock, table: &TableSpec, shard: usize, ids: Port) -> Result<Port> {
    let shard = stock.input(shard)?;
    let rows = match stock.fact(shard).dtype {
        Some(DType::Resource) => {
            stock.op_with("ResourceGather", &[shard, ids], attrs! { dtype: table.stored.dtype() })?
        }
        _ => stock.gather(shard, ids)?,
    };
    match table.stored {
        Stored::Int8 => widen_int8(stock, rows, table.width),
        Stored::CompactInt8 => widen_compact(stock, rows, table.width),
        Stored::Float32 | Stored::Float16 | Stored::Bfloat16 => stock.cast(rows, DType::F32),
    }
}

fn widen_compact(stock: &mut Stock, rows: Port, width: usize) -> Result<Port> {
    let signed = stock.op_with("Bitcast", &[rows], Attrs::new().with("type", DType::I8))?;
    let sizes = stock.constant(Tensor::vector(&[SCALE_BITS as i64, (width - SCALE_BITS) as i64]))?;
    let last = stock.int(-1)?;
    let first = stock.node("SplitV", &[rows, sizes, last], attrs! { num_split: 2 })?.port(0);
    let first = stock.cast(first, DType::I32)?;
    let bits = [stock.with_number("FloorMod", first, 2)?, stock.ints(&[1, 2, 4, 8, 16, 32, 64, 128])?];
    let bits = stock.op("Mul", &bits)?;
    let (scales, position) = (stock.constant(Tensor::vector(&COMPACT_SCALES))?, stock.sum(bits, -1, true)?);
    let factors = [stock.cast(signed, DType::F32)?, stock.gather(scales, position)?];
    stock.op("Mul", &factors)
}

fn widen_int8(stock: &mut Stock, rows: Port, width: usize) -> Result<Port> {
    let sizes = stock.constant(Tensor::vector(&[width as i64, size_of::<f32>() as i64]))?;
    let last = stock.int(-1)?;
    let parts = stock.node("SplitV", &[rows, sizes, last], attrs! { num_split: 2 })?;
    let scales = stock.op_with("Bitcast", &[parts.port(1)], Attrs::new().with("type", DType::F32))?;
    let factors = [stock.cast(parts.port(0), DType::F32)?, stock.op("ExpandDims", &[scales, last])?];
    stock.op("Mul", &factors)
}

fn stitch(stock: &mut Stock, table: &TableSpec, ids: Port) -> Result<Port> {
    let count = table.shards.len();
    let flat = stock.reshape_rows(ids, &[]).and_then(|flat| stock.cast(flat, DType::I64))?;
    let (shard, row) = match (table.div_rows as i64, count as i64) {
        (0, shards) => (stock.with_number("FloorMod", flat, shards)?, stock.with_number("FloorDiv", flat, shards)?),
        (total, shards) => divide(stock, flat, total / shards, total % shards)?,
    };
    let shard = stock.cast(shard, DType::I32)?;
    let bounds = [stock.int(0)?, stock.op("Size", &[flat])?, stock.int(1)?];
    let positions = stock.op("Range", &bounds)?;
    let positions = stock.node("DynamicPartition", &[positions, shard], attrs! { num_partitions: count })?;
    let rows = stock.node("DynamicPartition", &[row, shard], attrs! { num_partitions: count })?;
    let mut inputs: Vec<Port> = (0..count).map(|index| positions.port(index)).collect();
    for (index, &shard) in table.shards.iter().enumerate() {
        inputs.push(gather_shard(stock, table, shard, rows.port(index))?);
    }
    let stitched = stock.op("ParallelDynamicStitch", &inputs)?;
    if stock.fact(ids).rank() == Some(1) {
        return Ok(stitched);
    }
    let (front, width) = (stock.shape(ids)?, stock.constant(Tensor::vector(&[table.width as i64]))?);
    let shape = stock.join(front, width)?;
    stock.op("Reshape", &[stitched, shape])
}

/// The shard and the row of each id, where the first `long_shards` shards have one more than `rows` rows.
fn divide(stock: &mut Stock, ids: Port, rows: i64, long_shards: i64) -> Result<(Port, Port)> {
    let shifted = stock.with_number("Sub", ids, long_shards)?;
    let shards = [stock.with_number("FloorDiv", ids, rows + 1)?, stock.with_number("FloorDiv", shifted, rows)?];
    let shard = stock.op("Maximum", &shards)?;
    let choice = [
        stock.with_number("Less", shard, long_shards)?,
        stock.with_number("FloorMod", ids, rows + 1)?,
        stock.with_number("FloorMod", shifted, rows)?,
    ];
    Ok((shard, stock.op("Select", &choice)?))
}

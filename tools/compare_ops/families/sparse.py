"""Sparse and ragged tensors."""

import numpy as np

from ..draw import Array, Draw, array, calls, i32, i64, text, type_name


def sparse(d: Draw, dtype: str, shape: list[int] | None = None, ordered: bool = True) -> tuple[Array, Array, Array]:
    shape = [d.size() for _ in range(d.between(1, 3))] if shape is None else shape
    indices = i64(np.argwhere(d.rng.random(shape) < 0.4))
    return indices if ordered else d.rng.permutation(indices), d.values(dtype, [len(indices)]), i64(shape)


def splits(d: Draw, rows: int, dtype: str) -> Array:
    return array(np.cumsum([0, *d.ints(0, 4, [rows])]), dtype)


@calls(" ".join(f"SparseSegment{kind}{more}" for kind in ("Sum", "Mean", "SqrtN") for more in ("", "WithNumSegments")))
def sparse_segments(d: Draw) -> None:
    x, count, segments = d.tensor(1, 3), d.size(), d.size()
    # Now and then an id lies just outside, the segments are out of order, or the lists differ in length.
    rows, places = (d.ints(-d.chance(0.1), end + d.chance(0.1), [count], d.index_type()) for end in (len(x), segments))
    d.test(x, rows[d.chance(0.03) :], places if d.chance(0.1) else np.sort(places), d.index(segments - d.chance(0.1)))


@calls("SparseFillEmptyRows SparseReorder")
def sparse_rows(d: Draw) -> None:
    indices, values, shape = sparse(d, d.dtype(), ordered=d.chance())
    d.test(indices, values, shape, d.like(values))


@calls("SparseReshape")
def sparse_reshape(d: Draw) -> None:
    indices, _, shape = sparse(d, "bool")
    d.test(indices, shape, i64(d.pick([-1], [shape[0], -1], [-1, shape[-1]], shape[::-1].tolist())))


@calls("SparseToDense")
def sparse_to_dense(d: Draw) -> None:
    (indices, values, shape), dtype = sparse(d, d.dtype(), ordered=d.chance(0.7)), d.index_type()
    d.test(
        array(indices, dtype),
        array(shape, dtype),
        d.pick(values, d.like(values)),
        d.like(values),
        validate_indices=d.chance(),
    )


@calls("SparseSlice")
def sparse_slice(d: Draw) -> None:
    indices, values, shape = sparse(d, d.dtype())
    d.test(indices, values, shape, d.ints(0, 3, shape.shape, "int64"), d.ints(0, 6, shape.shape, "int64"))


@calls("SparseSplit")
def sparse_split(d: Draw) -> None:
    indices, values, shape = sparse(d, d.dtype())
    d.test(i64(d.axis(len(shape))), indices, values, shape, num_split=d.between(1, 3))


@calls("SparseConcat")
def sparse_concat(d: Draw) -> None:
    dtype, shape = d.dtype(), [d.size() for _ in range(d.between(1, 3))]
    axis = d.between(0, len(shape) - 1)
    parts = [sparse(d, dtype, [*shape[:axis], d.size(), *shape[axis + 1 :]]) for _ in range(d.between(2, 3))]
    d.test(*map(list, zip(*parts, strict=True)), concat_dim=axis - d.pick(0, len(shape)))


@calls("SparseReduceSum SparseReduceMax")
def sparse_reduce(d: Draw) -> None:
    d.call.slack = 5
    indices, values, shape = sparse(d, d.dtype(), ordered=d.chance())
    d.test(indices, values, shape, i32(d.axes(len(shape))), keep_dims=d.chance())


@calls("SparseTensorDenseAdd SparseDenseCwiseMul SparseDenseCwiseAdd SparseDenseCwiseDiv")
def sparse_with_dense(d: Draw) -> None:
    indices, values, shape = sparse(d, d.dtype())
    d.test(
        indices, values, shape, d.like(values, d.broadcastable(shape.tolist()) if "Cwise" in d.op else shape.tolist())
    )


@calls("SparseTensorDenseMatMul")
def sparse_product(d: Draw) -> None:
    d.call.slack = 5
    (m, k, n), a, b = (d.size() for _ in range(3)), d.chance(), d.chance()
    indices, values, shape = sparse(d, d.dtype(), [k, m] if a else [m, k], ordered=d.chance())
    d.test(d.index(indices), values, shape, d.like(values, [n, k] if b else [k, n]), adjoint_a=a, adjoint_b=b)


@calls("SparseBincount RaggedBincount")
def bincount(d: Draw) -> None:
    indices, _, shape = sparse(d, "bool", [d.size() for _ in range(d.between(1, 2))])
    rows = splits(d, d.size(), "int64")
    ids = d.ints(0, 6, [len(indices) if d.op == "SparseBincount" else rows[-1]], d.index_type())
    arguments = [indices, ids, shape] if d.op == "SparseBincount" else [rows, ids]
    d.test(
        *arguments,
        array(d.size(), type_name(ids)),
        d.values(d.dtype(), d.pick((0,), ids.shape)),
        binary_output=d.chance(0.3),
    )


@calls("SparseCross SparseCrossV2 SparseCrossHashed RaggedCross")
def cross(d: Draw) -> None:
    rows, hashed, buckets = d.size(), d.chance(), d.pick(0, 7, 1000)
    parts = [sparse(d, d.pick("string", "int64"), [rows, 3]) for _ in range(d.between(0, 2))]
    dense = [d.values(d.pick("string", "int64"), [rows, d.between(1, 2)]) for _ in range(d.between(not parts, 2))]
    columns = [[part[index] for part in parts] for index in range(3)]
    result = "int64" if hashed else "string"
    attrs = {"hashed_output": hashed, "num_buckets": buckets, "hash_key": d.between(0, 2**40)}
    if d.op == "RaggedCross":
        starts = splits(d, rows, d.index_type())
        order = "".join(d.rng.permutation(["R", *"S" * len(parts), *"D" * len(dense)]))
        ragged = [d.values(d.pick("string", "int64"), [starts[-1]])]
        d.test(
            ragged,
            [starts],
            *columns,
            dense,
            input_order=order,
            out_values_type=result,
            out_row_splits_type=d.index_type(),
            **attrs,
        )
    else:
        rest = [text(b"_X_")] if d.op.endswith("V2") else [i64(buckets), np.array(d.chance()), i64([3, 5])]
        d.test(*columns, dense, *rest, out_type=result, internal_type=result, **attrs)


@calls("RaggedRange")
def ragged_range(d: Draw) -> None:
    dtype, count = d.dtype(), d.size()
    steps = d.choice([1, 2, -1, 3], d.pick([], [count]), dtype)
    d.test(*(d.values(dtype, d.pick([], [count])) for _ in range(2)), steps, Tsplits=d.index_type())


def ragged(d: Draw, attr: str = "T") -> tuple[list[Array], Array]:
    levels = [splits(d, d.size(), d.index_type())]
    if d.chance(0.3):
        levels.append(splits(d, levels[0][-1], type_name(levels[0])))
    return levels, d.values(d.dtype(attr), [levels[-1][-1], *[d.size()] * d.chance(0.3)])


@calls("RaggedTensorToSparse")
def ragged_to_sparse(d: Draw) -> None:
    d.test(*ragged(d))


@calls("RaggedGather")
def ragged_gather(d: Draw) -> None:
    levels, values = ragged(d, "Tvalues")
    indices = d.ints(0, len(levels[0]) - 1, [d.size() for _ in range(d.between(1, 2))], d.index_type())
    d.test(levels, values, indices, OUTPUT_RAGGED_RANK=len(levels) + indices.ndim - 1)


def row_ids(starts: Array) -> Array:
    return np.repeat(np.arange(len(starts) - 1, dtype=starts.dtype), np.diff(starts))


@calls("RaggedTensorToTensor")
def ragged_to_dense(d: Draw) -> None:
    levels, values = ragged(d)
    shape = d.index(
        -1 if d.chance(0.3) else [d.pick(-1, d.size()) for _ in range(len(levels) + 1)] + list(values.shape[1:])
    )
    kinds = ["ROW_SPLITS"] * len(levels)
    if d.chance():
        kinds = ["FIRST_DIM_SIZE", *["VALUE_ROWIDS"] * len(levels)]
        levels = [np.array(len(levels[0]) - 1, levels[0].dtype), *map(row_ids, levels)]
    d.test(shape, values, d.like(values, d.pick((), values.shape[1:])), levels, row_partition_types=kinds)


@calls("RaggedFillEmptyRows")
def ragged_fill(d: Draw) -> None:
    starts = splits(d, d.size(), "int64")
    values = d.values(d.dtype(), [starts[-1]])
    d.test(d.pick(row_ids(starts), d.rng.permutation(row_ids(starts))), values, i64(len(starts) - 1), d.like(values))

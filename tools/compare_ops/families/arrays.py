"""Shapes, and ops that move or make elements."""

import numpy as np

from ..draw import TYPES, Draw, array, calls, f32, i32, type_name


@calls("Identity StopGradient Snapshot PreventGradient DeepCopy ZerosLike OnesLike Rank Shape Size")
def of_any_tensor(d: Draw) -> None:
    d.test(d.tensor(), out_type=d.index_type())


@calls("IdentityN ShapeN")
def of_several_tensors(d: Draw) -> None:
    first = d.tensor()
    d.test([first, d.like(first, d.shape())], out_type=d.index_type())


@calls("EnsureShape")
def ensure_shape(d: Draw) -> None:
    x = d.tensor()
    d.test(x, shape=[d.pick(None, size) for size in x.shape])


@calls("Reshape")
def reshape(d: Draw) -> None:
    x = d.tensor()
    sizes = [int(size) for size in d.rng.permutation([*x.shape, *[1] * d.between(0, 1)])]
    if len(sizes) > 1 and d.chance():
        sizes[:2] = [sizes[0] * sizes[1]]
    if sizes and d.chance():
        sizes[d.axis(len(sizes))] = -1
    d.test(x, d.index(sizes))


@calls("ExpandDims")
def expand_dims(d: Draw) -> None:
    x = d.tensor()
    d.test(x, d.index(d.axis(x.ndim + 1)))


@calls("Squeeze")
def squeeze(d: Draw) -> None:
    x = d.tensor()
    d.test(x, squeeze_dims=[axis for axis in d.axes(x.ndim) if x.shape[axis] == 1 or d.chance(0.1)])


@calls("Bitcast")
def bitcast(d: Draw) -> None:
    types = ("int8", "uint16", "int32", "uint32", "int64")
    d.test(d.values(d.pick(*types, "float32"), [*d.shape(0, 2), d.pick(1, 2, 4)]), type=d.pick(*types))


@calls("BroadcastArgs BroadcastGradientArgs")
def broadcast_args(d: Draw) -> None:
    shape, dtype = d.shape(), d.index_type()
    d.test(array(d.broadcastable(shape), dtype), array(d.broadcastable(shape), dtype))


@calls("ConcatOffset")
def concat_offset(d: Draw) -> None:
    shape = d.shape(1)
    axis = d.axis(len(shape))
    d.test(i32(axis), [i32(with_size(shape, axis, d.size())) for _ in range(3)])


@calls("InvertPermutation")
def invert_permutation(d: Draw) -> None:
    d.test(d.index(d.rng.permutation(d.size())))


@calls("UnravelIndex")
def unravel_index(d: Draw) -> None:
    sizes = d.index(d.shape(1))
    d.test(d.ints(0, int(sizes.prod()), d.shape(0, 1), type_name(sizes)), sizes)


@calls("DataFormatDimMap DataFormatVecPermute")
def data_format(d: Draw) -> None:
    axes = d.pick("NHWC", "NDHWC")
    shape = [len(axes) - d.pick(0, 2), *[2] * d.between(0, 1)]
    source, target = ("".join(d.rng.permutation(list(axes))) for _ in range(2))
    d.test(d.ints(-len(axes), len(axes), shape, d.index_type()), src_format=source, dst_format=target)


def with_size(shape: list[int], axis: int, size: int) -> list[int]:
    sizes = list(shape)
    sizes[axis] = size
    return sizes


@calls("Concat ConcatV2")
def concat(d: Draw) -> None:
    shape, dtype = d.shape(1), d.dtype()
    axis = d.axis(len(shape))
    parts = [d.values(dtype, with_size(shape, axis, d.size())) for _ in range(d.between(2, 4))]
    d.test(*([i32(axis), parts] if d.op == "Concat" else [parts, d.index(axis)]))


@calls("Pack")
def pack(d: Draw) -> None:
    x = d.tensor(0, 3)
    d.test([d.like(x, x.shape) for _ in range(d.between(1, 4))], axis=d.axis(x.ndim + 1))


@calls("Unpack")
def unpack(d: Draw) -> None:
    shape, count = d.shape(1), d.between(1, 4)
    axis = d.axis(len(shape))
    d.test(d.values(d.dtype(), with_size(shape, axis, count)), num=count, axis=axis)


@calls("Split SplitV")
def split(d: Draw) -> None:
    shape, count = d.shape(1), d.between(1, 3)
    axis, sizes = d.axis(len(shape)), [d.size()] * count if d.op == "Split" else [d.size() for _ in range(count)]
    x = d.values(d.dtype(), with_size(shape, axis, sum(sizes)))
    listed = d.index(with_size(sizes, d.axis(count), -1) if d.chance() else sizes)
    d.test(*([i32(axis), x] if d.op == "Split" else [x, listed, i32(axis)]), num_split=count)


@calls("Transpose ConjugateTranspose")
def transpose(d: Draw) -> None:
    x = d.tensor(0, 5)
    d.test(x, d.index(d.rng.permutation(x.ndim)))


@calls("Reverse ReverseV2")
def reverse(d: Draw) -> None:
    x = d.tensor()
    d.test(x, d.values("bool", [x.ndim]) if d.op == "Reverse" else d.index(d.axes(x.ndim)))


@calls("ReverseSequence")
def reverse_sequence(d: Draw) -> None:
    x = d.tensor(2)
    time, batch = (int(axis) for axis in d.rng.permutation(x.ndim)[:2])
    d.test(x, d.ints(0, x.shape[time] + 1, [x.shape[batch]], d.index_type()), seq_dim=time, batch_dim=batch)


@calls("Roll")
def roll(d: Draw) -> None:
    x, shape = d.tensor(1), d.shape(0, 1)
    d.test(x, d.ints(-9, 9, shape, d.index_type()), d.ints(-x.ndim, x.ndim, shape, d.index_type()))


@calls("Tile")
def tile(d: Draw) -> None:
    x = d.tensor()
    d.test(x, d.choice([0, 1, 1, 1, 2, 2, 3], [x.ndim], d.index_type()))


@calls("BroadcastTo")
def broadcast_to(d: Draw) -> None:
    shape = d.shape()
    d.test(d.values(d.dtype(), d.broadcastable(shape)), d.index(shape))


@calls("Pad PadV2 MirrorPad")
def pad(d: Draw) -> None:
    x = d.tensor()
    margins = d.choice([0, 0, 0, 1, 1, 2], [x.ndim, 2], d.index_type())
    d.test(x, margins, d.like(x), mode=d.pick("REFLECT", "SYMMETRIC"))


@calls("Fill")
def fill(d: Draw) -> None:
    d.test(d.index(d.shape()), d.tensor(0, 0))


@calls("Empty")
def empty(d: Draw) -> None:
    d.test(i32(d.shape()), dtype=d.pick(*TYPES), init=True)


@calls("Range")
def range_(d: Draw) -> None:
    start = d.tensor(0, 0, "Tidx")
    d.test(start, d.like(start), array(d.pick(1, 2), type_name(start)) if d.chance() else d.like(start))


@calls("LinSpace")
def lin_space(d: Draw) -> None:
    start = d.tensor(0, 0)
    d.test(start, d.like(start), d.index(d.size()))


@calls("OneHot")
def one_hot(d: Draw) -> None:
    indices, on = d.values(d.dtype("TI"), d.shape(0, 3)), d.tensor(0, 0)
    d.test(indices, i32(d.size()), on, d.like(on), axis=d.between(-1, indices.ndim))


@calls("SpaceToBatchND SpaceToBatch BatchToSpaceND BatchToSpace")
def batch_moves(d: Draw) -> None:
    is_general, size = d.op.endswith("ND"), d.between(2, 3)
    block = [d.between(1, 3) for _ in range(d.between(0, 3))] if is_general else [size, size]
    margins, rest = d.ints(0, 2, [len(block), 2], d.index_type()), d.shape(0, 2) if is_general else [d.size()]
    if d.op.startswith("Space"):
        shape = [
            d.size(),
            *(each * d.between(2, 3) - int(margin.sum()) for each, margin in zip(block, margins, strict=True)),
        ]
    else:
        shape = [d.size() * int(np.prod(block)), *(d.between(1, 3) for _ in block)]
    d.test(d.values(d.dtype(), shape + rest), *[d.index(block)] * is_general, margins, block_size=size)


@calls("SpaceToDepth DepthToSpace")
def depth_moves(d: Draw) -> None:
    size = d.between(2, 3)
    factors = [1, size, size, 1] if d.op == "SpaceToDepth" else [1, 1, 1, size * size]
    d.test(d.values(d.dtype(), [factor * d.size() for factor in factors]), block_size=size)


@calls("MatrixBandPart")
def band_part(d: Draw) -> None:
    dtype = d.index_type()
    d.test(d.tensor(2), d.ints(-1, 3, [], dtype), d.ints(-1, 3, [], dtype))


@calls(" ".join(f"Matrix{kind}{version}" for kind in ("Diag", "DiagPart", "SetDiag") for version in ("", "V2", "V3")))
def diagonals(d: Draw) -> None:
    x, align = d.tensor(2, 3), d.pick("LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT")
    *batch, rows, columns = x.shape
    low, high = sorted(d.between(max(1 - rows, -3), min(columns - 1, 3)) if "V" in d.op else 0 for _ in range(2))
    offsets, longest = (
        i32(low if low == high and d.chance() else [low, high]),
        min(rows + min(high, 0), columns - max(low, 0)),
    )
    stored = d.like(x, [*batch, *[high - low + 1] * (low != high), max(longest, 0)])
    if "Part" in d.op:
        d.test(x, offsets, d.like(x), align=align)
    elif "Set" in d.op:
        d.test(x, stored, offsets, align=align)
    else:
        d.test(stored, offsets, i32(d.pick(-1, rows)), i32(d.pick(-1, columns)), d.like(x), align=align)


@calls("Diag DiagPart")
def tensor_diagonals(d: Draw) -> None:
    shape = [d.between(0, 3) for _ in range(d.between(1, 2))]
    d.test(d.values(d.dtype(), shape * (2 if d.op == "DiagPart" else 1)))


@calls("Assert")
def assert_(d: Draw) -> None:
    d.test(np.array(d.chance(0.7)), [d.values("string", []), f32([1, 2])])


@calls("CheckNumerics CheckNumericsV2")
def check_numerics(d: Draw) -> None:
    d.test(d.tensor(edges=True), message="checked")

"""The ten KPFused ops of ANNC, on NumPy arrays. `graphfuse.tf` has the same functions as TensorFlow ops.

Each gives the results and the errors of the stock subgraph that it stands for. The arguments have ANNC's names.
"""

from collections.abc import Sequence

from numpy.typing import ArrayLike

from graphfuse._arrays import Array
from graphfuse._native import call_op

__all__ = [
    "kp_fused_batch_mat_mul_add_sigmoid",
    "kp_fused_embedding_action_id_gather",
    "kp_fused_embedding_padding",
    "kp_fused_embedding_padding_fast",
    "kp_fused_gather",
    "kp_fused_sparse_dynamic_stitch",
    "kp_fused_sparse_reshape",
    "kp_fused_sparse_segment_reduce",
    "kp_fused_sparse_segment_reduce_nonzero",
    "kp_fused_sparse_select",
]


def kp_fused_sparse_dynamic_stitch(x: ArrayLike, variables: Sequence[ArrayLike]) -> Array:
    """Looks ids up in a table that is dealt over N shards: id `i` is row `i // N` of shard `i % N`.

    Args:
        x: int64 ids, of any shape.
        variables: The shards, each float32 `[_, d]`.

    Returns:
        float32 `[x.size, d]`.
    """
    (output,) = call_op("KPFusedSparseDynamicStitch", [x, variables])
    return output


def kp_fused_sparse_segment_reduce(
    data: ArrayLike, indices: ArrayLike, slice_input: ArrayLike, begin: ArrayLike, begin_1: ArrayLike, combiner: int = 1
) -> tuple[Array, Array]:
    """Sums or averages the rows `data[indices]` by segment.

    Args:
        data: float32 `[_, d]`.
        indices: int32 or int64 `[n]`.
        slice_input: int64 `[n, k]`. Its column `begin[1]` holds the segment ids, in order.
        begin: int32 `[2]`.
        begin_1: int32 `[1]`, an axis of the output.
        combiner: 0 for the sum, 1 for the mean.

    Returns:
        The float32 `[segments, d]` output, and its int32 size along the axis `begin_1[0]`.
    """
    arguments = [data, indices, slice_input, begin, begin_1]
    output, size = call_op("KPFusedSparseSegmentReduce", arguments, [("combiner", combiner)])
    return output, size


def kp_fused_sparse_segment_reduce_nonzero(
    data: ArrayLike, indices: ArrayLike, slice_input: ArrayLike, begin: ArrayLike, combiner: int = 1
) -> tuple[Array, Array, Array]:
    """The reduction of `kp_fused_sparse_segment_reduce`, as a sparse tensor.

    Args:
        data: float32 of rank r, which is 1 or 2.
        indices: int32 or int64 `[n]`.
        slice_input: int64 `[n, k]`. Its column `begin[1]` holds the segment ids, in order.
        begin: int32 `[2]`.
        combiner: 0 for the sum, 1 for the mean.

    Returns:
        The int32 `[r]` dense shape, then the int32 `[m, r]` coordinates and float32 `[m]` values that are not zero.
    """
    arguments = [data, indices, slice_input, begin]
    shape, coordinates, values = call_op("KPFusedSparseSegmentReduceNonzero", arguments, [("combiner", combiner)])
    return shape, coordinates, values


def kp_fused_embedding_padding(
    input0: ArrayLike, input1: ArrayLike, input2: ArrayLike, input3: ArrayLike, pack: ArrayLike
) -> tuple[Array, Array]:
    """Appends rows of zeros to a matrix, and reshapes it.

    Args:
        input0: int64 `[2]`, whose first element is the number of rows wanted.
        input1: float32 `[n, d]`.
        input2: int32, which is n.
        input3: int32 `[2]`, the final shape `[-1, c]`.
        pack: int32, which is d.

    Returns:
        The int32 number of rows added, and the float32 `[_, c]` result.
    """
    added, padded = call_op("KPFusedEmbeddingPadding", [input0, input1, input2, input3, pack])
    return added, padded


def kp_fused_embedding_padding_fast(
    input0: ArrayLike, input1: ArrayLike, input2: ArrayLike, input3: ArrayLike, pack: ArrayLike
) -> tuple[Array, Array]:
    """Counts the rows that `kp_fused_embedding_padding` would give, and copies nothing.

    The arguments are the same, but `input2` may be any number: `input0[0] - input2` rows are added.

    Returns:
        The int32 number of rows added, and the int32 number of rows after the reshape.
    """
    added, rows = call_op("KPFusedEmbeddingPaddingFast", [input0, input1, input2, input3, pack])
    return added, rows


def kp_fused_sparse_select(
    input_a: ArrayLike,
    input_b: ArrayLike,
    input_c: ArrayLike,
    greater: ArrayLike,
    equal1: ArrayLike,
    equal2: ArrayLike,
    equal3: ArrayLike,
) -> tuple[Array, Array, Array]:
    """Marks the entries where `input_a > greater`, or `input_b` is `equal1` or `equal2`.

    Args:
        input_a, input_b, input_c: int32, with n elements each. Only the size of `input_c` matters.
        greater, equal1, equal2, equal3: int32 scalars.

    Returns:
        `input_a` as float32 `[n, 1]`, the marks as float32 `[n, 1]`, and the marks beside a column of ones.
    """
    x, y, w = call_op("KPFusedSparseSelect", [input_a, input_b, input_c, greater, equal1, equal2, equal3])
    return x, y, w


def kp_fused_gather(data: ArrayLike, slice_input: ArrayLike, begin: ArrayLike) -> tuple[Array, Array, Array]:
    """Looks up the distinct ids of a column.

    Args:
        data: float32 `[_, d]`.
        slice_input: int64 `[n, k]`. Its column `begin[1]` holds the ids.
        begin: int32 `[2]`.

    Returns:
        The int64 `[u]` distinct ids in order of appearance, each entry's int32 position among them, and their float32
        `[u, d]` rows.
    """
    ids, positions, rows = call_op("KPFusedGather", [data, slice_input, begin])
    return ids, positions, rows


def kp_fused_sparse_reshape(
    slice_input: ArrayLike, begin: ArrayLike, new_shape: ArrayLike, pack_const: ArrayLike
) -> tuple[Array, Array]:
    """Reshapes the sparse `[n, pack_const]` matrix that has one entry in each row.

    Args:
        slice_input: int64 `[n, k]`. Its column `begin[1]` says where in its row each entry lies.
        begin: int32 `[2]`.
        new_shape: int64 `[2]`, of which one may be -1.
        pack_const: int64.

    Returns:
        The int64 `[n, 2]` coordinates, and the int64 `[2]` dense shape.
    """
    coordinates, shape = call_op("KPFusedSparseReshape", [slice_input, begin, new_shape, pack_const])
    return coordinates, shape


def kp_fused_embedding_action_id_gather(
    input0: ArrayLike, input1: ArrayLike, input2: ArrayLike, input3: ArrayLike, pack: ArrayLike
) -> Array:
    """Gathers twice, as `input1[input0][input2]`, reshapes to `input3` rows, and appends `pack` columns of zeros.

    Args:
        input0, input2: int32 or int64 matrices.
        input1: float32 `[_, d]`.
        input3, pack: int32 scalars.

    Returns:
        float32 `[input3, _]`.
    """
    (output,) = call_op("KPFusedEmbeddingActionIdGather", [input0, input1, input2, input3, pack])
    return output


def kp_fused_batch_mat_mul_add_sigmoid(input0: ArrayLike, input1: ArrayLike, input2: ArrayLike) -> Array:
    """Computes `sigmoid(input0 @ input1 + input2)`.

    Args:
        input0: float32 `[b, m, k]`.
        input1: float32 `[k, n]` or `[b, k, n]`.
        input2: float32, which broadcasts to the product's shape.

    Returns:
        float32 `[b, m, n]`.
    """
    (output,) = call_op("KPFusedBatchMatMulAddSigmoid", [input0, input1, input2])
    return output

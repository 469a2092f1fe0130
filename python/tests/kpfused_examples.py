"""For each KPFused op: its arguments, and the outputs that its definition gives for them."""

import numpy as np


def i32(value):
    return np.array(value, np.int32)


def i64(value):
    return np.array(value, np.int64)


def f32(value):
    return np.array(value, np.float32)


TABLE = f32([[0, 1], [2, 3], [4, 5], [6, 0]])
KEYS = i64([[9, 0], [9, 0], [9, 2]])
COLUMN_1 = i32([0, 1])
PADDING = (i64([6, 2]), TABLE, i32(4), i32([-1, 4]), i32(2))

EXAMPLES = {
    "kp_fused_sparse_dynamic_stitch": ((i64([[3, 0], [1, 2]]), [TABLE[0::2], TABLE[1::2]]), [TABLE[[3, 0, 1, 2]]]),
    "kp_fused_sparse_segment_reduce": (
        (TABLE, i32([0, 1, 3]), KEYS, COLUMN_1, i32([0])),
        [f32([[1, 2], [0, 0], [6, 0]]), i32(3)],
    ),
    "kp_fused_sparse_segment_reduce_nonzero": (
        (TABLE, i64([0, 1, 3]), KEYS, COLUMN_1, 0),
        [i32([3, 2]), i32([[0, 0], [0, 1], [2, 0]]), f32([2, 4, 6])],
    ),
    "kp_fused_embedding_padding": (PADDING, [i32(2), f32([[0, 1, 2, 3], [4, 5, 6, 0], [0, 0, 0, 0]])]),
    "kp_fused_embedding_padding_fast": (PADDING, [i32(2), i32(3)]),
    "kp_fused_sparse_select": (
        (i32([5, 0, 0]), i32([0, 7, 1]), i32([0, 0, 0]), i32(4), i32(7), i32(8), i32(0)),
        [f32([[5], [0], [0]]), f32([[1], [1], [0]]), f32([[1, 1], [1, 1], [0, 1]])],
    ),
    "kp_fused_gather": ((TABLE, KEYS, COLUMN_1), [i64([0, 2]), i32([0, 0, 1]), TABLE[[0, 2]]]),
    "kp_fused_sparse_reshape": ((KEYS, COLUMN_1, i64([-1, 6]), i64(4)), [i64([[0, 0], [0, 4], [1, 4]]), i64([2, 6])]),
    "kp_fused_embedding_action_id_gather": (
        (i64([[3], [1]]), TABLE, i32([[1, 0]]), i32(1), i32(1)),
        [f32([[2, 3, 6, 0, 0]])],
    ),
    "kp_fused_batch_mat_mul_add_sigmoid": (
        (f32([[[1, -1]]]), TABLE[:2], f32([2, 3])),
        [f32([[[0.5, 1 / (1 + np.exp(-1))]]])],
    ),
}


def assert_outputs(found, expected):
    for a, b in zip(found if isinstance(found, tuple) else [found], expected, strict=True):
        assert (np.asarray(a).dtype, np.shape(a)) == (b.dtype, b.shape)
        np.testing.assert_allclose(a, b, rtol=1e-6)

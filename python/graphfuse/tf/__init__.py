"""graphfuse inside stock TensorFlow, 2.15 or later.

Importing this module registers every fused op, so that optimized models load and run. `enable` also fuses unchanged
models as TensorFlow loads them, and `verify` compares two models on TensorFlow's own executor.
"""

from graphfuse import ops as _numpy
from graphfuse.tf._library import as_tensorflow_op as _op
from graphfuse.tf._plugin import disable, enable, rewrites
from graphfuse.tf._verify import verify

kp_fused_batch_mat_mul_add_sigmoid = _op(_numpy.kp_fused_batch_mat_mul_add_sigmoid)
kp_fused_embedding_action_id_gather = _op(_numpy.kp_fused_embedding_action_id_gather)
kp_fused_embedding_padding = _op(_numpy.kp_fused_embedding_padding)
kp_fused_embedding_padding_fast = _op(_numpy.kp_fused_embedding_padding_fast)
kp_fused_gather = _op(_numpy.kp_fused_gather)
kp_fused_sparse_dynamic_stitch = _op(_numpy.kp_fused_sparse_dynamic_stitch)
kp_fused_sparse_reshape = _op(_numpy.kp_fused_sparse_reshape)
kp_fused_sparse_segment_reduce = _op(_numpy.kp_fused_sparse_segment_reduce)
kp_fused_sparse_segment_reduce_nonzero = _op(_numpy.kp_fused_sparse_segment_reduce_nonzero)
kp_fused_sparse_select = _op(_numpy.kp_fused_sparse_select)

__all__ = ["disable", "enable", "rewrites", "verify"]
__all__ += _numpy.__all__

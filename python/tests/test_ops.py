import pytest
from kpfused_examples import EXAMPLES, TABLE, assert_outputs

import graphfuse


@pytest.mark.parametrize("name", graphfuse.ops.__all__)
def test_each_op_follows_its_definition(name):
    arguments, expected = EXAMPLES[name]
    assert_outputs(getattr(graphfuse.ops, name)(*arguments), expected)


def test_lists_take_the_types_of_the_inputs():
    outputs = graphfuse.ops.kp_fused_gather(data=TABLE.tolist(), slice_input=[[9, 0], [9, 0], [9, 2]], begin=[0, 1])
    assert_outputs(outputs, EXAMPLES["kp_fused_gather"][1])


def test_an_id_out_of_range_is_an_error():
    with pytest.raises(graphfuse.InvalidError, match="KPFusedGather.* 4"):
        graphfuse.ops.kp_fused_gather(TABLE, [[4]], [0, 0])


def test_a_table_needs_a_shard():
    with pytest.raises(graphfuse.InvalidError):
        graphfuse.ops.kp_fused_sparse_dynamic_stitch([0], [])

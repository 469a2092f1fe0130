import subprocess
import sys

import graphs
import numpy as np
import pytest
import tensorflow as tf
from kpfused_examples import COLUMN_1, EXAMPLES, TABLE, assert_outputs
from numpy.testing import assert_allclose

import graphfuse
import graphfuse.tf

v1 = tf.compat.v1


def on_inputs(name, make_input):
    """Calls an op with `make_input` applied to each array among its example's arguments."""
    convert = lambda value: make_input(value) if isinstance(value, np.ndarray) else value  # noqa: E731
    return getattr(graphfuse.tf, name)(*tf.nest.map_structure(convert, EXAMPLES[name][0]))


def aligned(array):
    """A copy that TensorFlow uses in place when it is fed."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    result = memory[-memory.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    result[...] = array
    return result


@pytest.mark.parametrize("name", graphfuse.ops.__all__)
class TestEachOp:
    def test_eagerly(self, name):
        assert_outputs(on_inputs(name, tf.constant), EXAMPLES[name][1])

    def test_in_a_function_where_it_is_folded(self, name):
        assert_outputs(tf.function(lambda: on_inputs(name, tf.constant))(), EXAMPLES[name][1])

    def test_in_a_session(self, name):
        feeds = {}

        def fed(value):
            feeds[placeholder := v1.placeholder(value.dtype, value.shape)] = value
            return placeholder

        with v1.Session(graph=tf.Graph()) as session:
            outputs = on_inputs(name, fed)
            assert_outputs(session.run(outputs, feeds), EXAMPLES[name][1])
        for output, expected in zip(tf.nest.flatten(outputs), EXAMPLES[name][1], strict=True):
            assert output.shape.rank is not None and output.shape.is_compatible_with(expected.shape)


def test_an_error_is_the_one_of_the_stock_ops():
    with pytest.raises(tf.errors.InvalidArgumentError, match="4"):
        graphfuse.tf.kp_fused_gather(TABLE, [[0, 4]], COLUMN_1)


@pytest.mark.parametrize("target", ["graphfuse", "annc", "tensorflow"])
@pytest.mark.parametrize("model", ["cnn/model.pb", "saved_models/ranker_v1", "saved_models/ranker_v2"])
def test_an_optimized_model_gives_the_same_answers(model, target):
    path = graphs.ROOT / "testdata" / model
    optimized, _ = graphfuse.optimize(path, target=target)
    signature = "serving_default" if optimized.signatures else None
    assert graphfuse.tf.verify(path, optimized, signature=signature, rtol=1e-3).answered > 0


@pytest.mark.parametrize("source", ["fed", "fed constant", "reference variable", "resource variable"])
def test_packed_weights_are_never_stale(source):
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(3, 8)).astype(np.float32), aligned(np.ones((8, 16), np.float32))
    with v1.Session(graph=tf.Graph()) as session:
        given = tf.constant(weights, name="w") if source == "fed constant" else v1.placeholder(tf.float32, [8, 16], "w")
        tf.nn.relu(v1.placeholder(tf.float32, [None, 8], "x") @ given + np.zeros(16, np.float32), name="y")
        model, report = graphfuse.optimize(session.graph, disable="plus_zero")
    assert "GraphfuseDense" in report.ops_after

    with v1.Session(graph=tf.Graph()) as session:
        variable = v1.Variable(weights, use_resource=source == "resource variable") if "variable" in source else None
        tf.import_graph_def(model.to_graph_def(), {} if variable is None else {"w": tf.identity(variable)}, name="")
        for _ in range(8):
            weights += random.normal(size=weights.shape)
            if variable is not None:
                variable.load(weights, session)
            for _ in range(2):
                y = session.run("y:0", {"x:0": x} | ({"w:0": weights} if variable is None else {}))
                assert_allclose(y, np.maximum(x @ weights, 0), atol=1e-4)


def test_an_op_that_is_already_registered_is_left_alone():
    script = """if True:
        import ctypes, tensorflow as tf
        from tensorflow.python.framework import op_def_registry
        api = ctypes.CDLL(tf.sysconfig.get_lib() + "/libtensorflow_framework.so.2")
        api.TF_NewOpDefinitionBuilder.restype = api.TF_NewStatus.restype = ctypes.c_void_p
        builder = ctypes.c_void_p(api.TF_NewOpDefinitionBuilder(b"KPFusedGather"))
        api.TF_OpDefinitionBuilderAddInput(builder, b"theirs: float")
        api.TF_RegisterOpDefinition(builder, ctypes.c_void_p(api.TF_NewStatus()))

        import graphfuse.tf
        assert [arg.name for arg in op_def_registry.get("KPFusedGather").input_arg] == ["theirs"]
        assert graphfuse.tf.kp_fused_sparse_dynamic_stitch([1], [[[2.0]], [[3.0]]]).numpy().tolist() == [[3.0]]
    """
    subprocess.run([sys.executable, "-c", script], check=True)

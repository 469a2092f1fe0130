import re

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import graphfuse
import graphfuse.tf

v1 = tf.compat.v1
TABLE = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
IDS = np.array([[3, 1, 4], [1, 5, 9]])


@pytest.fixture(autouse=True)
def plugin():
    graphfuse.tf.enable()
    yield
    graphfuse.tf.disable()


@pytest.fixture
def fired():
    """Tells which rules have fired since the test began."""
    before = graphfuse.tf.rewrites()
    return lambda: {rule for rule, count in graphfuse.tf.rewrites().items() if count != before.get(rule)}


def ops_run(session, fetches, feeds):
    """The results, and the op of each node that ran for them."""
    metadata = v1.RunMetadata()
    results = session.run(fetches, feeds, v1.RunOptions(output_partition_graphs=True), metadata)
    return results, [node.op for graph in metadata.partition_graphs for node in graph.node]


def pooled(table, ids):
    return tf.reduce_sum(tf.gather(table, ids), 1)


def safe_lookup(table, ids):
    present = tf.where(ids >= 0)
    entries = tf.SparseTensor(present, tf.gather_nd(ids, present), tf.shape(ids, tf.int64))
    return tf.nn.safe_embedding_lookup_sparse(table, entries, combiner="sum")


def traced(function):
    return tf.function(function, input_signature=[tf.TensorSpec([None, None], tf.int64)], autograph=False)


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("make_table", [tf.Variable, tf.constant])
def test_a_function_is_fused(fired, width, make_table):
    table = make_table(TABLE[:, :width])
    function = traced(lambda ids: safe_lookup(table, ids))
    assert_allclose(function([[3, -1], [-1, -1]]), [TABLE[3, :width], np.zeros(width)])
    assert "safe_lookup" in fired()
    with pytest.raises(tf.errors.InvalidArgumentError):
        function([[50]])


@pytest.mark.parametrize("rows", [2, 40])
def test_a_dense_layer_beside_a_lookup_is_fused_and_sees_every_update(fired, rows):
    table, weights, bias = tf.Variable(TABLE), tf.Variable(TABLE[:4]), tf.Variable(TABLE[4])
    function = traced(lambda ids: tf.nn.relu(tf.nn.bias_add(pooled(table, ids) @ weights, bias)))
    ids = np.resize(IDS, (rows, 3))
    for update in (lambda: None, lambda: weights.assign(TABLE[5:9]), lambda: weights.assign_add(TABLE[:4])):
        update()
        assert_allclose(function(ids), np.maximum(TABLE[ids].sum(1) @ weights.numpy() + TABLE[4], 0), atol=1e-5)
    assert "fuse_chain" in fired()


def test_a_convolution_stays_tensorflows(fired):
    table, image = tf.Variable(TABLE), lambda ids: tf.cast(ids, tf.float32)[None, ..., None]
    convolved = lambda ids: tf.nn.relu(tf.nn.conv2d(image(ids), np.full((1, 1, 1, 1), 2, np.float32), 1, "SAME"))  # noqa: E731
    assert_allclose(traced(lambda ids: (pooled(table, ids), convolved(ids)))(IDS)[1][0, ..., 0], 2 * IDS)
    assert "pooled_lookup" in fired() and "fuse_chain" not in fired()


def test_strings_of_every_length_reach_a_fused_lookup(fired):
    table, words = tf.Variable(TABLE), tf.constant([[b"x\0" * (size // 2) + b"y" * (size % 2)] for size in range(30)])
    lookup = lambda words: pooled(table, tf.strings.to_hash_bucket_fast(words, len(TABLE)))  # noqa: E731
    assert_allclose(tf.function(lookup, autograph=False)(words), lookup(words))
    assert "group_lookups" in fired()


def test_a_fused_lookup_sees_every_update(fired):
    table = tf.Variable(TABLE)
    function, snapshot = traced(lambda ids: pooled(table, ids) + 1), table.read_value()
    for update in (lambda: None, lambda: table.assign(TABLE * 2), lambda: table[1].assign(TABLE[0])):
        update()
        assert_allclose(function(IDS), table.numpy()[IDS].sum(1) + 1, atol=1e-5)
    assert "pooled_lookup" in fired()
    assert_allclose(snapshot, TABLE)


def test_reads_stay_on_their_side_of_a_write():
    table = tf.Variable(TABLE)

    def before_and_after(ids):
        before = pooled(table, ids)
        table.assign_add(tf.ones_like(table))
        return before, pooled(table, ids)

    assert_allclose(traced(before_and_after)(IDS), [TABLE[IDS].sum(1), (TABLE + 1)[IDS].sum(1)], atol=1e-5)


def test_training_learns_the_same():
    def train():
        table = tf.Variable(TABLE)

        def step(ids):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(safe_lookup(table, ids) ** 2)
            table.assign_sub(0.1 * tf.convert_to_tensor(tape.gradient(loss, table)))
            return loss

        function = traced(step)
        return [function(IDS) for _ in range(3)]

    with_plugin = train()
    graphfuse.tf.disable()
    assert_allclose(with_plugin, train(), rtol=1e-5)


@pytest.mark.parametrize("reads_whole", [False, True])
def test_a_variable_is_read_as_it_was(reads_whole):
    # Mixing gathers with whole reads makes TensorFlow copy the table on each of those.
    with v1.Session(graph=tf.Graph()) as session:
        table, ids = v1.Variable(TABLE, use_resource=True), v1.placeholder(tf.int64, [None, None])
        source = table.read_value() if reads_whole else table
        session.run(table.initializer)
        results, ops = ops_run(session, [pooled(source, ids), tf.gather(source, ids + 1)], {ids: IDS})
    assert any(op.startswith("Graphfuse") for op in ops)
    assert ("ReadVariableOp" in ops, "ResourceGather" in ops) == (reads_whole, not reads_whole)
    assert_allclose(results[0], TABLE[IDS].sum(1), atol=1e-5)
    assert_allclose(results[1], TABLE[IDS + 1])


def test_a_tensor_inside_a_lookup_can_be_fed_and_fetched():
    with v1.Session(graph=tf.Graph()) as session:
        ids = v1.placeholder(tf.int64, [None, 3])
        rows = tf.gather(tf.constant(TABLE), ids + 0 * ids)
        total = tf.reduce_sum(rows, 1) + pooled(tf.constant(TABLE * 2), ids)
        for fetches in ([total], [total, rows]):
            results, ops = ops_run(session, fetches, {ids: IDS, rows: np.ones((2, 3, 4))})
            assert_allclose(results[0], 3 + 2 * TABLE[IDS].sum(1), atol=1e-5)
            assert any(op.startswith("Graphfuse") for op in ops)


def test_a_variable_without_a_value_is_an_error():
    with v1.Session(graph=tf.Graph()) as session:
        table, ids = v1.Variable(TABLE, use_resource=True), v1.placeholder(tf.int64, [None, None])
        with pytest.raises(tf.errors.OpError):
            session.run(pooled(table, ids + 1), {ids: IDS})


def test_lookups_in_conds_and_loops_keep_their_answers():
    table = tf.Variable(TABLE)

    def repeated(ids):
        body = lambda turn, total: (turn + 1, total + safe_lookup(table, ids + turn))  # noqa: E731
        _, total = tf.while_loop(lambda turn, _: turn < 2, body, (tf.constant(0, tf.int64), pooled(table, ids)))
        return tf.cond(ids[0, 0] > 0, lambda: total + pooled(table, ids), lambda: pooled(table, ids + 100))

    assert_allclose(traced(repeated)(IDS), 3 * TABLE[IDS].sum(1) + TABLE[IDS + 1].sum(1), atol=1e-5)


def test_xla_gets_no_fused_op():
    table = tf.Variable(TABLE)
    compiled = tf.function(lambda ids: pooled(table, ids), jit_compile=True)
    assert_allclose(traced(lambda ids: compiled(ids) + pooled(table, ids))(IDS), 2 * TABLE[IDS].sum(1), atol=1e-5)


def test_a_failed_rewrite_is_logged_and_changes_nothing(fired, tmp_path, capfd):
    (tmp_path / "endless.rules").write_text("# Never ends\nrule endless {\n  y = Neg(x)\n  => y = Neg(Abs(x))\n}\n")
    graphfuse.tf.enable(rules=tmp_path / "endless.rules")
    table = tf.Variable(TABLE)
    assert_allclose(traced(lambda ids: -pooled(table, ids))(IDS), -TABLE[IDS].sum(1), atol=1e-5)
    assert re.search("graphfuse: a graph was left as it is: .*`endless`", capfd.readouterr().err)
    assert not fired()


def test_it_can_be_switched_off_and_refuses_unknown_names(fired):
    with pytest.raises(graphfuse.UsageError, match="did you mean"):
        graphfuse.tf.enable(disable="pooled_lookups")
    graphfuse.tf.disable()
    table = tf.Variable(TABLE)
    traced(lambda ids: safe_lookup(table, ids))(IDS)
    assert not fired()

"""Estimator exports, which need TensorFlow 2.15."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from .recording import HAS_KERAS_3, Export, Feed, Random, recipe, v1, words

columns = tf.feature_column
estimator_recipe = recipe("estimator", not HAS_KERAS_3)
TAGS = ["news", "sport", "music", "travel", "food"]


def export_estimator(
    predict: Callable[[dict[str, Any]], dict[str, tf.Tensor]], receive: Callable[[], Any], feed: Callable[[int], Feed]
) -> Export:
    """Exports with the initial weights."""

    def model_fn(features: dict[str, Any], mode: str) -> Any:
        return tf.estimator.EstimatorSpec(mode, predictions=predict(features))

    with tf.Graph().as_default(), v1.Session() as session:
        v1.set_random_seed(1)
        v1.train.create_global_step()
        predict(receive().features)
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, "training/model")
    return Export(tf.estimator.Estimator(model_fn, "training").export_saved_model("export", receive).decode(), feed)


def receive_raw(**inputs: tuple[str, list[int | None]]) -> Any:
    holders = {name: v1.placeholder(dtype, shape, name) for name, (dtype, shape) in inputs.items()}
    return tf.estimator.export.ServingInputReceiver(dict(holders), holders)


@estimator_recipe
def sequence_columns(rng: Random) -> Export:
    """Sequence feature columns, parsed from tf.SequenceExample, in a dynamic_rnn with frames and tensor arrays."""
    Path("tags.txt").write_text("\n".join(TAGS))
    steps = [
        columns.embedding_column(columns.sequence_categorical_column_with_vocabulary_file("tags", "tags.txt", 5, 2), 4),
        columns.indicator_column(columns.sequence_categorical_column_with_identity("action", 3)),
        columns.sequence_numeric_column("seconds"),
    ]
    context = [columns.embedding_column(columns.categorical_column_with_hash_bucket("country", 9), 3, "sqrtn")]

    def receive() -> Any:
        serialized = v1.placeholder(tf.string, [None])
        specs = map(columns.make_parse_example_spec, (context, steps))
        fixed, lists, _ = tf.io.parse_sequence_example(serialized, *specs)
        return tf.estimator.export.ServingInputReceiver(fixed | lists, {"examples": serialized})

    def predict(features: dict[str, Any]) -> dict[str, tf.Tensor]:
        sequence, lengths = tf.keras.experimental.SequenceFeatures(steps)(features)
        cells = v1.nn.rnn_cell.GRUCell(5), v1.nn.rnn_cell.LSTMCell(4)
        outputs, _ = v1.nn.bidirectional_dynamic_rnn(*cells, sequence, lengths, dtype=tf.float32)
        pooled = [tf.reduce_sum(tf.concat(outputs, -1), 1), v1.feature_column.input_layer(features, context)]
        return {"score": v1.layers.dense(tf.concat(pooled, 1), 1, tf.sigmoid)}

    def example() -> bytes:
        record = tf.train.SequenceExample()
        record.context.feature["country"].bytes_list.value.extend([b"fr", b"jp"][: rng.integers(3)])
        lists = record.feature_lists.feature_list
        for _ in range(rng.integers(1, 6)):
            lists["tags"].feature.add().bytes_list.value.extend(tag.encode() for tag in words(rng, TAGS, 2))
            lists["action"].feature.add().int64_list.value.append(rng.integers(3))
            lists["seconds"].feature.add().float_list.value.append(rng.random())
        ending = tf.train.SequenceExample()
        # A NumPy file would drop a last byte of zero.
        ending.context.feature["unread"].bytes_list.value.append(b"x")
        return bytes(record.SerializeToString(deterministic=True) + ending.SerializeToString())

    return export_estimator(
        predict, receive, lambda rows: {"examples": np.array([example() for _ in range(rows)], object)}
    )


@estimator_recipe
def sharded_retrieval(rng: Random) -> Export:
    """Retrieval over tables that are dealt out to three shards, from a string of tags, with a loop and a cond."""

    def table(name: str) -> Any:
        return v1.get_variable(name, [40, 8], partitioner=v1.fixed_size_partitioner(3))

    def predict(features: dict[str, Any]) -> dict[str, tf.Tensor]:
        tags = v1.string_split(features["tags"], ",")
        ids = tags.with_values(tf.strings.to_hash_bucket_fast(tags.values, 40))
        query = v1.nn.embedding_lookup_sparse(table("tags"), ids, None, combiner="mean")
        items = v1.nn.embedding_lookup(table("items"), features["candidates"])
        scores = tf.map_fn(lambda pair: tf.linalg.matvec(*pair), (items, query), fn_output_signature=tf.float32)
        scores = tf.cond(tf.shape(scores)[0] > 3, lambda: tf.nn.softmax(scores), lambda: tf.tanh(scores))
        order = tf.argsort(scores, direction="DESCENDING")
        return {"scores": scores, "ranked": tf.gather(features["candidates"], order, batch_dims=1)}

    def feed(rows: int) -> Feed:
        tags = [",".join(words(rng, TAGS, int(rng.integers(1, 4)))) for _ in range(rows)]
        return {"tags": np.array(tags, object), "candidates": np.stack([rng.permutation(40)[:6] for _ in range(rows)])}

    return export_estimator(
        predict, lambda: receive_raw(tags=("string", [None]), candidates=("int64", [None, 6])), feed
    )

"""Records the small SavedModels in this folder, and TensorFlow's answers for them. Needs TensorFlow 2.15.

    python testdata/saved_models/record.py

Each model is written twice, with different weights. The second time only its checkpoint is kept, as `NAME.retrained`.
`answers.npz` holds `NAME/OUTPUT` for `request.json`, and `NAME.retrained/OUTPUT` likewise.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
HERE = Path(__file__).resolve().parent
REQUEST = {"city": ["oslo", "rome", "lima"], "item": [6, 0, 3]}


def weights(random: np.random.Generator, *shape: int) -> np.ndarray:
    return random.normal(size=shape).astype(np.float32)


def city_table(vocabulary: Path) -> tf.lookup.StaticHashTable:
    whole_line, line_number = tf.lookup.TextFileIndex.WHOLE_LINE, tf.lookup.TextFileIndex.LINE_NUMBER
    lines = tf.lookup.TextFileInitializer(str(vocabulary), tf.string, whole_line, tf.int64, line_number)
    return tf.lookup.StaticHashTable(lines, 3)


def ranker_v1(folder: Path, vocabulary: Path, random: np.random.Generator) -> None:
    """A TF1 export with a partitioned table, both kinds of variable, a restored hash table and its training ops."""
    with tf.Graph().as_default(), v1.Session() as session:
        city, item = v1.placeholder(tf.string, [None], "city"), v1.placeholder(tf.int64, [None], "item")
        items = v1.get_variable(
            "items",
            [7, 2],
            initializer=lambda shape, dtype, partition_info: weights(random, *shape),
            partitioner=v1.fixed_size_partitioner(2),
            use_resource=False,
        )
        cities = v1.Variable(weights(random, 4, 2), name="cities", use_resource=True)
        label = v1.Variable(f"model {random.integers(100)}", name="label", trainable=False)
        calls = v1.Variable(np.float32(0), name="calls", trainable=False, use_resource=True)
        boosts = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0, name="boosts")
        rows = tf.nn.embedding_lookup(items, item) * tf.gather(cities, city_table(vocabulary).lookup(city))
        score = tf.add(tf.reduce_sum(rows, 1), boosts.lookup(item) + calls, name="score")
        v1.train.MomentumOptimizer(0.1, 0.9).minimize(tf.reduce_sum(score))
        tags = v1.sparse_placeholder(tf.float32, name="tags")

        session.run(v1.global_variables_initializer())
        session.run(boosts.insert(tf.constant([3], tf.int64), weights(random, 1)))
        define = v1.saved_model.predict_signature_def
        signatures = {
            "serving_default": define({"city": city, "item": item}, {"score": score, "label": tf.identity(label)}),
            "count": define({"item": item}, {"calls": calls.assign_add(tf.cast(tf.size(item), tf.float32)) + 0}),
            "sparse": define({"tags": tags}, {"doubled": tags * 2}),
        }
        builder = v1.saved_model.Builder(str(folder))
        assets = v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, assets, main_op=v1.tables_initializer())
        builder.save()


class Ranker(tf.Module):
    def __init__(self, vocabulary: Path, random: np.random.Generator) -> None:
        self.table = city_table(vocabulary)
        self.items = tf.Variable(weights(random, 7, 2), name="items")
        self.cities = tf.Variable(weights(random, 4, 2), name="cities")
        self.kernel = tf.Variable(weights(random, 1, 1, 2, 2), name="kernel")
        names = ("scale", "offset", "mean", "variance")
        self.moments = [tf.Variable(np.abs(weights(random, 2)), name=name) for name in names]
        self.calls = tf.Variable(0.0, name="calls")

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int64)])
    def score(self, city: tf.Tensor, item: tf.Tensor) -> dict[str, tf.Tensor]:
        rows = tf.gather(self.items, item) * tf.gather(self.cities, self.table.lookup(city))
        mixed = tf.nn.conv2d(rows[:, None, None], self.kernel, 1, "VALID")
        normal = v1.nn.fused_batch_norm(mixed, *self.moments, is_training=False)[0]
        return {"score": tf.reduce_sum(normal, [1, 2, 3]) + self.calls}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64)])
    def count(self, item: tf.Tensor) -> dict[str, tf.Tensor]:
        for _ in item:
            self.calls.assign_add(1.0)
        return {"calls": self.calls + 0}


def ranker_v2(folder: Path, vocabulary: Path, random: np.random.Generator) -> None:
    """A TF2 export with a vocabulary, a batch norm, and a signature that writes a variable inside a loop."""
    ranker = Ranker(vocabulary, random)
    tf.saved_model.save(ranker, str(folder), {"serving_default": ranker.score, "count": ranker.count})


def field(number: int, payload: bytes) -> bytes:
    assert len(payload) < 128
    return bytes([number << 3 | 2, len(payload)]) + payload


def write_warm_up_requests(folder: Path) -> None:
    """Two PredictionLogs, spelled out so that TensorFlow Serving's Python package is not needed."""
    (folder / "assets.extra").mkdir()
    with tf.io.TFRecordWriter(str(folder / "assets.extra/tf_serving_warmup_requests")) as writer:
        for signature, keys in (("serving_default", ["city", "item"]), ("count", ["item"])):
            request = field(1, field(3, signature.encode()))
            for key in keys:
                tensor = tf.make_tensor_proto(np.array(REQUEST[key])).SerializeToString()
                request += field(2, field(1, key.encode()) + field(2, tensor))
            writer.write(field(6, field(1, request)))


def answers(folder: Path) -> dict[str, np.ndarray]:
    with tf.Graph().as_default(), v1.Session() as session:
        signature = v1.saved_model.load(session, ["serve"], str(folder)).signature_def["serving_default"]
        feed = {signature.inputs[key].name: value for key, value in REQUEST.items()}
        results = session.run({key: info.name for key, info in signature.outputs.items()}, feed)
    return {key: np.asarray(value) for key, value in results.items()}


def main() -> None:
    recorded: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        # A relative name, since it ends up in the name of the table.
        vocabulary = Path("cities.txt")
        vocabulary.write_text("lima\nkyiv\noslo\n")
        for export in (ranker_v1, ranker_v2):
            for seed, name in enumerate([export.__name__, f"{export.__name__}.retrained"]):
                folder = Path(scratch, name)
                export(folder, vocabulary, np.random.default_rng(seed))
                write_warm_up_requests(folder)
                recorded |= {f"{name}/{key}": value for key, value in answers(folder).items()}
                shutil.rmtree(HERE / name, ignore_errors=True)
                shutil.copytree(folder / "variables" if seed else folder, HERE / name)
    np.savez_compressed(HERE / "answers.npz", **recorded)
    (HERE / "request.json").write_text(json.dumps({"inputs": REQUEST}) + "\n")


if __name__ == "__main__":
    main()

"""Retrieval and ranking models in Keras."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from .recording import Export, Feed, Random, export_keras, keras_recipe, words

USERS = [f"user{number}" for number in range(30)]
GENRES = ["drama", "comedy", "sci-fi", "film noir", "ação"]


class TopItems(layers.Layer):
    """Scores every item against a query, and names the best."""

    def build(self, shape: Any) -> None:
        self.items = self.add_weight(name="items", shape=(50, shape[-1]), initializer="random_normal")

    def call(self, query: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        scores = tf.matmul(tf.math.l2_normalize(query, -1), self.items, transpose_b=True)
        best, positions = tf.math.top_k(scores, 5)
        return best, tf.gather([f"item{number}" for number in range(50)], positions)


@keras_recipe
def two_tower(rng: Random) -> Export:
    """Retrieval: string and integer vocabularies, a masked history, and the top five of all items."""
    user = keras.Input((), name="user", dtype="string")
    history = keras.Input((None,), name="history", dtype="int64")
    user_ids = layers.StringLookup(vocabulary=USERS, num_oov_indices=2)(user)
    watched = layers.IntegerLookup(vocabulary=list(range(100, 140)), mask_token=0)(history)
    taste = layers.GlobalAveragePooling1D()(layers.Embedding(42, 8, mask_zero=True)(watched))
    query = layers.Concatenate()([layers.Embedding(32, 8)(user_ids), taste])
    scores, items = TopItems()(layers.Dense(12)(layers.Dense(16, "relu")(query)))

    def feed(rows: int) -> Feed:
        ids = rng.integers(95, 145, (rows, 6))
        ids[:, 1:] *= rng.random((rows, 5)) < 0.6
        return {"user": words(rng, USERS, rows), "history": ids}

    model = keras.Model({"user": user, "history": history}, {"scores": scores, "items": items})
    return export_keras(rng, model, feed)


@keras_recipe
def dcn(rng: Random) -> Export:
    """A deep and cross network over hashed, crossed, bucketized, normalized and multi-hot features."""
    shapes = {"user": (1, "string"), "genres": (3, "string"), "hour": (1, "int64"), "amounts": (2, "float32")}
    inputs = {name: keras.Input((width,), name=name, dtype=dtype) for name, (width, dtype) in shapes.items()}
    ids = [
        layers.Hashing(20)(inputs["user"]),
        layers.Hashing(20, salt=[7, 11])(inputs["hour"]),
        layers.HashedCrossing(20)((inputs["user"], inputs["hour"])),
        layers.Discretization([-1.0, 0.0, 1.0])(inputs["amounts"]),
    ]
    features = [
        *(layers.Flatten()(layers.Embedding(20, 4, "random_normal")(column)) for column in ids),
        layers.StringLookup(vocabulary=GENRES, output_mode="multi_hot")(inputs["genres"]),
        layers.CategoryEncoding(24, output_mode="count")(inputs["hour"]),
        layers.Normalization(mean=[0.5, -1.0], variance=[2.0, 0.5])(inputs["amounts"]),
    ]
    crossed = first = layers.Concatenate()(features)
    for _ in range(2):
        crossed = first * layers.Dense(first.shape[-1])(crossed) + crossed
    deep = layers.PReLU()(layers.BatchNormalization()(layers.Dense(16)(first)))
    score = layers.Dense(1, "sigmoid")(layers.Concatenate()([crossed, layers.Dropout(0.3)(deep)]))

    def feed(rows: int) -> Feed:
        return {
            "user": words(rng, USERS, rows, 1),
            "genres": words(rng, GENRES, rows, 3),
            "hour": rng.integers(24, size=(rows, 1)),
            "amounts": rng.normal(size=(rows, 2)).astype("float32"),
        }

    return export_keras(rng, keras.Model(inputs, {"score": score}), feed)


@keras_recipe
def mmoe(rng: Random) -> Export:
    """A mixture of four experts, with a gate and a head for each of two tasks."""
    ids, dense = keras.Input((5,), name="ids", dtype="int32"), keras.Input((7,), name="dense")
    features = layers.Concatenate()([layers.Flatten()(layers.Embedding(60, 6, "random_normal")(ids)), dense])
    experts = layers.EinsumDense("bi,ieo->beo", (4, 10), "swish", bias_axes="eo")(features)

    def head(activation: str) -> Any:
        mixed = layers.Dot(1)([layers.Dense(4, "softmax")(features), experts])
        return layers.Dense(1, activation)(layers.Dense(8, "selu")(mixed))

    def feed(rows: int) -> Feed:
        return {"ids": rng.integers(60, size=(rows, 5), dtype=np.int32), "dense": rng.random((rows, 7), np.float32)}

    model = keras.Model({"ids": ids, "dense": dense}, {"click": head("sigmoid"), "watch_time": head("softplus")})
    return export_keras(rng, model, feed)

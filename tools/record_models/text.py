"""Text classifiers in Keras, which take raw sentences."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers

from .recording import Export, Feed, Random, export_keras, keras_recipe, words

WORDS = ["The", "film", "was", "not", "good,", "GREAT!", "bad...", "it's", "naïve", "a", "plot", "<br />", "10/10"]


def sentences(rng: Random, rows: int) -> Feed:
    return {
        "text": np.array([" ".join(words(rng, WORDS, int(rng.integers(1, 12)))) for _ in range(rows)], dtype=object)
    }


def classifier(rng: Random, body: Callable[[Any], Any], **vectorization: Any) -> Export:
    vectorizer = layers.TextVectorization(max_tokens=40, **vectorization)
    vectorizer.adapt(list(sentences(rng, 40)["text"]))
    text = keras.Input((), name="text", dtype="string")
    model = keras.Model({"text": text}, {"classes": layers.Dense(3, "softmax")(body(vectorizer(text)))})
    return export_keras(rng, model, lambda rows: sentences(rng, rows))


def embedded(tokens: Any, mask_zero: bool = False) -> Any:
    return layers.Embedding(40, 8, keras.initializers.RandomNormal(stddev=1.0), mask_zero=mask_zero)(tokens)


@keras_recipe
def text_recurrent(rng: Random) -> Export:
    """TextVectorization, a masked bidirectional LSTM, and a GRU."""

    def body(tokens: Any) -> Any:
        return layers.GRU(6)(layers.Bidirectional(layers.LSTM(5, return_sequences=True))(embedded(tokens, True)))

    return classifier(rng, body)


@keras_recipe
def text_tf_idf(rng: Random) -> Export:
    """TF-IDF of words and pairs of words, and a dense layer."""
    return classifier(rng, layers.Dense(8, "tanh"), ngrams=2, output_mode="tf_idf")


@keras_recipe
def text_characters(rng: Random) -> Export:
    """Causal and dilated convolutions over characters."""

    def body(tokens: Any) -> Any:
        features = layers.MaxPooling1D()(layers.Conv1D(8, 3, padding="causal", activation="relu")(embedded(tokens)))
        return layers.GlobalMaxPooling1D()(layers.Conv1D(8, 3, dilation_rate=2, activation="elu")(features))

    return classifier(rng, body, split="character", output_sequence_length=32)


@keras_recipe
def text_transformer(rng: Random) -> Export:
    """Two blocks of masked self-attention with layer normalization and GELU."""

    def body(tokens: Any) -> Any:
        state = embedded(tokens, True)
        for is_causal in (False, True):
            attended = layers.MultiHeadAttention(2, 4)(state, state, use_causal_mask=is_causal)
            state = layers.LayerNormalization()(layers.Add()([state, attended]))
            mixed = layers.Dense(8)(layers.Dense(16, "gelu")(state))
            state = layers.LayerNormalization()(layers.Add()([state, mixed]))
        return layers.GlobalAveragePooling1D()(state)

    return classifier(rng, body, output_sequence_length=10)

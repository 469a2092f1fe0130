"""Models written as a plain tf.Module."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from .recording import HAS_KERAS_3, Export, Feed, Random, recipe, words

QUERIES = ["red", "shoes", "size", "42", "running", "étui"]


@recipe("module_new" if HAS_KERAS_3 else "module_old")
def csv_search(rng: Random) -> Export:
    """Search ranking from CSV lines: ragged tokens and crosses, and embeddings in mutable hash tables."""
    module = tf.Module()
    module.sellers = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, [0.1] * 4)
    module.sellers.insert(np.arange(0, 30, 3), rng.random((10, 4), np.float32))
    module.boosts = tf.lookup.experimental.DenseHashTable(tf.string, tf.float32, 1.0, "<empty>", "<gone>", 16)
    module.boosts.insert(QUERIES[:3], [0.5, 2.0, 3.0])
    initializer = tf.lookup.KeyValueTensorInitializer(QUERIES, np.arange(len(QUERIES)))
    module.vocabulary = tf.lookup.StaticVocabularyTable(initializer, 4)
    module.table = tf.Variable(rng.random((10, 4), np.float32))

    def serve(lines: tf.Tensor) -> dict[str, tf.Tensor]:
        query, seller, price = tf.io.decode_csv(lines, [[""], tf.constant([0], tf.int64), [9.5]])
        tokens = tf.strings.split(tf.strings.lower(tf.strings.strip(query)))
        boosts = tf.reshape(module.boosts.lookup(tokens.values), [-1, 1])
        rows = tf.nn.embedding_lookup(module.table, module.vocabulary.lookup(tokens))
        crosses = tf.ragged.cross_hashed([tokens[:, :2], tf.strings.as_string(seller)[:, None]], 10).to_sparse()
        wide = tf.nn.safe_embedding_lookup_sparse(module.table, crosses, combiner="sum")
        features = tf.reduce_mean(rows.with_values(rows.values * boosts), 1) + wide
        return {
            "score": tf.reduce_sum(features * module.sellers.lookup(seller), 1) / tf.math.log1p(price),
            "query": tf.strings.reduce_join(tokens, axis=1, separator="+"),
        }

    def feed(rows: int) -> Feed:
        def line() -> str:
            query = " ".join(words(rng, QUERIES, int(rng.integers(1, 5)))).title()
            return f'" {query}",{rng.integers(30)},{rng.choice(["", "3.25", "100"])}'

        return {"lines": np.array([line() for _ in range(rows)], object)}

    tf.saved_model.save(module, "export", tf.function(serve, input_signature=[tf.TensorSpec([None], tf.string)]))
    return Export("export", feed)

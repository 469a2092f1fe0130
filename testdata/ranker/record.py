"""Records a small ranking model in two versions, with one request and TensorFlow's response from each.

Run it in this folder, with TensorFlow 2.15.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
REQUEST = {
    "query": [["red", "shoes", ""], ["", "", ""], ["usb", "c", "cable"], ["tea", "", ""]],
    "item": [7, 0, 49, 7],
    "price": [[0.5], [2.0], [-1.25], [0.0]],
}


def scores(inputs: dict[str, Any]) -> Any:
    columns = tf.feature_column
    words = columns.embedding_column(columns.categorical_column_with_hash_bucket("query", 100), 8)
    item = tf.nn.embedding_lookup(v1.get_variable("items", (50, 8)), inputs["item"])
    x = tf.concat([v1.feature_column.input_layer(inputs, [words]), item, inputs["price"]], axis=1)
    return v1.layers.dense(v1.layers.dense(x, 16, tf.nn.relu), 1, tf.sigmoid)


def record(version: int) -> None:
    rng, folder = np.random.default_rng(version), f"versions/{version}"
    with tf.Graph().as_default(), v1.Session() as session:
        inputs = {
            "query": v1.placeholder(tf.string, [None, 3], "query"),
            "item": v1.placeholder(tf.int64, [None], "item"),
            "price": v1.placeholder(tf.float32, [None, 1], "price"),
        }
        output = scores(inputs)
        for variable in v1.global_variables():
            variable.load(rng.normal(0, 0.4, variable.shape), session)
        shutil.rmtree(folder, ignore_errors=True)
        v1.saved_model.simple_save(session, folder, inputs, {"score": output})
        result = session.run(output, {inputs[key]: value for key, value in REQUEST.items()})
    Path(f"response{version}.json").write_text(json.dumps({"outputs": result.tolist()}) + "\n")


if __name__ == "__main__":
    Path("request.json").write_text(json.dumps({"inputs": REQUEST}) + "\n")
    record(1)
    record(2)

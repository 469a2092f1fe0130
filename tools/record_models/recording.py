"""The list of models, and how one is exported and recorded."""

from __future__ import annotations

import contextlib
import json
import shutil
import tempfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

v1 = tf.compat.v1
Array = NDArray[Any]
Feed = dict[str, Array]
Random = np.random.Generator

HAS_KERAS_3 = int(keras.__version__.split(".")[0]) >= 3
BATCH_SIZES = (1, 5, 19)


@dataclass
class Export:
    folder: str
    #: Makes a feed with this many rows.
    feed: Callable[[int], Feed]
    signature: str = "serving_default"


Recipe = Callable[[Random], Export]
RECIPES: dict[str, Recipe] = {}


def recipe(prefix: str, is_available: bool = True) -> Callable[[Recipe], Recipe]:
    """Lists a model, if this TensorFlow can build it."""

    def register(build: Recipe) -> Recipe:
        if is_available:
            RECIPES[f"{prefix}_{build.__name__}"] = build
        return build

    return register


keras_recipe = recipe("keras3" if HAS_KERAS_3 else "keras2")


def words(rng: Random, vocabulary: Sequence[str], *shape: int) -> Array:
    """Words of the vocabulary, and now and then one outside it."""
    return np.array(rng.choice([*vocabulary, "unheard"], shape), dtype=object)


def export_keras(rng: Random, model: keras.Model, feed: Callable[[int], Feed]) -> Export:
    """Moves the vectors off their initial zeros and ones, which would hide a lost bias or scale."""
    for weight in [*model.trainable_weights, *(w for w in model.weights if "moving_" in getattr(w, "name", ""))]:
        if len(weight.shape) == 1:
            weight.assign(weight.numpy() + rng.uniform(0.05, 0.3, weight.shape).astype("float32"))
    if HAS_KERAS_3:
        model.export("export", verbose=False)
    else:
        tf.saved_model.save(model, "export")
    return Export("export", feed)


def save_arrays(path: Path, arrays: Feed) -> str:
    def plain(values: Array) -> Array:
        if values.dtype.kind not in "OU":
            return values
        items = [item.encode() if isinstance(item, str) else item for item in values.flat]
        if any(item.endswith(b"\0") for item in items):
            raise ValueError(f"{path}: a NumPy file cannot hold a string that ends in a zero byte")
        return np.array(items, dtype="S").reshape(values.shape)

    contents: dict[str, Any] = {name: plain(np.asarray(values)) for name, values in arrays.items()}
    np.savez_compressed(path, **contents)
    return path.name


def record(folder: Path, build: Recipe) -> None:
    seed = zlib.crc32(folder.name.encode())
    keras.utils.set_random_seed(seed % 2**31)
    shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        export = build(np.random.default_rng(seed))
        shutil.copytree(export.folder, folder / "saved_model")

    # With Grappler off, the answers are those of the graph as it is written.
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    runs = []
    with v1.Session(graph=tf.Graph(), config=config) as session:
        signature = v1.saved_model.load(session, ["serve"], str(folder / "saved_model")).signature_def[export.signature]
        fetches = {key: output.name for key, output in signature.outputs.items()}
        for number, size in enumerate(BATCH_SIZES):
            feed = export.feed(size)
            answers = session.run(fetches, {signature.inputs[key].name: value for key, value in feed.items()})
            files = {"feed": feed, "expect": answers}
            runs.append({kind: save_arrays(folder / f"{number}.{kind}.npz", arrays) for kind, arrays in files.items()})

    case = {
        "about": build.__doc__,
        "model": "saved_model",
        "signature": export.signature,
        "rtol": 1e-4,
        "atol": 1e-5,
        "runs": runs,
        "recorded_with": f"tensorflow {tf.__version__}",
    }
    (folder / "case.json").write_text(json.dumps(case, indent=1) + "\n")

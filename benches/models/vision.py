"""Convolutional networks, frozen from Keras."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.random import Generator
from numpy.typing import NDArray
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from .recording import Export
from .weights import randomize, spread_logits

keras = tf.keras
layers = keras.layers


def _images(rng: Generator, batch: int, shape: tuple[int, ...]) -> NDArray[Any]:
    """Waves plus noise. Pure noise would look the same in every example once it is pooled."""
    *extent, channels = shape
    grid = np.stack(np.meshgrid(*(np.arange(size) for size in extent), indexing="ij"), axis=-1)
    examples = []
    for _ in range(batch):
        frequencies = rng.normal(0, rng.uniform(0.05, 0.5), (len(extent), 6))
        waves = np.sin(grid @ frequencies + rng.uniform(0, 6.3, 6)) @ rng.normal(0, 0.35, (6, channels))
        examples.append(waves + rng.normal(0, 0.3, channels) + rng.normal(0, rng.uniform(0.05, 0.3), shape))
    return np.array(examples, dtype=np.float32)


def _freeze(rng: Generator, image: Any, output: Any) -> Export:
    model, shape = keras.Model(image, output), tuple(image.shape[1:])
    sample = _images(rng, 6, shape)
    randomize(model, rng, sample)
    if model.layers[-1].name == "logits":
        spread_logits(model, rng, sample)
    function = tf.function(lambda x: model(x, training=False), autograph=False)
    frozen = convert_variables_to_constants_v2(function.get_concrete_function(tf.TensorSpec(image.shape, name="image")))
    path = Path("graph.pb")
    path.write_bytes(frozen.graph.as_graph_def().SerializeToString(deterministic=True))
    feed, probe = ({"image": _images(rng, batch, shape)} for batch in (1, 3))
    return Export(path, [feed], [tensor.op.name for tensor in frozen.outputs], probe)


def _application(rng: Generator, build: Any, classes: int | None) -> Export:
    image = keras.Input((224, 224, 3), name="image")
    x = build(input_tensor=image, include_top=False, weights=None).output
    if classes:
        x = layers.Dense(classes, name="logits")(layers.GlobalAveragePooling2D()(x))
    return _freeze(rng, image, x)


def resnet50(rng: Generator) -> Export:
    """ResNet-50 at 224x224."""
    return _application(rng, keras.applications.ResNet50, 1000)


def mobilenet_v2(rng: Generator) -> Export:
    """MobileNetV2 at 224x224."""
    return _application(rng, keras.applications.MobileNetV2, 1000)


def vgg16(rng: Generator) -> Export:
    """VGG-16 without its dense top at 224x224."""
    return _application(rng, keras.applications.VGG16, None)


def c3d(rng: Generator) -> Export:
    """A quarter-width C3D on 16 frames of 56x56."""
    x = image = keras.Input((16, 56, 56, 3), name="image")
    for filters, repeats, pool in ((16, 1, (1, 2, 2)), (32, 1, 2), (64, 2, 2), (128, 2, 2)):
        for _ in range(repeats):
            x = layers.Conv3D(filters, 3, padding="same", activation="relu")(x)
        x = layers.MaxPooling3D(pool)(x)
    return _freeze(rng, image, layers.Dense(101, name="logits")(layers.Flatten()(x)))


MODELS = [resnet50, mobilenet_v2, vgg16, c3d]

"""Image models in Keras."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
from keras import layers

from .recording import Export, Random, export_keras, keras_recipe


def hard_sigmoid(values: Any) -> Any:
    return layers.ReLU(6.0)(values + 3.0) * (1 / 6)


def inverted_residual(features: Any, channels: int, size: int, stride: int, is_hard: bool) -> Any:
    """A block of MobileNetV3, or with `is_hard` off one of EfficientNet."""

    def activated(values: Any) -> Any:
        values = layers.BatchNormalization()(values)
        return layers.Multiply()([values, hard_sigmoid(values)]) if is_hard else layers.Activation("swish")(values)

    wide = activated(layers.Conv2D(3 * channels, 1, use_bias=False)(features))
    wide = layers.ZeroPadding2D(((size // 2 - stride + 1, size // 2),) * 2)(wide)
    wide = activated(layers.DepthwiseConv2D(size, stride, use_bias=False, depthwise_initializer="he_normal")(wide))
    gate = layers.Conv2D(3 * channels, 1)(
        layers.Conv2D(4, 1, activation="relu")(layers.GlobalAveragePooling2D(keepdims=True)(wide))
    )
    wide = layers.Multiply()([wide, hard_sigmoid(gate) if is_hard else layers.Activation("sigmoid")(gate)])
    narrow = layers.BatchNormalization()(layers.Conv2D(channels, 1, use_bias=False)(wide))
    return layers.Add()([features, narrow]) if narrow.shape == features.shape else narrow


@keras_recipe
def squeeze_and_excite(rng: Random) -> Export:
    """Blocks of MobileNetV3 and EfficientNet, behind resizing and normalization of uint8 images of any size."""
    images = keras.Input((None, None, 3), name="images", dtype="uint8")
    features = layers.Resizing(32, 32)(layers.Rescaling(1 / 255)(images))
    features = layers.Normalization(mean=[0.48, 0.45, 0.4], variance=[0.05, 0.04, 0.06])(features)
    features = layers.Conv2D(8, 3, 2, "same")(features)
    for block in ((8, 3, 1, True), (12, 5, 2, True), (12, 3, 1, False), (16, 3, 2, False)):
        features = inverted_residual(features, *block)
    model = keras.Model({"images": images}, {"logits": layers.Dense(10)(layers.GlobalAveragePooling2D()(features))})
    return export_keras(
        rng, model, lambda rows: {"images": rng.integers(256, size=(rows, 20 + rows, 40, 3), dtype=np.uint8)}
    )


@keras_recipe
def segmenter(rng: Random) -> Export:
    """ConvNeXt and Xception blocks with group normalization, atrous convolution and two kinds of upsampling."""
    images = keras.Input((24, 24, 3), name="images")
    stem = layers.LayerNormalization()(layers.Conv2D(8, 2, 2)(images))
    mixed = layers.Dense(24, "gelu")(layers.LayerNormalization()(layers.DepthwiseConv2D(7, padding="same")(stem)))
    features = layers.Add()([stem, layers.Dense(8)(mixed)])
    features = layers.LeakyReLU()(layers.GroupNormalization(4)(layers.SeparableConv2D(16, 3, 2, "same")(features)))
    features = layers.Concatenate()(
        [layers.Conv2D(6, 3, padding="same", dilation_rate=rate)(features) for rate in (1, 2)]
    )
    features = layers.Conv2DTranspose(6, 3, 2, "same", activation="relu")(features)
    features = layers.Cropping2D(1)(layers.UpSampling2D(interpolation="bilinear")(features))
    model = keras.Model({"images": images}, {"mask": layers.Conv2D(3, 1, activation="softmax")(features)})
    return export_keras(rng, model, lambda rows: {"images": rng.random((min(rows, 3), 24, 24, 3), np.float32)})

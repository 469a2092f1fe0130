"""Records the small CNN beside this file, a feed, and TensorFlow's answer. Needs TensorFlow 2."""

from pathlib import Path

import numpy as np
import tensorflow as tf

HERE = Path(__file__).parent
RANDOM = np.random.default_rng(0)


def weights(*shape: int) -> tf.Tensor:
    fan_in = np.prod(shape[:-1]) if len(shape) > 1 else 16
    return tf.constant(RANDOM.normal(0, np.sqrt(2 / fan_in), shape), tf.float32)


def batch_norm(x: tf.Tensor) -> tf.Tensor:
    channels = x.shape[-1]
    scale, variance = RANDOM.uniform(0.5, 1.5, (2, channels)).astype(np.float32)
    offset, mean = weights(channels), weights(channels)
    return tf.compat.v1.nn.fused_batch_norm(x, scale, offset, mean, variance, is_training=False)[0]


def conv(x: tf.Tensor, channels: int, size: int, stride: int = 1, padding: str = "SAME") -> tf.Tensor:
    return batch_norm(tf.nn.conv2d(x, weights(size, size, x.shape[-1], channels), stride, padding))


def network(image: tf.Tensor) -> tf.Tensor:
    """A stem with pooling, a residual block, an inverted bottleneck and a classifier."""
    x = conv(tf.pad(image, [[0, 0], [2, 2], [2, 2], [0, 0]]), 24, 5, padding="VALID")
    x = tf.nn.max_pool2d(tf.nn.relu(x), 3, 2, "SAME")
    x = tf.nn.relu(conv(tf.nn.relu(conv(x, 24, 3)), 24, 3) + x)
    x = tf.nn.relu6(conv(x, 72, 1))
    x = tf.nn.silu(batch_norm(tf.nn.depthwise_conv2d(x, weights(3, 3, 72, 1) * 8, [1, 2, 2, 1], "SAME")))
    x = tf.reduce_mean(tf.nn.relu(conv(x, 40, 1)), [1, 2])
    return tf.nn.bias_add(x @ weights(40, 10), weights(10))


def main() -> None:
    with tf.Graph().as_default() as graph:
        logits = tf.identity(network(tf.compat.v1.placeholder(tf.float32, [None, 32, 32, 3], "image")), "logits")
    image = RANDOM.normal(size=(2, 32, 32, 3)).astype(np.float32)
    with tf.compat.v1.Session(graph=graph) as session:
        answer = session.run(logits, {"image:0": image})
    frozen = tf.compat.v1.graph_util.extract_sub_graph(graph.as_graph_def(), ["logits"])
    (HERE / "model.pb").write_bytes(frozen.SerializeToString(deterministic=True))
    np.savez(HERE / "feed.npz", image=image)
    np.savez(HERE / "expected.npz", logits=answer)


if __name__ == "__main__":
    main()

"""What TensorFlow's CPU kernels make of a call."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute

from .draw import Array, Call, Output
from .isolation import isolated

#: The results, or the message of the error.
Answer = list[Array] | str

#: Calls that TensorFlow does not implement. It is no fault to give them an answer, nor to refuse them.
UNIMPLEMENTED = re.compile(
    "Could not find device|has constraint on attr|not in the list of allowed|"
    "not (yet |currently )?(support|implement)|only supports|[Uu]nimplemented"
)


def evaluate(call: Call) -> Answer | None:
    outputs: list[Sequence[tf.Tensor]] = []
    try:
        for node in call.nodes:
            inputs = [outputs[x.node][x.index] if isinstance(x, Output) else tf.constant(x) for x in node.inputs]
            attrs = tuple(part for pair in node.attrs.items() for part in pair)
            outputs.append(execute.execute(node.op.encode(), len(node.output_types), inputs, attrs, context.context()))
    except tf.errors.OpError as error:
        message = re.sub(r"\{\{.*?\}\} ?", "", error.message)
        return None if isinstance(error, tf.errors.UnimplementedError) or UNIMPLEMENTED.search(message) else message
    tensors = [outputs[result.node][result.index] for result in call.results()]
    return [np.array(tensor.numpy(), tensor.dtype.as_numpy_dtype) for tensor in tensors]


def answers(calls: Sequence[Call]) -> Iterator[Answer | None]:
    """An answer for each call, or None where there is none to go by."""
    return isolated(evaluate, calls)

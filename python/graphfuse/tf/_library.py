"""Registers the fused ops, and makes Python functions for them."""

import inspect
import types
from collections.abc import Callable
from typing import Any

try:
    import tensorflow  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("graphfuse.tf needs TensorFlow 2.15 or later", name="tensorflow") from error
from tensorflow.core.framework.op_def_pb2 import OpList
from tensorflow.python.framework import _pywrap_python_op_gen, op_def_registry

from graphfuse import _native


def _generate_wrappers(ops: list[str]) -> types.ModuleType:
    """Does what `tf.load_op_library` does, which would find no ops in a file that Python has already loaded."""
    definitions = OpList(op=[op_def_registry.get(op) for op in ops])
    module = types.ModuleType(f"{__name__}.generated")
    exec(_pywrap_python_op_gen.GetPythonWrappers(definitions.SerializeToString()), module.__dict__)
    return module


_generated = _generate_wrappers([op for op in _native.register_ops() if op.startswith("KPFused")])


def as_tensorflow_op(on_arrays: Callable[..., Any]) -> Callable[..., Any]:
    """The TensorFlow op with the arguments and the documentation of a function in `graphfuse.ops`."""
    function: Callable[..., Any] = getattr(_generated, on_arrays.__name__)
    function.__doc__ = f"{inspect.getdoc(on_arrays)}\n\nThis is the TensorFlow op, which also takes a `name`."
    function.__module__ = "graphfuse.tf"
    return function

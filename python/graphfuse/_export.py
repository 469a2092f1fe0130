"""Writes TensorFlow's own objects as SavedModels, so that they take the same path as any other export."""

import contextlib
import io
from collections.abc import Callable
from functools import partial
from typing import Any

from graphfuse.errors import UsageError


def exporter(source: Any) -> Callable[[str], None] | None:
    """What writes `source` into a folder, if it is a function or a Keras model."""
    import tensorflow as tf

    if isinstance(source, tf.types.experimental.ConcreteFunction):
        return partial(_export_function, source)
    if hasattr(source, "get_concrete_function"):
        if source.input_signature is None:
            raise UsageError("this tf.function has no input_signature; pass `function.get_concrete_function(...)`")
        return partial(_export_function, source.get_concrete_function())
    if hasattr(source, "export") and hasattr(source, "layers"):
        return partial(_export_keras, source)
    return None


def _export_function(function: Any, folder: str) -> None:
    import tensorflow as tf

    root = tf.Module()
    root.captured_variables = list(function.variables)
    # The handle of a hash table is the only way back to the table, which the export must hold too.
    owners = (getattr(handle, "_parent_trackable", None) for handle in function.captured_inputs)
    root.captured_tables = [owner() for owner in owners if owner is not None]
    tf.saved_model.save(root, folder, signatures=function)


def _export_keras(model: Any, folder: str) -> None:
    # Keras prints the endpoints, and only some versions can be told not to.
    with contextlib.redirect_stdout(io.StringIO()):
        model.export(folder)

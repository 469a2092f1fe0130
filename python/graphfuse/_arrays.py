"""Brings a value into a form that the native module reads directly. Arrays that already have one never come here."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphfuse.errors import InvalidError

Array = NDArray[Any]


def plain_array(value: Any, is_text: bool, what: str) -> Array:
    """A contiguous array of numbers in this machine's byte order, or of `bytes` and `str` objects."""
    try:
        # A list of strings goes straight to objects, since NumPy's own string types drop trailing zero bytes.
        array = np.asarray(value, dtype=object if is_text else None)
        if array.dtype.kind in "SUT":
            array = np.asarray(value, dtype=object)
        if array.dtype.kind == "O" and not all(isinstance(item, (bytes, str)) for item in array.flat):
            array = np.array(array.tolist())
            if array.dtype.kind not in "biuf":
                raise ValueError("it must hold either numbers or strings")
    except (TypeError, ValueError) as error:
        raise InvalidError(f"{what}: {error}") from None
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32, order="C")
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)

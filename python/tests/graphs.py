"""Small graphs in text format, for the tests that run without TensorFlow."""

from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
TYPES = {"float32": "FLOAT", "float64": "DOUBLE", "float16": "HALF"}
TABLE = np.arange(12, dtype=np.float32).reshape(6, 2)


def type_name(dtype):
    return f"DT_{TYPES.get(dtype, dtype.upper())}"


def shape(sizes):
    return "unknown_rank: true" if sizes is None else " ".join(f"dim {{ size: {size} }}" for size in sizes)


def node(name, op, *inputs, **attrs):
    """An attribute is a type's name, or else the text of its value."""
    fields = [f'input: "{source}"' for source in inputs]
    for key, value in attrs.items():
        fields.append(f'attr {{ key: "{key}" value {{ {value if " " in value else f"type: {type_name(value)}"} }} }}')
    return f'node {{ name: "{name}" op: "{op}" {" ".join(fields)} }}\n'


def placeholder(name, dtype, sizes=None):
    return node(name, "Placeholder", dtype=dtype, shape=f"shape {{ {shape(sizes)} }}")


def constant(name, array):
    content = "".join(f"\\{byte:03o}" for byte in array.tobytes())
    fields = f'dtype: {type_name(array.dtype.name)} tensor_shape {{ {shape(array.shape)} }} tensor_content: "{content}"'
    return node(name, "Const", dtype=array.dtype.name, value=f"tensor {{ {fields} }}")


def echo(dtype):
    """`y` is `x`."""
    return (placeholder("x", dtype) + node("y", "Identity", "x", T=dtype)).encode()


def pooled_lookup():
    """`pooled` is the sum of the rows `ids[b, :]` of `TABLE`."""
    return (
        placeholder("ids", "int64", [-1, 2])
        + constant("table", TABLE)
        + constant("zero", np.array(0, np.int32))
        + constant("one", np.array(1, np.int32))
        + node("rows", "GatherV2", "table", "ids", "zero", Tparams="float32", Tindices="int64", Taxis="int32")
        + node("pooled", "Sum", "rows", "one", T="float32", Tidx="int32")
    ).encode()


def endless_loop():
    """`done` counts from `x` up to a number that it never reaches."""
    frame = {"T": "int64", "frame_name": 's: "loop"'}
    return (
        placeholder("x", "int64", [])
        + constant("step", np.array(1, np.int64))
        + node("start", "Enter", "x", **frame)
        + node("one", "Enter", "step", is_constant="b: true", **frame)
        + node("count", "Merge", "start", "again", T="int64", N="i: 2")
        + node("goes_on", "GreaterEqual", "count", "one", T="int64")
        + node("condition", "LoopCond", "goes_on")
        + node("switch", "Switch", "count", "condition", T="int64")
        + node("next", "AddV2", "switch:1", "one", T="int64")
        + node("again", "NextIteration", "next", T="int64")
        + node("done", "Exit", "switch", T="int64")
    ).encode()

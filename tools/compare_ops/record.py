"""Records a few small calls of each op with TensorFlow's answers, for `cargo test` to replay without it:

python -m tools.compare_ops.record > testdata/op_calls.jsonl
"""

from __future__ import annotations

import json
import math
from collections import Counter
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from . import families  # noqa: F401
from .draw import FLOATS, GENERATORS, Array, Call, draw_call, type_name
from .judge import Finding, tolerance
from .oracle import answers
from .tolerated import is_tolerated

SEEDS = 30
WORKING_CALLS, FAILING_CALLS = 3, 1
LONGEST_LINE = 1000


def plain(value: Any) -> Any:
    """JSON for an element or an attribute. Each character of a string stands for one byte."""
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, tf.TensorShape):
        return plain(value.as_list()) if value.rank is not None else None
    if isinstance(value, tf.DType):
        return value.name
    if isinstance(value, bytes):
        return value.decode("latin-1")
    return -1 if value is None else str(value) if isinstance(value, float) and not math.isfinite(value) else value


def tensor(value: Array) -> list[Any]:
    kind, items = type_name(value), value.ravel()
    if kind in FLOATS:
        # The shortest digits that give the same number in its own precision.
        return [
            kind,
            value.shape,
            plain([float(str(x)) for x in items.astype(kind if kind == "float64" else "float32")]),
        ]
    return [kind, value.shape, plain(items.tolist())]


def line(call: Call, answer: list[Array] | str) -> str:
    (node,) = call.nodes
    record: dict[str, Any] = {"op": call.op, "attrs": {name: plain(value) for name, value in node.attrs.items()}}
    record["inputs"] = [tensor(np.asarray(value)) for value in node.inputs]
    if not isinstance(answer, str):
        record["outputs"] = list(map(tensor, answer))
        if bound := max((tolerance(call, value) for value in answer), default=0):
            record["tolerance"] = round(bound, 12)
    return json.dumps(record, separators=(",", ":"))


def is_telling(call: Call, answer: list[Array] | str) -> bool:
    """An answer to a spoiled input is often an accident, and one of a single element shows little."""
    if isinstance(answer, str):
        return not is_tolerated(Finding(call, "accepts", answer))
    return not call.is_disturbed and not (answer and answer[0].size < 2 and call.seed < SEEDS // 2)


def main() -> None:
    drawn = (draw_call(op, seed) for op in sorted(GENERATORS) if op_def_registry.get(op) for seed in range(SEEDS))
    calls = [
        call
        for call in drawn
        if len(call.nodes) == 1 and sum(np.size(np.asarray(x)) for x in call.nodes[0].inputs) < 100
    ]
    recorded: Counter[tuple[str, bool]] = Counter()
    for call, answer in zip(calls, list(answers(calls)), strict=True):
        fails = isinstance(answer, str)
        if (
            answer is None
            or not is_telling(call, answer)
            or recorded[call.op, fails] == (FAILING_CALLS if fails else WORKING_CALLS)
        ):
            continue
        if len(text := line(call, answer)) <= LONGEST_LINE:
            recorded[call.op, fails] += 1
            print(text)


if __name__ == "__main__":
    main()

"""A model's folder: the model, its feeds, and what TensorFlow computes for them."""

import base64
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

# A rotation has as many feeds as fit in these bytes, within these bounds.
ROTATION_BYTES = 64 << 20
SHORTEST_ROTATION, LONGEST_ROTATION = 8, 1024
# The largest error of an int8 answer that counts, over the spread of the recorded values.
MOST_INT8_ERROR = 0.25


class UnavailableError(Exception):
    """Why an engine has no figure for a model."""


def gist(error: object) -> str:
    """One line of an error, without the source locations that C++ engines put first."""
    lines = [line.strip() for line in str(error).split("Stack backtrace")[0].splitlines() if line.strip()]
    lines = [line for line in lines if not re.match(r"(Exception from|Check .* failed at) ", line)] or lines
    return " ".join(lines)[:300] or type(error).__name__


def tensor_name(name: str) -> str:
    return name if ":" in name else f"{name}:0"


def read_npz(path: Path) -> Arrays:
    with np.load(path) as arrays:
        return dict(arrays)


def holds_strings(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "SO"


class Case:
    def __init__(self, folder: Path, *, int8: bool = False) -> None:
        self.folder, self.int8 = folder, int8
        self.spec = json.loads((folder / "case.json").read_text())
        self.model: Path = folder / self.spec["model"]
        self.runs = range(len(self.spec["runs"]))
        self.onnx, self.onnx_error = folder / "peer.onnx", folder / "peer.onnx.error"
        self.work_file = folder / "work.json"

    def feed_file(self, run: int) -> Path:
        return self.folder / str(self.spec["runs"][run]["feed"])

    def feed(self, run: int) -> Arrays:
        path = self.feed_file(run)
        if path.suffix == ".npz":
            return read_npz(path)
        inputs = json.loads(path.read_text())["inputs"]
        return {name: np.array([base64.b64decode(item["b64"]) for item in inputs[name]], object) for name in inputs}

    def expected(self, run: int) -> Arrays:
        return read_npz(self.folder / self.spec["runs"][run]["expect"])

    def batch(self, run: int) -> int:
        return len(next(iter(self.expected(run).values())))

    def feeds(self, run: int, *, rotate: bool) -> Iterator[Arrays]:
        """The recorded feed and, to rotate, others of the same shapes that reach other rows of the tables."""
        feed = self.feed(run)
        yield feed
        table_rows: dict[str, int] = self.spec.get("table_rows", {})
        if not (rotate and table_rows):
            return
        fitting = ROTATION_BYTES // sum(array.nbytes for array in feed.values())
        for turn in range(1, min(max(fitting, SHORTEST_ROTATION), LONGEST_ROTATION)):
            yield feed | {name: _other_ids(feed[name], rows, turn) for name, rows in table_rows.items()}

    def verify(self, run: int, outputs: Arrays) -> None:
        for name, expected in self.expected(run).items():
            got = np.asarray(outputs.get(name))
            if holds_strings(expected) and got.dtype.kind in "SUO":
                got, expected = got.astype("S").astype(object), expected.astype(object)
            if (got.dtype, got.shape) != (expected.dtype, expected.shape):
                raise UnavailableError(f"wrong answer: {name} is {got.dtype}{list(got.shape)}")
            is_float = expected.dtype.kind == "f"
            if is_float and self.int8:
                spread = np.std(np.concatenate([self.expected(other)[name] for other in self.runs], axis=None))
                error = np.sqrt(np.mean((got - expected) ** 2)) / spread
                if not error <= MOST_INT8_ERROR:
                    raise UnavailableError(f"wrong answer: {name} has an error of {error:.2f}")
                continue
            agrees = np.isclose(got, expected, self.spec["rtol"], self.spec["atol"]) if is_float else got == expected
            if differing := np.sum(~agrees):
                raise UnavailableError(f"wrong answer: {differing} of {got.size} elements of {name} differ")

    def onnx_file(self) -> str:
        if not self.onnx.exists():
            reason = self.onnx_error.read_text() if self.onnx_error.exists() else "not installed"
            raise UnavailableError(f"tf2onnx: {reason}")
        return str(self.onnx)


def cases_in(folder: Path, *, int8: bool = False) -> list[Case]:
    return [Case(path.parent, int8=int8) for path in sorted(folder.glob("*/case.json"))]


def _other_ids(ids: NDArray[Any], rows: int, turn: int) -> NDArray[Any]:
    if ids.dtype.kind == "S":
        return np.where(ids == b"", b"", np.char.add(ids, b"%x" % turn))
    return np.asarray((ids + turn * 7919) % rows, ids.dtype)

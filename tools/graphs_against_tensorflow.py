#!/usr/bin/env python3
"""Holds generated graphs against TensorFlow itself. Needs TensorFlow and cargo.

    python tools/graphs_against_tensorflow.py [--graphs N] [--seed N] [--exported FOLDER]

The property test writes each graph with its feeds, graphfuse's results, and its rewrite for --target tensorflow.
TensorFlow, with its own optimizers off, must give those results and errors for the original, and the results for the
rewrite. A graph that TensorFlow cannot load, has no CPU kernel for or crashes on is counted apart.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

# It chooses TensorFlow's kernels, and so comes first.
from compare_ops.isolation import isolated  # isort: skip

import numpy as np
import tensorflow as tf

Arrays = dict[str, Any]
TOLERANCE = 1e-3
NO_VERDICT = (
    "No OpKernel|only supports|not (yet )?support"
    # graphfuse needs no value for a placeholder that is only waited for.
    "|You must feed a value"
    # ReverseV2 of nothing, whose axis TensorFlow 2.15 does not check either.
    r"|'axis'\[\d+\] = .* is out of valid range"
)


class NotForTensorFlow(Exception):
    """The original graph is one that TensorFlow's CPU does not take."""


def tensor_name(name: str) -> str:
    return name if ":" in name else f"{name}:0"


def runner(path: Path, outputs: list[str]) -> Callable[[Arrays], Arrays]:
    v1 = tf.compat.v1
    # Only the threads of a pool flush denormals, so the caller's must not run the ops.
    config = v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    graph_def = v1.GraphDef.FromString(path.read_bytes())
    for node in [*graph_def.node, *(node for function in graph_def.library.function for node in function.node_def)]:
        # A call optimizes its function by options of its own.
        if node.op.endswith("PartitionedCall"):
            node.attr["config_proto"].s = config.SerializeToString()
        # TensorFlow's two kernels for these disagree; see docs/chain-ops.md.
        if "3D" in node.op and node.attr["padding"].s == b"SAME" and max(node.attr["strides"].list.i, default=0) > 2:
            raise NotForTensorFlow
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    session = v1.Session(graph=graph, config=config)
    fetches = {name: tensor_name(name) for name in outputs}
    return lambda feed: dict(session.run(fetches, {tensor_name(name): value for name, value in feed.items()}))


def read_arrays(path: Path) -> Arrays:
    with np.load(path) as arrays:
        return {name: value.astype(object) if value.dtype.kind == "S" else value for name, value in arrays.items()}


def difference(ours: Arrays, theirs: Arrays) -> str | None:
    for name, expected in theirs.items():
        found, expected = ours[name], np.asarray(expected)
        if found.shape != expected.shape:
            return f"{name} has the shape {found.shape}, and {expected.shape} in TensorFlow"
        is_float = expected.dtype.kind == "f"
        if not np.all(np.isclose(found, expected, TOLERANCE, TOLERANCE, True) if is_float else found == expected):
            return f"{name} is {found.ravel()[:12]}, and {expected.ravel()[:12]} in TensorFlow"
    return None


def fault_in(folder: Path, rewrite: str) -> str | None:
    outputs = (folder / "outputs.txt").read_text().split()
    try:
        # The importer checks no shapes within a function, but TensorFlow's API would have as it built one.
        if (folder / "unenclosed.pb").read_bytes() != (folder / "original.pb").read_bytes():
            runner(folder / "unenclosed.pb", [])
        original = runner(folder / "original.pb", outputs)
    except (ValueError, tf.errors.OpError) as error:
        raise NotForTensorFlow from error
    answered = []
    for feed_file in sorted(folder.glob("*.feed.npz")):
        feed, results = read_arrays(feed_file), feed_file.with_name(feed_file.name.replace("feed", "results"))
        try:
            expected = original(feed)
        except (tf.errors.UnimplementedError, tf.errors.NotFoundError, ValueError) as error:
            raise NotForTensorFlow from error
        except tf.errors.OpError as error:
            if re.search(NO_VERDICT, error.message):
                raise NotForTensorFlow from error
            if results.exists():
                return f"{feed_file.name}: only TensorFlow refuses it: {error.message[-300:]}"
            continue
        if not results.exists():
            return f"{feed_file.name}: only graphfuse refuses it"
        if found := difference(read_arrays(results), expected):
            return f"{feed_file.name}: {found}"
        answered.append((feed_file.name, feed, expected))
    try:
        optimized = runner(folder / rewrite, outputs)
        for name, feed, expected in answered:
            if found := difference({key: np.asarray(value) for key, value in optimized(feed).items()}, expected):
                return f"{name}, optimized: {found}"
    except (ValueError, tf.errors.OpError) as error:
        return f"TensorFlow refuses the optimized graph: {str(error)[-300:]}"
    return None


def judge(folder: Path, rewrite: str = "optimized.pb") -> tuple[str, str | None]:
    try:
        fault = fault_in(folder, rewrite)
    except NotForTensorFlow:
        return "skipped", None
    except Exception as error:  # noqa: BLE001 (or else it would count as a crash of TensorFlow)
        fault = repr(error)
    return "failed" if fault else "passed", fault


def judge_crash(folder: Path) -> tuple[str, str | None]:
    [survived] = isolated(lambda folder: judge(folder, "original.pb"), [folder])
    return ("failed", "TensorFlow crashes on the optimized graph alone") if survived else ("crashed", None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--graphs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--exported", type=Path, help="use graphs that were written earlier, with EXPORT=FOLDER")
    options = parser.parse_args()
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        if not options.exported:
            settings = {"GRAPHS": str(options.graphs), "SEED": str(options.seed), "EXPORT": scratch}
            command = ["cargo", "test", "--release", "--test", "generated"]
            subprocess.run(command, cwd=Path(__file__).parent, env=os.environ | settings, check=True)
        folders = sorted((options.exported or Path(scratch)).iterdir(), key=lambda folder: int(folder.name))
        for folder, outcome in zip(folders, isolated(judge, folders), strict=True):
            verdict, fault = outcome or judge_crash(folder)
            counts[verdict] += 1
            if fault:
                print(f"SEED={folder.name}: {' '.join(fault.split())}", flush=True)
    print(", ".join(f"{counts[verdict]} {verdict}" for verdict in ("passed", "failed", "skipped", "crashed")))
    return 1 if counts["failed"] or not counts["passed"] else 0


if __name__ == "__main__":
    sys.exit(main())

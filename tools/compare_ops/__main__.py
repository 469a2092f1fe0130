"""Compares random calls of ops with TensorFlow. Run from the root of the repository:

    cargo build --bin graphfuse --example facts
    python -m tools.compare_ops [--calls 40] [--first-seed 0] [OP_REGEX]

A finding names its seed, so `--first-seed SEED --calls 1 --keep FOLDER OP` leaves that call's graph and feed behind.
"""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tensorflow.python.framework import op_def_registry

from . import families  # noqa: F401
from .draw import GENERATORS, Array, Call, draw_call
from .judge import Finding, Judge
from .oracle import answers
from .tolerated import is_tolerated

BATCH = 50


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m tools.compare_ops", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("ops", nargs="?", default=".*", help="a regular expression for whole op names")
    parser.add_argument("--family", help="only the ops of this module in families/")
    parser.add_argument("--calls", type=int, default=40, help="for each op")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--build", type=Path, default=Path("target/debug"), help="the folder of the binary")
    parser.add_argument("--keep", type=Path, help="a folder for the last graph and feed")
    parser.add_argument("--show", type=int, default=2, help="findings of each kind to print for each op")
    parser.add_argument("--vague", action="store_true", help="also print where TensorFlow infers more")
    return parser.parse_args()


def compare(judge: Judge, cases: list[tuple[Call, list[Array] | str]]) -> list[Finding]:
    working = [(call, answer) for call, answer in cases if not isinstance(answer, str)]
    findings = [f for call, answer in cases if isinstance(answer, str) for f in judge.check_failing(call, answer)]
    for start in range(0, len(working), BATCH):
        findings += judge.check_working(working[start : start + BATCH])
    return findings


def main() -> int:
    arguments = parse_arguments()
    ops = [
        op
        for op, generator in sorted(GENERATORS.items())
        if re.fullmatch(arguments.ops, op)
        and op_def_registry.get(op)
        and arguments.family in (None, generator.__module__.rpartition(".")[2])
    ]
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.calls)
    calls = [draw_call(op, seed) for op in ops for seed in seeds]
    by_op: dict[str, list[tuple[Call, list[Array] | str]]] = {op: [] for op in ops}
    for call, answer in zip(calls, list(answers(calls)), strict=True):
        if answer is not None:
            by_op[call.op].append((call, answer))

    totals: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = arguments.keep or Path(temporary)
        scratch.mkdir(parents=True, exist_ok=True)
        for op, cases in by_op.items():
            failing = sum(isinstance(answer, str) for _, answer in cases)
            totals.update({"calls": len(cases), "of which TensorFlow refuses": failing})
            if failing == len(cases):
                print(f"{op}: TensorFlow answered no call", *(answer for _, answer in cases[:1]))
            seen: Counter[str] = Counter()
            for finding in compare(Judge(arguments.build, scratch), cases):
                kind = "tolerated" if is_tolerated(finding) else finding.kind
                seen[kind] += 1
                if seen[kind] <= arguments.show and kind != "tolerated" and (arguments.vague or kind != "vague"):
                    detail = " ".join(finding.detail.replace(f"{scratch}/model.pb: ", "").split())
                    print(f"{kind}, seed {finding.call.seed}: {finding.call}\n    {detail[:300]}", flush=True)
            totals += seen
    print(f"{len(ops)} ops:", ", ".join(f"{count} {kind}" for kind, count in totals.items()))
    return int(any(totals[kind] for kind in ("crashes", "refuses", "accepts", "differs", "misinfers")))


if __name__ == "__main__":
    sys.exit(main())

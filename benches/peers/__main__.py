"""Holds the rounds and prints the table."""

import argparse
import json
import os
import statistics
import sys
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from . import __doc__ as description
from .case import Case, UnavailableError, cases_in
from .contestants import Contestant, Graphfuse, Peer, Problems, convert_to_onnx
from .engines import PEERS
from .limit import Machine, count_work, work_of

# Lets the previous engine's threads stop spinning.
PAUSE_SECONDS = 0.15


@dataclass
class Result:
    version: str
    problems: dict[str, str] = field(default_factory=dict)
    rounds_us: dict[str, list[float]] = field(default_factory=dict)
    # Of the fastest set-up.
    median_us: float | None = None


@dataclass
class Row:
    model: str
    batch: int
    threads: int
    rotate: bool
    engines: dict[str, Result]
    # The time of the row's work at the machine's rates, if those are given.
    limit_us: float | None


def measure(case: Case, options: argparse.Namespace) -> list[Row]:
    convert_to_onnx(case, options.python["tf2onnx"])
    contestants: list[Contestant] = [*(Peer(name, case, options) for name in PEERS), Graphfuse(case, options)]
    try:
        loaded = {contestant: load(contestant, case) for contestant in contestants}
        return [measure_run(case, run, loaded, options) for run in case.runs]
    finally:
        for contestant in contestants:
            contestant.close()


def load(contestant: Contestant, case: Case) -> tuple[str, Problems]:
    try:
        return contestant.load()
    except UnavailableError as error:
        return "", [{"default": str(error)} for _ in case.runs]


def measure_run(
    case: Case, run: int, loaded: dict[Contestant, tuple[str, Problems]], options: argparse.Namespace
) -> Row:
    results = {}
    for contestant, (version, problems) in loaded.items():
        failing = {set_up: problem for set_up, problem in problems[run].items() if problem}
        results[contestant] = Result(
            version, failing, {set_up: [] for set_up in problems[run] if set_up not in failing}
        )
    for number in range(options.rounds):
        order = [(contestant, set_up) for contestant, result in results.items() for set_up in result.rounds_us]
        shift = number * len(order) // options.rounds
        for contestant, set_up in order[shift:] + order[:shift]:
            time.sleep(PAUSE_SECONDS)
            try:
                results[contestant].rounds_us[set_up].append(contestant.time(run, set_up))
            except UnavailableError as error:
                results[contestant].problems[set_up] = str(error)
                del results[contestant].rounds_us[set_up]
    for result in results.values():
        result.median_us = min(map(statistics.median, result.rounds_us.values()), default=None)
    engines = {contestant.name: result for contestant, result in results.items()}
    limit_us = options.rates.limit_us(work_of(case, run)) if options.rates else None
    return Row(case.folder.name, case.batch(run), options.threads, options.rotate, engines, limit_us)


def int8_share(ours: Result) -> str:
    if ours.problems:
        return "fails"
    return f"{statistics.median(ours.rounds_us['int8']) / statistics.median(ours.rounds_us['default']):.0%}"


def print_table(rows: list[Row], options: argparse.Namespace) -> None:
    feeds = "rotating feeds" if options.rotate else "one feed repeated"
    print(f"Median microseconds; threads: {options.threads}; {feeds}.")
    share = "our int8 time over our float32 time" if options.int8 else "the machine's limit over ours"
    print(f"The speed-up is the fastest peer's time over ours, and the share is {share}.\n")
    print(f"{'model':<26}{'batch':>7}" + "".join(f"{name:>14}" for name in [*rows[0].engines, "speed-up", "share"]))
    notes: dict[str, int] = {}
    for row in rows:
        cells = []
        for name, result in row.engines.items():
            if result.median_us is None:
                reason = f"{name}, {row.model}: " + "; or ".join(dict.fromkeys(result.problems.values()))
                cells.append(f"cannot [{notes.setdefault(reason, len(notes) + 1)}]")
            else:
                cells.append(f"{result.median_us:,.1f}")
        fastest = min(filter(None, (row.engines[name].median_us for name in PEERS)), default=None)
        ours = row.engines[Graphfuse.name].median_us
        cells.append(f"{fastest / ours:.2f}" if fastest and ours else "")
        if options.int8:
            cells.append(int8_share(row.engines[Graphfuse.name]))
        else:
            cells.append(f"{row.limit_us / ours:.0%}" if row.limit_us and ours else "")
        print(f"{row.model:<26}{row.batch:>7}" + "".join(f"{cell:>14}" for cell in cells))
    versions = {name: result.version for row in rows for name, result in row.engines.items() if result.version}
    print("\n" + ", ".join(f"{name} {version}" for name, version in versions.items()))
    for reason, number in notes.items():
        print(f"[{number}] {reason}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("peers", description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="what `python -m models` wrote")
    parser.add_argument("--graphfuse", metavar="BINARY", required=True)
    parser.add_argument("--python", metavar="PEER=PATH", action="append", default=[], help="a peer's interpreter")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--only", metavar="MODEL", action="append", help="a model to run; may repeat")
    parser.add_argument(
        "--rotate", action="store_true", help="change the ids on each call, so that rows leave the cache"
    )
    parser.add_argument("--int8", action="store_true", help="let every engine use int8, calibrated on the feeds")
    parser.add_argument("--json", metavar="FILE", type=Path, help="also write every round's figures")
    parser.add_argument("--machine", metavar="FILE", type=Path, help="what `cargo bench --bench machine` printed")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.6, help="for each turn")
    parser.add_argument("--timeout", type=int, default=300, help="seconds that an engine may take to load or answer")
    options = parser.parse_args()
    defaults = dict.fromkeys([*PEERS, "tf2onnx"], sys.executable)
    options.python = defaults | dict(choice.split("=", 1) for choice in options.python)
    if len(options.python) > len(defaults):
        parser.error(f"--python takes one of {list(defaults)}")
    options.rates = Machine.read(options.machine, options.threads) if options.machine else None
    cases = cases_in(options.folder, int8=options.int8)
    options.cases = [case for case in cases if not options.only or case.folder.name in options.only]
    if not options.cases:
        parser.error("there is no such model")
    return options


def main() -> int:
    options = parse_options()
    if options.rates:
        count_work(options.cases, options.python["tensorflow"])
    # Every engine inherits the same cores, so a second thread pool buys nobody more.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    rows = []
    for case in options.cases:
        print(f"timing {case.folder.name}", file=sys.stderr)
        rows += measure(case, options)
    print_table(rows, options)
    if options.json:
        options.json.write_text(json.dumps([asdict(row) for row in rows], indent=1) + "\n")
    return int(any(row.engines[Graphfuse.name].problems for row in rows))


if __name__ == "__main__":
    sys.exit(main())

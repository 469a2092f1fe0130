"""The process of one peer. It loads a model and reports what worked, then times one set-up for each line of input."""

import itertools
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .case import Case, gist
from .engines import PEERS


def median_us(call: Callable[[Any], Any], feeds: Iterator[Any], seconds: float) -> float:
    call(next(feeds))
    samples: list[int] = []
    deadline = time.perf_counter() + seconds
    while len(samples) < 3 or time.perf_counter() < deadline:
        feed, start = next(feeds), time.perf_counter_ns()
        call(feed)
        samples.append(time.perf_counter_ns() - start)
    return statistics.median(samples) / 1000


def serve(peer: str, case: Case, threads: int, *, rotate: bool) -> Iterator[dict[str, Any]]:
    try:
        version, set_ups = PEERS[peer](case, threads)
    except Exception as error:
        yield {"error": gist(error)}
        return
    problems: list[dict[str, str | None]] = [dict.fromkeys(set_ups) for _ in case.runs]
    ready = {}
    for run in case.runs:
        feeds = list(case.feeds(run, rotate=rotate))
        for name, set_up in set_ups.items():
            try:
                runner = set_up(feeds[0], list(case.expected(run)))
                converted = [runner.convert(feed) for feed in feeds]
                for _ in range(2):
                    case.verify(run, runner.read(runner.call(converted[0])))
                ready[run, name] = runner.call, itertools.cycle(converted)
            except Exception as error:
                problems[run][name] = gist(error)
    yield {"version": version, "problems": problems}
    for run, name, seconds in map(json.loads, sys.stdin):
        yield {"median_us": median_us(*ready[run, name], seconds)}


def main(peer: str, folder: str, threads: str, rotate: str, int8: str) -> None:
    # Engines print what they like, so replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    for reply in serve(peer, Case(Path(folder), int8=int8 == "True"), int(threads), rotate=rotate == "True"):
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])

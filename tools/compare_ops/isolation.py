"""Some bad inputs crash or hang TensorFlow, so it runs in a child, which is replaced when that happens."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
SECONDS_PER_ITEM = 60


def serve(work: Callable[[Item], Result], items: Sequence[Item], pipe: Connection) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    for item in items:
        pipe.send(work(item))


def isolated(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result | None]:
    """The result for each item, or None where the child did not live to give one."""
    done = 0
    while done < len(items):
        reader, writer = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(target=serve, args=(work, items[done:], writer))
        child.start()
        writer.close()
        try:
            while done < len(items) and reader.poll(SECONDS_PER_ITEM):
                yield reader.recv()
                done += 1
        except EOFError:
            pass
        child.kill()
        child.join()
        if done < len(items):
            done += 1
            yield None

"""Scores a Parquet dataset with Ray Data, on one session for each actor. Needs `ray[data]`.

    python score_with_ray.py MODEL requests.parquet scores/ --actors 4

Each input of the model is read from the column of its name. The result has all the columns, and one for each output.
On a cluster, every node must see the model and the data under the same paths.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import ray

import graphfuse


class Scorer:
    """One actor. Its session arrives pickled as a path and options, and is planned there once."""

    def __init__(self, session: graphfuse.Session) -> None:
        self.session = session

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        feeds = {name: as_input(batch[name], info) for name, info in self.session.inputs.items() if name in batch}
        return batch | self.session.run(feeds)


def as_input(column: Any, info: graphfuse.TensorInfo) -> Any:
    """Stacks a column of lists, and gives a column of single values the second axis that the input may have."""
    if column.dtype == object and len(column) and isinstance(column[0], np.ndarray):
        column = np.stack(column)
    return column[:, None] if column.ndim == 1 and len(info.shape or ()) == 2 else column


def score(model: Path, source: Path, target: Path, actors: int, batch_size: int) -> None:
    # Ray gives each actor one core.
    session = graphfuse.Session(model, threads=1)
    scored = ray.data.read_parquet(str(source)).map_batches(
        Scorer,
        fn_constructor_args=(session,),
        compute=ray.data.ActorPoolStrategy(size=actors),
        batch_size=batch_size,
        num_cpus=1,
    )
    scored.write_parquet(str(target))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "source", "target"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("--actors", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=1024)
    score(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()

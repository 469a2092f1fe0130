"""Writes each model that a folder lacks."""

import argparse
import contextlib
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import tensorflow as tf

from . import __doc__ as description
from . import recommenders, vision
from .recording import record

MODELS = {build.__name__: build for build in (*recommenders.MODELS, *vision.MODELS)}


def main() -> None:
    parser = argparse.ArgumentParser("models", description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=MODELS, action="append", help="a model to make; may repeat")
    options = parser.parse_args()
    tf.get_logger().setLevel("ERROR")
    for name in options.only or MODELS:
        folder = options.folder.resolve() / name
        if (folder / "case.json").exists():
            continue
        print(f"making {name}", file=sys.stderr)
        seed = zlib.crc32(name.encode()) % 2**31
        tf.keras.backend.clear_session()
        tf.keras.utils.set_random_seed(seed)
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            record(folder, MODELS[name].__doc__ or name, MODELS[name](np.random.default_rng(seed)))


if __name__ == "__main__":
    main()

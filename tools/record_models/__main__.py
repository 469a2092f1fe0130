"""Records whole models. Run from the root of the repository, once under TensorFlow 2.15 and once under a later one:

    python -m tools.record_models FOLDER [NAME_REGEX]

Each model gets a folder with its export, its feeds, TensorFlow's answers, and a `case.json` that lists them.
"""

from __future__ import annotations

import argparse
import os
import re
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

from . import estimators, modules, ranking, text, vision  # noqa: F401
from .recording import RECIPES, record


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m tools.record_models", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="?", default="", help="a regular expression that the names must hold")
    arguments = parser.parse_args()
    for name, recipe in RECIPES.items():
        if re.search(arguments.names, name):
            record(arguments.folder.resolve() / name, recipe)
            print("recorded", name, flush=True)


if __name__ == "__main__":
    main()

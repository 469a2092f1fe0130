#!/usr/bin/env python3
"""Times graphfuse beside TensorFlow, ONNX Runtime, OpenVINO and tract, on full-size models.

The first run installs the engines into FOLDER and makes the models there: about 7 GB, so choose a folder outside the
repository. It needs Linux, cargo and Python 3.11. Other options go to `peers`; README.md lists them.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

BENCHES = Path(__file__).resolve().parent
TARGET = BENCHES.parent / "target"

# Each inner list is one `pip install`. The model libraries ask for versions of TensorFlow or h5py that clash.
ENVIRONMENTS = {
    "tf215": [
        ["tensorflow-cpu==2.15.1", "numpy<2", "tf2onnx", "onnx<1.17", "requests"],
        ["--no-deps", "deepctr==0.9.4", "tensorflow-recommenders==0.7.3"],
        ["--no-deps", "tensorflow-ranking==0.5.5", "tensorflow-serving-api==2.15.1"],
    ],
    "tf222": [["tensorflow-cpu==2.22.0"], ["--no-deps", "keras-rs==0.4.0"]],
    "engines": [
        ["numpy", "onnxruntime", "onnxruntime-extensions", "openvino", "openvino-tokenizers", "tract"],
        ["nncf", "onnx", "sympy"],
    ],
}
ENVIRONMENT_OF_SET = {"standard": "tf215", "zoo": "tf215", "zoo_keras3": "tf222"}
ENVIRONMENT_OF_PEER = {
    "tf2onnx": "tf215",
    "tensorflow": "tf222",
    "onnxruntime": "engines",
    "openvino": "engines",
    "tract": "engines",
}


def install(folder: Path, steps: list[list[str]]) -> Path:
    """Makes a virtual environment unless a complete one is there, and returns its interpreter."""
    python, complete = folder / "bin" / "python", folder / "installed"
    if not complete.exists() or complete.read_text() != json.dumps(steps):
        print(f"installing {folder}", file=sys.stderr)
        subprocess.run(["python3.11", "-m", "venv", folder], check=True)
        for packages in steps:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        complete.write_text(json.dumps(steps))
    return python


def measure_machine(report: Path, threads: int) -> None:
    command = ["cargo", "bench", "--bench", "machine", "--target-dir", str(TARGET)]
    subprocess.run([*command, "--no-run"], check=True, cwd=BENCHES.parent)
    cores = sorted(os.sched_getaffinity(0))[:threads]
    with report.open("w") as file:
        # It measures one core, and all that it may use.
        confine = functools.partial(os.sched_setaffinity, 0, cores)
        subprocess.run(command, check=True, cwd=BENCHES.parent, stdout=file, preexec_fn=confine)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument("--zoo", action="store_true", help="time the zoo in place of the standard models")
    parser.add_argument("--only", metavar="MODEL", action="append", default=[], help="a model to time; may repeat")
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--threads", metavar="N", type=int, choices=range(1, cores + 1), default=cores)
    options, for_peers = parser.parse_known_args()
    folder = options.folder.resolve()
    only = [f"--only={model}" for model in options.only]

    pythons = {name: install(folder / name, steps) for name, steps in ENVIRONMENTS.items()}
    environment = os.environ | {"PYTHONPATH": str(BENCHES), "PYTHONDONTWRITEBYTECODE": "1"}
    models = folder / ("zoo" if options.zoo else "models")
    for model_set in ["zoo", "zoo_keras3"] if options.zoo else ["standard"]:
        python = pythons[ENVIRONMENT_OF_SET[model_set]]
        subprocess.run([python, "-m", "models", models, f"--set={model_set}", *only], check=True, env=environment)
    subprocess.run(["cargo", "build", "--release", "--target-dir", TARGET], check=True, cwd=BENCHES.parent)
    measure_machine(folder / "machine.txt", options.threads)

    command = [str(pythons["engines"]), "-m", "peers", str(models), f"--threads={options.threads}", *only]
    command += [f"--graphfuse={TARGET / 'release' / 'graphfuse'}", f"--machine={folder / 'machine.txt'}"]
    command += [f"--python={peer}={pythons[name]}" for peer, name in ENVIRONMENT_OF_PEER.items()]
    return subprocess.run(command + for_peers, check=False, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())

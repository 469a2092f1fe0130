#!/usr/bin/env python3
"""Times graphfuse beside TensorFlow, ONNX Runtime, OpenVINO and tract, on full-size models.

    python3 benches/run.py FOLDER [--threads N] [--only MODEL] [--rotate] [--json FILE]

The first run installs the engines into FOLDER and makes the models there: about 6 GB, so choose a folder outside the
repository. It needs Linux, cargo and Python 3.11. All options go to `peers`; see them with `FOLDER --help`.
"""

import os
import subprocess
import sys
from pathlib import Path

BENCHES = Path(__file__).resolve().parent

# Each inner list is one `pip install`. DeepCTR asks for an h5py that TensorFlow does not take.
ENVIRONMENTS = {
    "tf215": [["tensorflow-cpu==2.15.1", "numpy<2", "tf2onnx", "onnx<1.17", "requests"], ["--no-deps", "deepctr"]],
    "tf222": [["tensorflow-cpu==2.22.0"]],
    "engines": [["numpy", "onnxruntime", "onnxruntime-extensions", "openvino", "openvino-tokenizers", "tract"]],
}
ENVIRONMENT_OF = {
    "tf2onnx": "tf215",
    "tensorflow": "tf222",
    "onnxruntime": "engines",
    "openvino": "engines",
    "tract": "engines",
}


def install(folder: Path, steps: list[list[str]]) -> Path:
    """Makes a virtual environment unless a complete one is there, and returns its interpreter."""
    python, complete = folder / "bin" / "python", folder / "installed"
    if not complete.exists():
        print(f"installing {folder}", file=sys.stderr)
        subprocess.run(["python3.11", "-m", "venv", folder], check=True)
        for packages in steps:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        complete.touch()
    return python


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0].startswith("-"):
        print(__doc__, file=sys.stderr)
        return 2
    folder = Path(arguments[0]).resolve()
    pythons = {name: install(folder / name, steps) for name, steps in ENVIRONMENTS.items()}
    environment = os.environ | {"PYTHONPATH": str(BENCHES), "PYTHONDONTWRITEBYTECODE": "1"}
    subprocess.run([pythons["tf215"], "-m", "models", folder / "models"], check=True, env=environment)
    target = BENCHES.parent / "target"
    subprocess.run(["cargo", "build", "--release", "--target-dir", target], check=True, cwd=BENCHES.parent)

    command = [str(pythons["engines"]), "-m", "peers", str(folder / "models")]
    command += ["--graphfuse", str(target / "release" / "graphfuse")]
    command += [f"--python={peer}={pythons[name]}" for peer, name in ENVIRONMENT_OF.items()]
    return subprocess.run(command + arguments[1:], check=False, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

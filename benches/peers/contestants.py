"""The engines as the referee sees them: processes that load a case, and time it on request."""

import json
import os
import re
import select
import subprocess
import sys
import tempfile
from argparse import Namespace
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from .case import Case, UnavailableError, gist, holds_strings, read_npz, tensor_name

ENVIRONMENT = os.environ | {
    "PYTHONPATH": str(Path(__file__).resolve().parents[1]),
    "TF_ENABLE_ONEDNN_OPTS": "1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "ORT_DISABLE_TELEMETRY": "1",
    # Keeps OpenVINO's quantizer from sending usage statistics.
    "NNCF_CI": "1",
}

# For each run of a case: what is wrong with each set-up, or None.
Problems = list[dict[str, str | None]]


class Contestant(Protocol):
    name: str

    def load(self) -> tuple[str, Problems]:
        """Returns the engine's version, and what it can do."""

    def time(self, run: int, set_up: str) -> float:
        """Returns the median of some calls, in microseconds."""

    def close(self) -> None: ...


class Peer:
    def __init__(self, name: str, case: Case, options: Namespace) -> None:
        self.name, self.options = name, options
        self.log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the process)
        arguments = [name, str(case.folder), str(options.threads), str(options.rotate), str(case.int8)]
        command = [options.python[name], "-m", "peers.worker", *arguments]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self.log, text=True, env=ENVIRONMENT)

    def _reply(self) -> Any:
        assert self.process.stdout is not None
        if not select.select([self.process.stdout], [], [], self.options.timeout)[0]:
            self.process.kill()
            raise UnavailableError(f"no answer in {self.options.timeout} s")
        line = self.process.stdout.readline()
        if not line:
            status = self.process.wait()
            self.log.seek(0)
            raise UnavailableError(f"exit {status}: {gist(self.log.read()[-300:].decode(errors='replace'))}")
        reply = json.loads(line)
        if "error" in reply:
            raise UnavailableError(reply["error"])
        return reply

    def load(self) -> tuple[str, Problems]:
        reply = self._reply()
        return reply["version"], reply["problems"]

    def time(self, run: int, set_up: str) -> float:
        if self.process.poll() is None:
            print(json.dumps([run, set_up, self.options.seconds]), file=self.process.stdin, flush=True)
        return float(self._reply()["median_us"])

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.log.close()


class Graphfuse:
    name = "graphfuse"

    def __init__(self, case: Case, options: Namespace) -> None:
        self.case, self.options, self.scratch = case, options, tempfile.TemporaryDirectory()
        self.feeds: list[list[Path]] = []
        # By set-up.
        self.models = {"default": case.model}

    def _execute(self, *arguments: object) -> str:
        command = [self.options.graphfuse, *map(str, arguments)]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=self.options.timeout, check=False)
        except subprocess.TimeoutExpired:
            raise UnavailableError(f"no answer in {self.options.timeout} s") from None
        if done.returncode:
            raise UnavailableError(f"exit {done.returncode}: {gist(done.stderr)}")
        return done.stdout

    def _evaluate(self, verb: str, set_up: str, feeds: list[Path], *flags: object) -> str:
        spec = self.case.spec
        selection = (
            f"--outputs={','.join(spec['outputs'])}" if "outputs" in spec else f"--signature={spec['signature']}"
        )
        return self._execute(verb, self.models[set_up], selection, *(f"--feed={feed}" for feed in feeds), *flags)

    def _problem(self, run: int, set_up: str) -> str | None:
        results, threads = Path(self.scratch.name, "results.npz"), f"--threads={self.options.threads}"
        try:
            self._evaluate("run", set_up, [self.case.feed_file(run)], threads, "-o", results)
            self.case.verify(run, read_npz(results))
        except UnavailableError as error:
            return str(error)
        return None

    def load(self) -> tuple[str, Problems]:
        for run in self.case.runs:
            self.feeds.append([self.case.feed_file(run)])
            for turn, feed in islice(enumerate(self.case.feeds(run, rotate=self.options.rotate)), 1, None):
                self.feeds[run].append(Path(self.scratch.name, f"{run}.{turn}.npz"))
                np.savez(self.feeds[run][turn], **feed)  # type: ignore[arg-type]
        if self.case.int8:
            self.models["int8"] = Path(self.scratch.name, self.case.model.name)
            calibration = (f"--calibrate={self.case.feed_file(run)}" for run in self.case.runs)
            self._evaluate("optimize", "default", [], "--precision=int8", *calibration, "-o", self.models["int8"])
        problems = [{set_up: self._problem(run, set_up) for set_up in self.models} for run in self.case.runs]
        return self._execute("--version").split()[-1], problems

    def time(self, run: int, set_up: str) -> float:
        flags = f"--threads={self.options.threads}", f"--seconds={self.options.seconds}", "--json"
        report = self._evaluate("bench", set_up, self.feeds[run], *flags)
        return float(json.loads(report)["median_us"])

    def close(self) -> None:
        self.scratch.cleanup()


def convert_to_onnx(case: Case, python: str) -> None:
    """Runs tf2onnx unless its file, or its reason for failing, is already there."""
    if case.onnx.exists() or case.onnx_error.exists():
        return
    feed = case.feed(0)
    if case.model.is_dir():
        source = ["--saved-model", str(case.model), "--tag", "serve", "--signature_def", case.spec["signature"]]
    else:
        inputs, outputs = (",".join(map(tensor_name, names)) for names in (feed, case.spec["outputs"]))
        source = ["--graphdef", str(case.model), "--inputs", inputs, "--outputs", outputs]
    if any(map(holds_strings, feed.values())):
        source += ["--extra_opset", "ai.onnx.contrib:1"]
    print(f"converting {case.folder.name} to ONNX", file=sys.stderr)
    partial = case.onnx.with_suffix(".partial")
    command = [python, "-m", "tf2onnx.convert", *source, "--opset", "17", "--output", str(partial)]
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, check=False)
    unsupported = re.search(r"Unsupported ops: .*", done.stderr)
    if not done.returncode and not unsupported:
        partial.rename(case.onnx)
    elif "ModuleNotFoundError" not in done.stderr:
        partial.unlink(missing_ok=True)
        case.onnx_error.write_text(unsupported[0] if unsupported else gist(done.stderr.strip().rpartition("\n")[2]))

"""Runs the Python in the manual, page by page."""

import importlib.util
import re
import subprocess
import sys

import graphs
import pytest


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_run(page, tmp_path):
    blocks = re.findall(r"^```python\n(.*?)^```", (graphs.ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    if importlib.util.find_spec("tensorflow") is None:
        blocks = [block for block in blocks if "graphfuse.tf" not in block]
    assert blocks
    (tmp_path / "testdata").symlink_to(graphs.ROOT / "testdata")
    subprocess.run([sys.executable, "-c", "\n".join(blocks)], cwd=tmp_path, check=True)


def test_tensorflow_is_not_imported_unasked():
    subprocess.run([sys.executable, "-c", "import graphfuse, sys; assert 'tensorflow' not in sys.modules"], check=True)

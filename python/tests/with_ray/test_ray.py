import os
import subprocess
import sys
import tempfile
from pathlib import Path

import graphs
import numpy as np
import pyarrow
import pyarrow.parquet

import graphfuse

MODEL = graphs.ROOT / "testdata/ranker/versions"
ON_A_LOCAL_CLUSTER = """if True:
    import runpy, sys, ray
    # Counting no TPUs keeps Ray from asking a metadata server about them.
    ray.init("local", num_cpus=4, resources={"TPU": 0}, include_dashboard=False, object_store_memory=200 << 20)
    sys.argv.pop(0)
    runpy.run_path(sys.argv[0], run_name="__main__")
"""


def offline_environment(home):
    """Keeps Ray on the loopback interface."""
    # Unless this file exists, Ray asks the clouds' metadata servers where it runs, even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    switches = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    return os.environ | switches | {"HOME": str(home), "RAY_TMPDIR": str(home)}


def test_two_actors_give_the_answers_of_one_process(tmp_path):
    random, rows = np.random.default_rng(0), 500
    words = random.choice(["red", "shoes", "tea", ""], (rows, 3))
    item, price = random.integers(50, size=rows), random.normal(size=rows).astype(np.float32)
    table = pyarrow.table({"row": np.arange(rows), "query": words.tolist(), "item": item, "price": price})
    pyarrow.parquet.write_table(table, tmp_path / "requests.parquet")

    example = graphs.ROOT / "python/examples/score_with_ray.py"
    arguments = [example, MODEL, "requests.parquet", "scores", "--actors=2", "--batch-size=64"]
    # Ray's sockets lie in this folder, and need a short path.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        command = [sys.executable, "-c", ON_A_LOCAL_CLUSTER, *arguments]
        subprocess.run(command, cwd=tmp_path, env=offline_environment(Path(home)), check=True, timeout=600)

    scored = pyarrow.parquet.read_table(tmp_path / "scores").sort_by("row")
    expected = graphfuse.Session(MODEL).run({"query": words, "item": item, "price": price[:, None]})
    assert expected
    for name, values in expected.items():
        np.testing.assert_allclose(np.reshape(scored[name].to_pylist(), values.shape), values, rtol=1e-5)

"""What a run must not pay for before its first step."""

import subprocess
import sys

import numpy as np
import pytest
from helpers import PLAIN, make_spec

from mast_jax import runtime
from mast_jax.tasks import build_task

WRITE_EVENTS = """
import importlib.util, pathlib, sys
from mast_jax.training import trackers

trackers._TensorBoard(pathlib.Path(sys.argv[1]), 0).close()
assert "torch" not in sys.modules and importlib.util.find_spec("torch")
"""


@pytest.mark.slow
def test_tensorboard_does_not_import_pytorch(tmp_path):
    subprocess.run([sys.executable, "-c", WRITE_EVENTS, tmp_path], check=True)
    assert any(tmp_path.iterdir())


@pytest.mark.usefixtures("registries")
def test_a_gpus_initial_weights_are_drawn_by_the_cpu(trace_for):
    task, platforms = build_task(make_spec(PLAIN)[1]), []
    expected, init = task.initial_weights(0), task.init
    task.init = lambda key: platforms.append(runtime.platform()) or init(key)
    trace_for("gpu", 9)
    np.testing.assert_equal(task.initial_weights(0), expected)
    assert platforms == ["cpu"]

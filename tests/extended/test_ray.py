"""The Ray Data example, on a cluster of this machine that talks to no other."""

import os
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from test_cli import execute
from torch import nn

import pumice

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def ray_packages():
    """Apart from the environment, since Ray brings its own NumPy."""
    folder = ROOT / ".dev" / "ray"
    if not folder.exists():
        listing = Path(__file__).with_name("requirements.txt")
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            execute(sys.executable, "-m", "pip", "install", "-t", f"{scratch}/ray", "-r", listing)
            Path(scratch, "ray").rename(folder)
    return folder


def test_two_workers(ray_packages, tmp_path):
    model, x = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3)), torch.randn(2000, 8)
    files = [tmp_path / name for name in ("model.pt2", "x.npy", "y.npy")]
    rows = torch.export.Dim("rows", min=1, max=32)
    pumice.export(model, (x[:2],), files[0], dynamic_shapes=({0: rows},))
    np.save(files[1], x.numpy())
    # Without this file, Ray asks the clouds' metadata servers where it is.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with tempfile.TemporaryDirectory() as sockets:  # Their paths must be short.
        done = execute(
            *(sys.executable, ROOT / "examples" / "ray_batches.py", *files, "--workers", "2"),
            HOME=str(tmp_path),
            PYTHONPATH=f"{ray_packages}{os.pathsep}{os.environ['PYTHONPATH']}",
            RAY_TMPDIR=sockets,
            RAY_USAGE_STATS_ENABLED="0",
            TPU_VISIBLE_CHIPS="",  # It asks those servers about any TPU that it sees, too.
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # On Linux too, it keeps Ray to the loopback.
        )
    np.testing.assert_allclose(np.load(files[2]), model(x).detach().numpy(), atol=1e-5)
    assert len(set(re.findall(r"rows by process (\d+)", done.stdout))) == 2

"""Kernels and drivers that the test machine does not get by default."""

import json
import sys

import numpy as np
import pytest
import torch
from checks import check
from test_cli import cli, execute
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as attention

import pumice


@pytest.mark.parametrize(("rows", "kernel"), [(2, "decode"), (37, "quads")])
def test_attention_with_float16_dot_products(monkeypatch, rows, kernel):
    monkeypatch.setenv("PUMICE_CAPS", "no-matrix,other-dots")
    q, k, v = (torch.randn(1, 2, length, 20).half() for length in (rows, 53, 53))
    mask = torch.rand(rows, 53) < 0.7
    assert kernel in check(attention, q, k, v, mask).describe()


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("weights", ["none", "int4"])
def test_linear_layers_with_float16_dot_products(monkeypatch, rows, weights):
    layer, x = nn.Linear(75, 50).half(), torch.randn(rows, 75).half()
    expected = pumice.compile(layer, (x,), weights=weights)(x)
    monkeypatch.setenv("PUMICE_CAPS", "no-matrix,other-dots")
    actual = pumice.compile(layer, (x,), weights=weights)(x)
    torch.testing.assert_close(actual, expected, rtol=0, atol=4e-3)


def test_int8_dot_products_of_mixed_signs_at_the_ends_of_the_range(monkeypatch):
    monkeypatch.setenv("PUMICE_CAPS", "no-matrix,other-dots")
    a, b = (torch.randint(-128, 128, (lines, 100), dtype=torch.int8) for lines in (20, 30))
    a[0], a[1], b[0], b[1] = -128, 127, -128, 127
    program = check(lambda a, b: a.float() @ b.float().T, a, b, tolerance=1e-12)
    assert "in integers, portable" in program.describe()


_OLD_DRIVER = """
import pumice, numpy as np, sys
program = pumice.load(sys.argv[1])
print(program.device.features, program.describe())
np.save(sys.argv[3], program(*np.load(sys.argv[2])))
"""


@pytest.mark.parametrize("version", ["1.1", "1.2"])
def test_older_drivers_get_subgroup_kernels(tmp_path, version):
    def decode(q, k, v):
        return attention(q[:, :, :1], k, v)

    inputs = torch.randn(3, 1, 2, 40, 32)
    files = [tmp_path / name for name in ("model.pt2", "x.npy", "y.npy")]
    pumice.export(decode, tuple(x.clone() for x in inputs), files[0])
    np.save(files[1], inputs.numpy())
    done = execute(sys.executable, "-c", _OLD_DRIVER, *files, MESA_VK_VERSION_OVERRIDE=version)
    assert "subgroups of" in done.stdout
    assert "decode 1x" in done.stdout
    assert "failed a check" not in done.stderr
    torch.testing.assert_close(torch.from_numpy(np.load(files[2])), decode(*inputs))


def test_no_fast_path_is_off_on_the_test_driver():
    offered = pumice.devices()[0].features
    assert pumice.asarray(torch.ones(1)).device.features == offered


@pytest.mark.parametrize("mask", ["minimal", pytest.param("", marks=pytest.mark.slow)])
def test_check_reports_paths_and_rates(mask):
    report = json.loads(cli("check", "--json", PUMICE_CAPS=mask).stdout)
    assert report["passed"]
    assert {path["outcome"] for path in report["paths"]} == (set() if mask else {"passed"})
    assert min(report["gigabytes_per_second"].values()) > 0
    assert report["matmuls"]["float16"]["gflops"] > 0
    assert report["driver"] == pumice.devices()[0].driver


def test_a_model_beyond_the_memory_limit_is_refused(tmp_path):
    path = tmp_path / "model.pt2"
    pumice.export(nn.Linear(1024, 1024), (torch.randn(1, 1024),), path)
    refusal = cli("inspect", path, status=1, PUMICE_MEMORY_LIMIT="3MiB").stderr
    assert "needs 4 MB for weights" in refusal
    assert "3.1 MB under PUMICE_MEMORY_LIMIT" in refusal
    cli("inspect", path, PUMICE_MEMORY_LIMIT="9MiB")

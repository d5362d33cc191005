"""The command line, in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import pumice

PACKAGE = Path(pumice._core.__file__).parent


def execute(*command, status=0, **variables):
    done = subprocess.run(
        list(map(str, command)), env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def cli(*arguments, **settings):
    return execute(PACKAGE / "bin" / "pumice", *arguments, **settings)


class TwoWay(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 6)

    def forward(self, x, count):
        return self.fc(x).relu(), count + 1


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Has model.pt2, its inputs x.npy and count.npy, and its first output y.npy."""
    folder = tmp_path_factory.mktemp("cli")
    model, inputs = TwoWay(), (torch.randn(3, 4), torch.tensor(41))
    torch.export.save(torch.export.export(model, inputs), folder / "model.pt2")
    for name, tensor in zip(("x", "count", "y"), (*inputs, model(*inputs)[0]), strict=True):
        np.save(folder / name, tensor.detach().numpy())
    return folder


def run_model(folder, x, output, *flags, **settings):
    inputs = ["--input", x, "--input", folder / "count.npy"]
    return cli("run", folder / "model.pt2", *inputs, "--output", output, *flags, **settings)


def assert_outputs(folder, output, tolerance=1e-5):
    expected = np.load(folder / "y.npy")
    np.testing.assert_allclose(np.load(output / "0.npy"), expected, atol=tolerance, strict=True)
    np.testing.assert_array_equal(np.load(output / "1.npy"), np.array(42), strict=True)


def test_devices_and_version():
    device, text = pumice.devices()[0], cli("devices").stdout
    for part in (f"0: {device.name}", f"kernels: {device.kernel_path}", *device.features):
        assert part in text
    assert cli("--version").stdout.strip() == pumice.__version__


def test_inspect(folder):
    text = cli("inspect", folder / "model.pt2").stdout
    for part in ("x: float32 [3, 4]", "Outputs", "1 aten.linear.default", "Plan for", "arena"):
        assert part in text


def test_run(folder, tmp_path):
    run_model(folder, folder / "x.npy", tmp_path / "new" / "folder", "--precision", "fp16")
    assert_outputs(folder, tmp_path / "new" / "folder", tolerance=5e-3)


@pytest.mark.parametrize(
    ("order", "dtype", "version"),
    [("C", "<f4", 1), ("F", "<f4", 2), ("C", ">f4", 3), ("F", ">f4", 1)],
)
def test_run_reads_each_form_of_npy(folder, tmp_path, order, dtype, version):
    x = np.load(folder / "x.npy").astype(dtype, order=order)
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, x, version=(version, 0))
    run_model(folder, tmp_path / "x.npy", tmp_path)
    assert_outputs(folder, tmp_path)


@pytest.fixture(scope="module")
def run_with(folder):
    """Runs a model with 1 or 3 outputs, or with 2 of which one is bfloat16."""
    functions = {1: lambda x: -x, 2: lambda x: (x + 1, x.bfloat16()), 3: lambda x: x.unbind()}
    for count, function in functions.items():
        pumice.export(function, (torch.randn(3, 4),), folder / f"{count}.pt2")

    def run(count, output, **settings):
        model = folder / f"{count}.pt2"
        return cli("run", model, "--input", folder / "x.npy", "--output", output, **settings)

    return run


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_run_removes_the_outputs_of_an_earlier_run_and_nothing_else(folder, run_with, tmp_path):
    run_with(3, tmp_path)
    (tmp_path / "1.npy").rename(tmp_path / "8.npy")
    for name in ("3.npy", "01.npy", "2024.npy", "notes.txt"):
        (tmp_path / name).write_text("mine")
    others = {k: v for k, v in contents(tmp_path).items() if k not in ("0.npy", "2.npy")}
    for count in (1, 3, 1):
        run_with(count, tmp_path)
        assert contents(tmp_path).keys() - others.keys() == {f"{i}.npy" for i in range(count)}
        assert others.items() < contents(tmp_path).items()
    np.testing.assert_array_equal(np.load(tmp_path / "0.npy"), -np.load(folder / "x.npy"))


def test_a_run_that_is_refused_changes_no_file(run_with, tmp_path):
    for position in range(3):
        np.save(tmp_path / f"{position}.npy", position)
    before = contents(tmp_path)
    assert "1.npy would pass for an output" in run_with(1, tmp_path, status=1).stderr
    assert "output 1 is bfloat16" in run_with(2, tmp_path, status=1).stderr
    assert contents(tmp_path) == before


def test_bench(folder):
    report = json.loads(cli("bench", folder / "model.pt2", "--json").stdout)
    assert 0 < report["min_ms"] <= report["median_ms"]
    assert report["dispatches"] == pumice.load(folder / "model.pt2").stats.dispatches


def test_profile(folder, tmp_path):
    text = cli("profile", folder / "model.pt2", "--trace", tmp_path / "trace.json").stdout
    assert "aten.linear.default at fc" in text
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len(events) == pumice.load(folder / "model.pt2").stats.dispatches


@pytest.mark.parametrize(
    "arguments",
    ["", "fly", "inspect", "run m.pt2", "bench m.pt2 --precision fp8", "devices --loud"],
)
def test_wrong_usage_exits_with_2(arguments):
    done = cli(*arguments.split(), status=2)
    assert done.stderr
    assert not done.stdout


def test_a_failed_job_exits_with_1(folder, tmp_path):
    np.save(tmp_path / "wide", np.ones((3, 5), "float32"))
    np.save(tmp_path / "double", np.ones((3, 4)))
    np.save(tmp_path / "objects", np.array([None]))
    np.save(tmp_path / "records", np.ones((3, 4), [("_f4", "f4")]))
    np.savez(tmp_path / "archive", np.ones(3))
    (tmp_path / "short.npy").write_bytes((folder / "x.npy").read_bytes()[:-1])
    for name, message in {
        "wide.npy": "must be 4",
        "double.npy": "float64",
        "objects.npy": "not supported",
        "records.npy": "structured",
        "archive.npz": ".npz archive",
        "short.npy": "cut off",
        "absent.npy": "No such file",
    }.items():
        done = run_model(folder, tmp_path / name, tmp_path / "out", status=1)
        assert message in done.stderr
        assert not done.stdout
    assert not (tmp_path / "out").exists()
    assert "absent.pt2" in cli("inspect", tmp_path / "absent.pt2", status=1).stderr


@pytest.mark.parametrize("missing", ["loader", "driver"])
def test_without_vulkan_the_import_works_and_the_first_use_says_what_to_install(tmp_path, missing):
    variables = {"VK_DRIVER_FILES": str(tmp_path / "absent.json"), "VK_ADD_DRIVER_FILES": ""}
    if missing == "loader":
        variables = {"LD_LIBRARY_PATH": str(tmp_path)}
        for name in ("libvulkan.so", "libvulkan.so.1"):
            (tmp_path / name).touch()  # The search for a library ends at one that is damaged.
    code = "import pumice; print('imported'); pumice.asarray([1.0])"
    in_python = execute(sys.executable, "-c", code, status=1, **variables)
    assert in_python.stdout == "imported\n"
    for done in (in_python, cli("devices", status=1, **variables)):
        assert f"there is no Vulkan {missing}. Install" in done.stderr


def test_a_cache_that_cannot_be_written_does_no_harm(folder, tmp_path):
    run_model(folder, folder / "x.npy", tmp_path, PUMICE_CACHE_DIR=str(folder / "x.npy" / "cache"))
    assert_outputs(folder, tmp_path)


def test_generate():
    stored = Path(__file__).parents[1] / "data" / "llm-format-1"
    expected = json.loads((stored / "tokens.json").read_text())["int4"]
    done = cli("generate", stored / "int4", 7, "--max-new-tokens", 12)
    assert list(map(int, done.stdout.split())) == expected
    assert "1000000" in cli("generate", stored / "int4", 10**6, status=1).stderr
    cli("generate", stored / "int4", "seven", status=2)

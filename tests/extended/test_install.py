"""Pumice as a new user gets it, in a clean venv outside the checkout."""

import email
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from test_cli import execute
from torch import nn

import pumice
from scripts.environment import PREFIX, ROOT, lavapipe


@pytest.fixture(scope="module")
def wheel():
    return Path(execute(ROOT / "dev", "wheel").stdout.splitlines()[-1])


def test_what_the_wheel_has(wheel):
    assert wheel.stat().st_size < 15e6
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        metadata = archive.read(next(name for name in names if name.endswith("/METADATA")))
    assert {"pumice/py.typed", "pumice/_core.pyi"} <= set(names)
    licensed = {Path(name).stem for name in names if ".dist-info/licenses/" in name}
    assert {"glslang", "spirv_tools", "fmt", "libdeflate", "zlib", "nanobind", "cli11"} <= licensed
    assert [name for name in names if ".so" in name and "/libpumice." not in name] == [
        "pumice/_core.abi3.so"
    ]
    required = email.message_from_bytes(metadata).get_all("Requires-Dist")
    assert [line for line in required if "extra ==" not in line] == ["numpy"]
    for extra in ("torch", "transformers"):
        assert any(line.startswith(extra) for line in required)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_venv_runs_a_model(request, source, tmp_path, monkeypatch):
    """From git it is the latest commit that is installed."""
    wanted = request.getfixturevalue("wheel") if source == "wheel" else f"git+{ROOT.as_uri()}"
    monkeypatch.chdir(tmp_path)
    model, x = nn.Linear(4, 6), torch.randn(1, 4)
    pumice.export(model, (x,), "model.pt2")
    np.save("x.npy", x.numpy())
    expected = model(x).detach().numpy()

    tools = tmp_path / "venv" / "bin"
    execute(sys.executable, "-m", "venv", tools.parent)
    bare = {"PATH": os.defpath, "PYTHONPATH": "", "LD_LIBRARY_PATH": "", "CMAKE_PREFIX_PATH": ""}
    execute("env", "-u", "CCACHE_BASEDIR", tools / "pip", "install", wanted, **bare)

    # The loader and the driver are all that is taken from ./dev.
    (tmp_path / "libvulkan.so.1").symlink_to(PREFIX / "lib" / "libvulkan.so.1")
    (tmp_path / "libstdc++.so.6").symlink_to(PREFIX / "lib" / "libstdc++.so.6")

    def run(*command, vulkan=True):
        variables = {"LD_LIBRARY_PATH": str(tmp_path), "VK_DRIVER_FILES": str(lavapipe())}
        return subprocess.check_output(command, env=variables if vulkan else {}, text=True)

    package = Path(
        run(tools / "python", "-c", "import pumice; print(*pumice.__path__)", vulkan=False).strip()
    )
    assert package.is_relative_to(tmp_path)
    assert str(ROOT) not in run("ldd", package / "bin" / "pumice", vulkan=False)

    code = "import numpy as n, pumice; n.save('y', pumice.load('model.pt2')(n.load('x.npy')))"
    run(tools / "python", "-c", code)
    run(tools / "pumice", "run", "model.pt2", "--input", "x.npy", "--output", ".")
    for name in ("y.npy", "0.npy"):
        np.testing.assert_allclose(np.load(name), expected, atol=1e-5)

    execute("cmake", "-S", ROOT / "examples" / "cpp", "-B", "app", CMAKE_PREFIX_PATH=str(package))
    execute("cmake", "--build", "app", "--target", "top_score")
    assert run("app/top_score", "model.pt2", "x.npy").startswith(f"class {expected.argmax()},")


def test_plain_cmake_builds_and_installs(tmp_path):
    """With the system's tools, and nothing of ./dev's."""

    def cmake(*arguments):
        subprocess.run(["cmake", *arguments], env={"PATH": os.defpath}, cwd=tmp_path, check=True)

    cmake("-S", ROOT, "-B", "build")
    cmake("--build", "build", "--parallel", str(os.cpu_count()))
    cmake("--install", "build", "--prefix", "installed")
    cmake("-S", ROOT / "examples" / "c", "-B", "app", f"-DCMAKE_PREFIX_PATH={tmp_path}/installed")
    cmake("--build", "app")
    model, x = nn.Linear(4, 6), torch.full((1, 4), 0.5)
    pumice.export(model, (x,), tmp_path / "model.pt2")
    best = execute(tmp_path / "app" / "classify", tmp_path / "model.pt2").stdout
    assert best.startswith(f"class {model(x).argmax()},")
    assert pumice.__version__ in execute(tmp_path / "installed/bin/pumice", "--version").stdout

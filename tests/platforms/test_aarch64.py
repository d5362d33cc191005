"""Run by `./dev test --platform aarch64`: qemu, with Debian's lavapipe and Python for Arm."""

import os
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from scripts import debian
from scripts.environment import WORK

from .answers import Answers, wheel

SYSTEM = WORK / "aarch64-system"
PACKAGES = ["libvulkan1", "mesa-vulkan-drivers", "vulkan-validationlayers", "python3-numpy"]
# Shaders compile slowly under qemu, so the suites that have the most are left out.
LEFT_OUT = "*/minimal:Tensors.*:Quantized.*:Eager.*:Threads.*:Faults.*:Trials.*:Kernels.*"


@pytest.fixture(scope="module")
def qemu():
    debian.install({"qemu-aarch64": "qemu-user"})
    debian.unpack(PACKAGES, SYSTEM, "arm64")
    libraries = SYSTEM / "usr" / "lib" / "aarch64-linux-gnu"
    vulkan = SYSTEM / "usr" / "share" / "vulkan"
    variables = {
        "QEMU_LD_PREFIX": str(SYSTEM),
        "QEMU_CPU": "cortex-a72",  # Emulating the pointer authentication of later ones is slow.
        "LD_LIBRARY_PATH": f"{libraries}:{libraries / 'blas'}:{libraries / 'lapack'}",
        "VK_DRIVER_FILES": str(next(vulkan.glob("icd.d/lvp_icd*.json"))),
        "VK_LAYER_PATH": str(vulkan / "explicit_layer.d"),
        "PUMICE_VALIDATE": "1",
        "PUMICE_CACHE_DIR": str(WORK / "aarch64" / "cache"),
        "GALLIVM_PERF": "nopt",
        "HOME": str(WORK / "aarch64"),
        "LC_ALL": "C.UTF-8",
    }

    def run(*command, cwd=None, **more):
        done = subprocess.run(
            ["qemu-aarch64", *map(str, command)],
            env={"PATH": os.environ["PATH"], **variables, **more},
            cwd=cwd,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_a_slice_of_the_cpp_tests_passes(qemu):
    shards = min(os.cpu_count(), 8)

    def shard(index):
        part = {"GTEST_TOTAL_SHARDS": str(shards), "GTEST_SHARD_INDEX": str(index)}
        tests = WORK / "aarch64" / "pumice_tests"
        return qemu(tests, "--gtest_brief=1", f"--gtest_filter=-{LEFT_OUT}", **part)

    with ThreadPoolExecutor(shards) as pool:
        assert all("[  PASSED  ]" in output for output in pool.map(shard, range(shards)))


def test_the_wheel(qemu, tmp_path):
    assert wheel().name.endswith("_aarch64.whl")
    answers, site = Answers(tmp_path, 32), tmp_path / "site"
    with zipfile.ZipFile(wheel()) as archive:
        archive.extractall(site)
    tool, python = site / "pumice" / "bin" / "pumice", SYSTEM / "usr" / "bin" / "python3"
    tool.chmod(0o755)
    answers.check_tool(lambda *a: qemu(tool, *a, cwd=answers.folder))
    answers.check_python(lambda *a: qemu(python, *a, cwd=answers.folder, PYTHONPATH=str(site)))

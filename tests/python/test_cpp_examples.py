"""The examples, built against the installed CMake package."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from checks import assert_same
from test_cli import PACKAGE, execute
from test_llm_folders import STORED
from torch import nn

import pumice

EXAMPLES = Path(__file__).parents[2] / "examples"


@torch.library.custom_op("acme::quantize_to", mutates_args=())
def quantize_to(x: torch.Tensor, step: float) -> torch.Tensor:
    return (x / step).round() * step


quantize_to.register_fake(lambda x, step: torch.empty_like(x))


def assert_best(output, scores):
    """Validation messages would be in the output too."""
    label, score = output.removeprefix("class ").split(", score ")
    assert (int(label), float(score)) == (scores.argmax(), pytest.approx(scores.max().item(), 2e-5))


pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="CMake is not installed")


def build(examples, folder):
    prefix = f"-DCMAKE_PREFIX_PATH={PACKAGE}"
    execute("cmake", "-S", examples, "-B", folder, prefix, VULKAN_SDK=sys.prefix)
    execute("cmake", "--build", folder, "--parallel", "2")


def test_the_c_example(tmp_path):
    build(EXAMPLES / "c", tmp_path)
    model, grey = nn.Linear(5, 9), torch.full((1, 5), 0.5)
    pumice.export(model, (grey,), tmp_path / "model.pt2")
    assert_best(
        execute(tmp_path / "classify", tmp_path / "model.pt2").stdout, model(grey).softmax(1)
    )
    assert (
        "PUMICE_ERROR: absent.pt2" in execute(tmp_path / "classify", "absent.pt2", status=1).stderr
    )


@pytest.mark.skipif(not shutil.which("glslangValidator"), reason="glslang is not installed")
def test_an_application_may_have_its_own_glslang(tmp_path):
    build(EXAMPLES / "own_glslang", tmp_path)
    for name in ("own_glslang", "own_glslang_static"):
        done = execute(tmp_path / name, PUMICE_CACHE_DIR=str(tmp_path / f"{name}.cache"))
        assert done.stdout.endswith(": -4 -9 -16\n")
    assert "libpumice" not in execute("ldd", tmp_path / "own_glslang_static").stdout


def test_the_libraries_keep_other_names_to_themselves():
    shared, static = PACKAGE / "lib" / "libpumice.so", PACKAGE / "lib" / "libpumice.a"
    for listing in (("--dynamic", shared), ("--extern-only", static)):
        names = execute("nm", "--defined-only", "--just-symbols", *listing).stdout.split()
        assert "pumice_call" in names
        assert [
            name for name in names if not re.match(r"pumice_|_Z(T[ISV])?NK?6pumice", name)
        ] == []
    tags = re.findall(r"\((\w+)\).*\[(.*)\]", execute("readelf", "--dynamic", shared).stdout)
    assert ("SONAME", "libpumice.so." + pumice.__version__.rpartition(".")[0]) in tags
    system = r"ld-linux|lib(c|m|dl|pthread|gcc_s|stdc\+\+)\.so"
    assert [name for tag, name in tags if tag == "NEEDED" and not re.match(system, name)] == []


def test_the_examples_build_and_run(tmp_path):
    build(EXAMPLES / "cpp", tmp_path)
    path, x_path = tmp_path / "model.pt2", tmp_path / "x.npy"

    assert execute(tmp_path / "tensors").stdout.splitlines() == [
        "eager: 8 10",
        "by name: 1 -2 3 -3 3 -3",
        "quantized: 0 0 4 -4 4 -8",
        "kernel: 0 1 -2 0 -4 5",
        "graph: 0 17 23 0",
    ]

    stored = json.loads((STORED / "tokens.json").read_text())["int4"]
    assert execute(tmp_path / "generate", STORED / "int4", "12", "7").stdout.split() == [
        str(token) for token in stored
    ]

    pixels = torch.randint(256, (10, 14, 4), dtype=torch.uint8)
    x = (pixels.permute(2, 0, 1)[None, :3] / 255).contiguous()
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 8 * 12, 9))
    pumice.export(model, (x,), path)
    np.save(x_path, x.numpy())
    assert_best(execute(tmp_path / "top_score", path, x_path).stdout, model(x))

    frames = execute(tmp_path / "frames", path).stdout.splitlines()
    assert len(frames) == 60
    for frame, line in enumerate(frames):
        assert_best(line, model(((torch.arange(x.numel()) + frame) % 60 / 60).view_as(x)))

    # The example has an instance of its own, so the loader is told to validate it.
    np.save(x_path, pixels.numpy())
    layer = {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation", "VK_LAYER_VALIDATE_SYNC": "1"}
    validated = layer if os.environ.get("PUMICE_VALIDATE") else {}
    assert_best(execute(tmp_path / "own_image", path, x_path, **validated).stdout, model(x))

    pumice.export(lambda x: quantize_to(x + 1, 0.25), (x,), path)
    np.save(x_path, x.numpy())
    execute(tmp_path / "own_operator", path, x_path, tmp_path / "y.npy")
    assert_same(torch.from_numpy(np.load(tmp_path / "y.npy")), quantize_to(x + 1, 0.25))

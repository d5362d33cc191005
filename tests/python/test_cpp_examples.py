"""The examples, built against the installed CMake package."""

import json
import os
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

EXAMPLES = Path(__file__).parents[2] / "examples" / "cpp"


@torch.library.custom_op("acme::quantize_to", mutates_args=())
def quantize_to(x: torch.Tensor, step: float) -> torch.Tensor:
    return (x / step).round() * step


quantize_to.register_fake(lambda x, step: torch.empty_like(x))


def assert_best(done, scores):
    """Validation messages would be in the output too."""
    label, score = done.stdout.removeprefix("class ").split(", score ")
    assert (int(label), float(score)) == (scores.argmax(), pytest.approx(scores.max().item(), 2e-5))


@pytest.mark.skipif(not shutil.which("cmake"), reason="CMake is not installed")
def test_the_examples_build_and_run(tmp_path):
    prefix = f"-DCMAKE_PREFIX_PATH={PACKAGE}"
    execute("cmake", "-S", EXAMPLES, "-B", tmp_path, prefix, VULKAN_SDK=sys.prefix)
    execute("cmake", "--build", tmp_path, "--parallel", "2")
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
    assert_best(execute(tmp_path / "top_score", path, x_path), model(x))

    # The example has an instance of its own, so the loader is told to validate it.
    np.save(x_path, pixels.numpy())
    layer = {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation", "VK_LAYER_VALIDATE_SYNC": "1"}
    validated = layer if os.environ.get("PUMICE_VALIDATE") else {}
    assert_best(execute(tmp_path / "own_image", path, x_path, **validated), model(x))

    pumice.export(lambda x: quantize_to(x + 1, 0.25), (x,), path)
    np.save(x_path, x.numpy())
    execute(tmp_path / "own_operator", path, x_path, tmp_path / "y.npy")
    assert_same(torch.from_numpy(np.load(tmp_path / "y.npy")), quantize_to(x + 1, 0.25))

import subprocess
import sys

import pytest

BEFORE = """
import accelerate, lightning, torch
from safetensors.torch import load_file, save_file
from sentence_transformers.util import get_device_name
from transformers import Trainer, TrainingArguments, pipeline
from ultralytics.utils.torch_utils import select_device
from torchvision.ops import nms
import pumice.torch

save_file({"x": torch.ones(2, 4)}, "file")
boxes = load_file("file", device="vulkan")["x"]
with torch.autocast("vulkan"):
    assert nms(boxes, boxes[:, 0].half(), 0.5).is_vulkan
chosen = [
    accelerate.Accelerator().device,
    TrainingArguments("run", bf16=True).device,
    lightning.Trainer(logger=False).strategy.root_device,
    get_device_name(),
    select_device(),
]
assert {torch.device(one).type for one in chosen} == {"vulkan"}, chosen
"""


def run(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.slow
def test_libraries_that_were_imported_first():
    assert "Pumice does not know" not in run(BEFORE)


@pytest.mark.parametrize("version", ["5.0.0", "99.0.0"])
def test_a_library_that_has_changed_gives_one_warning(tmp_path, version):
    package = tmp_path / "transformers"
    package.mkdir()
    (package / "__init__.py").write_text(f"__version__ = '{version}'")
    for name in ("trainer", "pipelines"):
        (package / f"{name}.py").touch()
    warned = run("import transformers.trainer, pumice.torch, transformers.pipelines")
    assert warned.count(f"Pumice does not know transformers {version}") == 1

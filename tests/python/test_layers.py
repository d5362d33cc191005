"""The check of includes that ./dev lint makes."""

import shutil
from pathlib import Path

import pytest

from scripts.layers import wrong_includes

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("name", "header", "wrong"),
    [
        ("src/plan/a.cpp", '"base/log.h"', False),
        ("src/vk/a.cpp", "<vulkan/vulkan.h>", False),
        ("src/ir/a.cpp", '"builder/call.h"', True),
        ("src/compile/a.cpp", '"vk/gpu.h"', True),
        ("src/ops/a.cpp", "<passes/passes.h>", True),
        ("src/base/a.cpp", '"../ir/graph.h"', True),
        ("src/runtime/a.cpp", "<vulkan/vulkan.h>", True),
        ("src/unlisted/a.cpp", "<vector>", True),
        ("include/pumice/a.h", '"base/error.h"', True),
    ],
)
def test_an_include(tmp_path, name, header, wrong):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    for folder in (ROOT / "src").iterdir():
        (tmp_path / "src" / folder.name).mkdir(parents=True)
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(f"#include {header}\n")
    assert len(list(wrong_includes(tmp_path, [name]))) == wrong

"""Whole torchvision models. Images are small here; tests/models runs them at full size."""

import copy

import pytest
import torch
import torchvision
from checks import WHOLE_MODEL, assert_same, check, relative_error

import pumice
from bench.models import calibrated

IMAGE = (3, 64, 64)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def model_named(name):
    model = calibrated(torchvision.models.get_model(name), *IMAGE)
    with torch.no_grad():
        one, other = model(torch.randn(2, *IMAGE))
    assert relative_error(one, other) > 0.02, "the output hardly depends on the input"
    return model


@pytest.mark.parametrize("name", ["mobilenet_v2", slow("resnet50"), slow("efficientnet_b0")])
def test_fp32(name):
    check(model_named(name), torch.randn(1, *IMAGE), tolerance=WHOLE_MODEL)


@pytest.mark.parametrize("name", ["resnet18", slow("mobilenet_v3_small")])
def test_fp16_is_within_twice_pytorchs_own_error(name):
    model, x = model_named(name), torch.randn(1, *IMAGE)
    with torch.no_grad():
        own = relative_error(copy.deepcopy(model).half()(x.half()), model(x))
    check(model, x, precision="fp16", tolerance=2 * own)


@pytest.mark.slow
def test_one_program_serves_batches_1_to_8():
    model = model_named("resnet18")
    batch = torch.export.Dim("batch", min=1, max=8)
    program = pumice.compile(model, (torch.randn(2, *IMAGE),), dynamic_shapes=({0: batch},))
    compiled = {}
    for size in (8, 1, 5, 2, 7, 3, 4, 6, 1):
        x = torch.randn(size, *IMAGE)
        with torch.no_grad():
            assert_same(program(x), model(x), WHOLE_MODEL)
        compiled[size] = program.stats.shaders_compiled
    assert compiled[6] == compiled[3], "a size in a class that is warm compiled a shader"
    with pytest.raises(pumice.Error, match="from 1 to 8"):
        program(torch.randn(9, *IMAGE))


@pytest.mark.parametrize(("mask", "storage"), [("minimal", "buffer"), slow("minimal", "texture")])
def test_weak_devices_and_textures(monkeypatch, mask, storage):
    monkeypatch.setenv("PUMICE_CAPS", mask)
    check(
        model_named("mobilenet_v3_small"),
        torch.randn(1, *IMAGE),
        tolerance=WHOLE_MODEL,
        storage=storage,
    )


def test_resnet50_has_few_dispatches_and_a_tight_arena():
    program = pumice.compile(torchvision.models.resnet50().eval(), (torch.randn(1, 3, 224, 224),))
    assert program.stats.dispatches - program.describe().count("split-K merge") <= 65
    # The first bottleneck's input and output, and the narrow tensor between them.
    peak = (256 + 256 + 64) * 56 * 56 * 4
    assert program.stats.arena_bytes <= 1.2 * min(peak, program.stats.peak_live_bytes)

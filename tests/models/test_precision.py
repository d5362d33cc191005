"""The common CNNs at full size, in both precisions, on each kernel path."""

import copy

import pytest
import torch
import torchvision
from checks import WHOLE_MODEL, relative_error
from plain_export import load_plain_export

from bench.models import calibrated

NAMES = ["resnet18", "resnet50", "mobilenet_v2", "mobilenet_v3_large", "efficientnet_b0"]


@pytest.mark.parametrize("caps", ["", "khr-matrix", "no-matrix"], indirect=True)
@pytest.mark.parametrize("name", NAMES)
def test_fp32_and_fp16(name, caps):
    model = calibrated(torchvision.models.get_model(name), 3, 224, 224)
    x = torch.randn(1, 3, 224, 224)
    with torch.no_grad():
        expected = model(x)
        assert relative_error(model(x.flip(3)), expected) > 0.02, "the output ignores the input"
        own = relative_error(copy.deepcopy(model).half()(x.half()), expected)
    full = relative_error(load_plain_export(model, (x,))(x), expected)
    half = relative_error(load_plain_export(model, (x,), precision="fp16")(x), expected)
    print(f"errors of {name} [{caps}]: fp32 {full:.1e}, fp16 {half:.1e}, PyTorch's fp16 {own:.1e}")
    assert full <= WHOLE_MODEL
    assert half <= 2 * own

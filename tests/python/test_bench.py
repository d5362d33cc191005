from pathlib import Path

import numpy as np
import pytest
import torch
from checks import WHOLE_MODEL, assert_same
from torch import nn

from bench import hunt, hunt_cases
from bench.models import calibrated


def test_ncnn_is_given_the_same_network_with_everything_fused(tmp_path, monkeypatch):
    ncnn = pytest.importorskip("ncnn")
    from torchvision.models.resnet import BasicBlock
    from torchvision.ops import Conv2dNormActivation, SqueezeExcitation

    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    from bench import ncnn_graph

    layers = [
        Conv2dNormActivation(3, 8, stride=2, activation_layer=nn.ReLU6),
        nn.MaxPool2d(3, 2, 1),
        BasicBlock(8, 8),
        Conv2dNormActivation(8, 8, groups=8, activation_layer=nn.SiLU),
        SqueezeExcitation(8, 4),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 5),
    ]
    model, x = calibrated(nn.Sequential(*layers), 3, 24, 20), torch.randn(1, 3, 24, 20)
    param, weights = tmp_path / "model.param", tmp_path / "model.bin"
    ncnn_graph.write(model, x, param, weights)
    kinds = [line.split()[0] for line in param.read_text().splitlines()[2:]]
    # Only the ReLU after the residual sum has no layer to join.
    assert [kind for kind in kinds if kind in ("ReLU", "Clip", "Sigmoid")] == ["ReLU"]

    net = ncnn.Net()
    net.opt.use_vulkan_compute = net.opt.use_bf16_storage = False
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    assert (net.load_param(str(param)), net.load_model(str(weights))) == (0, 0)
    with net.create_extractor() as extractor:
        extractor.input("input", ncnn.Mat(x[0].numpy()))
        output = np.array(extractor.extract("output")[1])
    assert_same(torch.from_numpy(output), model(x)[0], WHOLE_MODEL)


def test_the_hunt_draws_the_same_sensible_cases_each_time():
    cases = [hunt_cases.draw(seed) for seed in range(48)]
    assert [case.name for case in cases] == [hunt_cases.draw(seed).name for seed in range(48)]
    assert len({case.name for case in cases}) == 48


def test_the_hunt_tells_right_from_wrong():
    case = hunt_cases.Case("sum", lambda x: x.sum(0), lambda: (torch.randn(9, 40),), 360)
    with torch.no_grad():
        row = hunt.prepare(case, torch.bfloat16)()
    assert len(row["kernels"]) == 1
    assert not hunt.is_wrong(row)
    assert hunt.is_wrong(row | {"error": 0.1})

"""A seeded slice of PyTorch's test databases, and the runner's ability to notice a fault."""

import json

import pytest
import torch
from test_opinfo import run_module

from tests.opinfo import device_trial
from tests.opinfo.device import SUITES

SLICES = {"operators": 30, "gradients": 15, "compiled": 4, "errors": 20, "modules": 6}


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize("times", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_slice(suite, times, tmp_path):
    results, size = tmp_path / "results.json", times * SLICES.get(suite, 3)
    how = ["--suites", suite, "--slice", size, "--sample", 2]
    run_module("tests.opinfo.device", *how, "--results", results)
    statuses = [entry["status"] for entry in json.loads(results.read_text()).values()]
    assert statuses.count("strict") >= size / 2


def test_the_runner_notices_strides_aliases_and_silence():
    x = torch.randn(3, 4)
    assert device_trial.wrong_strides([x.T.contiguous()], [x.T])
    assert not device_trial.wrong_strides([x.T.clone()], [x.T])
    assert device_trial.wrong_aliases(([x[1]], [x]), ([x[1].clone()], [x]))
    assert device_trial.wrong_aliases(([x[1]], [x]), ([x[2]], [x]))
    assert device_trial.wrong_error(lambda: x.sum(2), lambda: None)
    assert device_trial.too_far([x * 1.001], [x], lambda dtype: [x.to(dtype)], x.dtype)
    x = x.half()
    assert device_trial.too_far([x * 1.01], [x], lambda dtype: [x.to(dtype)], x.dtype)

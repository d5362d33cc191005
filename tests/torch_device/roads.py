"""One function on each way into Pumice, beside the CPU."""

import copy

import pytest
import torch
from beside_cpu import compiled
from checks import assert_same
from torch.utils._pytree import tree_leaves

import pumice
from tests.opinfo.device_trial import on_device, on_host

ROADS = pytest.mark.parametrize("road", ["eager", "compiled", "program"])


def check_on(road, function, *inputs, tolerance=None, truth=None):
    expected = (truth or function)(*copy.deepcopy(inputs))
    if road == "program":
        actual = pumice.compile(function, inputs)(*inputs)
    else:
        actual = (compiled(function) if road == "compiled" else function)(*on_device(inputs))
    assert_same(on_host(tree_leaves(actual)), tree_leaves(expected), tolerance)


def check_backward(road, function, *inputs, tolerance=1e-4, truth=None):
    """The gradients of a weighted sum of the result, for inputs that may be complex."""

    def gradients(run, given):
        given = [x.detach().requires_grad_(x.is_floating_point() or x.is_complex()) for x in given]
        result = run(*given)
        generator = torch.Generator().manual_seed(1)
        weights = torch.randn(result.shape, dtype=result.dtype, generator=generator)
        wanted = [x for x in given if x.requires_grad]
        found = torch.autograd.grad(result, wanted, weights.to(result.device), allow_unused=True)
        return [x.detach().cpu() for x in (result, *found) if x is not None]

    ours = gradients(compiled(function) if road == "compiled" else function, on_device(inputs))
    assert_same(ours, gradients(truth or function, inputs), tolerance)


TRAINING_ROADS = pytest.mark.parametrize("road", ["eager", "compiled"])

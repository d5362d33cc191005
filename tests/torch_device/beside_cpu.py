"""Running one function on the CPU and on the device, eagerly or compiled."""

import pytest
import torch
from checks import assert_same
from torch.utils._pytree import tree_leaves, tree_map_only

from pumice import _core
from tests.opinfo.device_trial import on_device, on_host, wrong_aliases, wrong_strides

WAYS = pytest.mark.parametrize("way", ["eager", "compiled", "compiled on the CPU"])


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend="pumice", fullgraph=True)


def check(function, *inputs, way="eager"):
    """The values, dtypes, strides and aliasing of the results, and the inputs afterwards."""
    twins = on_device(inputs)
    if way == "compiled on the CPU":
        twins = tree_map_only(torch.Tensor, _same_on_host, twins)
    actual = tree_leaves((function if way == "eager" else compiled(function))(*twins))
    expected = tree_leaves(function(*inputs))
    assert_same(on_host([*actual, *twins]), [*expected, *inputs])
    complaint = wrong_strides(actual, expected) or wrong_aliases(
        (actual, twins), (expected, inputs)
    )
    assert complaint is None, complaint


def _same_on_host(x):
    storage = x.untyped_storage().cpu()
    return torch.empty(0, dtype=x.dtype).set_(storage, x.storage_offset(), x.shape, x.stride())


def counted(name, work):
    """How much one of the device's counters grows."""
    before = _core.counters()[name]
    work()
    return _core.counters()[name] - before


def with_gradients(function, inputs, device, order=1):
    """The result and its gradients. In the second order, those of the gradients' squares."""
    inputs = [x.detach().to(device).requires_grad_(x.is_floating_point()) for x in inputs]
    wanted = [x for x in inputs if x.requires_grad]
    result = function(*inputs)
    # These are the same numbers in every dtype.
    upstream = (
        torch.randn(result.shape, generator=torch.Generator().manual_seed(1))
        .mul(8)
        .round()
        .div(8)
        .to(result)
    )
    found = torch.autograd.grad(result, wanted, upstream, create_graph=order > 1)
    if order > 1:
        found = torch.autograd.grad(sum(x.square().sum() for x in found), wanted)
    return [x.detach().cpu() for x in (result, *found)]


def check_gradients(function, *inputs, way="eager", order=1, truth=None):
    """Beside the CPU in float64, with errors as a share of each tensor's largest element."""
    device = "cpu" if way == "compiled on the CPU" else "vulkan"
    actual = with_gradients(
        function if way == "eager" else compiled(function), inputs, device, order
    )
    wide = [x.double() if x.is_floating_point() else x for x in inputs]
    share = {torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}[inputs[0].dtype]
    for ours, theirs in zip(
        actual, with_gradients(truth or function, wide, "cpu", order), strict=True
    ):
        assert ours.dtype == inputs[0].dtype
        largest = theirs.nan_to_num().abs().max().item()
        torch.testing.assert_close(
            ours.double(), theirs, rtol=0, atol=share * largest, equal_nan=True
        )

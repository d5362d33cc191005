"""Running one function on the CPU and on the device, eagerly or compiled."""

import pytest
import torch
from checks import assert_same
from torch.utils._pytree import tree_leaves, tree_map_only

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

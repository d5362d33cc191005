"""Comparing Pumice with PyTorch on the CPU."""

import copy

import torch
from torch.utils._pytree import tree_flatten

import pumice

# Errors relative to the largest element. A few roundings at each precision stay well below these.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
WHOLE_MODEL = 2e-5  # in float32


def relative_error(actual, expected):
    """The largest difference over the largest finite value. NaN and infinities must agree."""
    actual, expected = actual.double(), expected.double()
    finite = expected.isfinite()
    torch.testing.assert_close(actual[~finite], expected[~finite], equal_nan=True)
    assert actual[finite].isfinite().all(), "a result is NaN or infinite where PyTorch's is not"
    if not finite.any():
        return 0.0
    scale = expected[finite].abs().max().clamp_min(1e-30)
    return ((actual[finite] - expected[finite]).abs().max() / scale).item()


def assert_same(actual, expected, tolerance=None):
    actual, actual_spec = tree_flatten(actual)
    expected, expected_spec = tree_flatten(expected)
    assert actual_spec.num_leaves == expected_spec.num_leaves
    for got, want in zip(actual, expected, strict=True):
        if not isinstance(want, torch.Tensor):
            assert got == want
            continue
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.is_complex():
            got, want = (torch.view_as_real(x.resolve_conj()) for x in (got, want))
        if want.dtype.itemsize == 1 and want.is_floating_point():
            got, want = got.view(torch.uint8), want.view(torch.uint8)
        if want.is_floating_point():
            assert relative_error(got, want) <= (tolerance or TOLERANCES[want.dtype])
        else:
            torch.testing.assert_close(got, want, rtol=0, atol=0)


def check(model, *args, tolerance=None, dynamic_shapes=None, **options):
    """Compiles a module or function, compares one call with PyTorch's, and returns the program."""
    program = pumice.compile(model, args, dynamic_shapes=dynamic_shapes, **options)
    with torch.no_grad():
        expected = model(*copy.deepcopy(args))
    assert_same(program(*args), expected, tolerance)
    return program

"""Where a call names no overload, its arguments choose the one that PyTorch would."""

import pytest
import torch
from checks import assert_same

import pumice
from pumice import _core

X = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
IMAGE, FILTER = X.view(1, 1, 3, 4), X[:, :3].reshape(1, 1, 3, 3)
COUNTS, INDEX = torch.tensor([2, 0, 1]), torch.tensor([[1], [3], [0]])


@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        ("any", (X > 1, 1), {}),
        ("any", (X > 1, [0, 1], True), {}),
        ("arange", (5,), {"dtype": torch.float32}),
        ("arange", (2, 9), {}),
        ("argsort", (X, 0, True), {}),
        ("conv2d", (IMAGE, FILTER, None, [1, 1], "same"), {}),
        ("conv2d", (IMAGE, FILTER, None, [1, 1], [1, 0]), {}),
        ("count_nonzero", (X > 0, [0]), {}),
        ("eye", (2, 3), {}),
        ("isin", (COUNTS, 2), {}),
        ("isin", (2, COUNTS), {}),
        ("min", (X, 0), {}),
        ("min", (X, -X), {}),
        ("mean", (X, [1], True), {}),
        ("norm", (X, 1, [0]), {}),
        ("prod", (X, 1), {}),
        ("repeat_interleave", (COUNTS,), {"output_size": 3}),
        ("repeat_interleave", (COUNTS, 3), {}),
        ("repeat_interleave", (COUNTS, COUNTS), {}),
        ("scatter", (X, 1, INDEX, -X), {}),
        ("scatter", (X, 1, INDEX, 2.5), {"reduce": "add"}),
        ("scatter", (X, 1, INDEX, 2.5), {}),
        ("split", (X, [1, 2]), {}),
        ("split", (X, 2), {}),
        ("sort", (X,), {"stable": True, "dim": 0}),
        ("sum", (X,), {"dtype": torch.float16}),
        ("tensor_split", (X, 2), {}),
        ("tensor_split", (X, [2]), {}),
        ("to", (X, torch.int32), {}),
        ("to", (X, COUNTS), {}),
        ("upsample_nearest2d", (IMAGE, None, [2.0, 3.0]), {}),
        ("upsample_nearest2d", (IMAGE, [6, 8], 2.0), {}),
        ("var", (X, False), {}),
        ("var", (X, [1], False), {}),
        ("var", (X, [1]), {"correction": 2}),
    ],
)
def test_an_overload(name, args, kwargs):
    given = [pumice.asarray(x) if torch.is_tensor(x) else x for x in args]
    results = [torch.from_numpy(x.numpy()) for x in _core.call(name, given, kwargs)]
    assert_same(results, getattr(torch.ops.aten, name)(*args, **kwargs))


def test_arguments_that_fit_no_overload_get_the_reason_for_each():
    with pytest.raises(pumice.Error, match=r"max\.default: there are 4.*\n.*max\.dim.*\n.*other"):
        _core.call("max", [pumice.asarray(X), 1, True, 2], {})

"""The C++ library's eager operators in each storage and packing, beside PyTorch."""

import pytest
import torch
from checks import assert_same, check
from torch.ao.quantization.fx import _decomposed  # noqa: F401  It defines quantized_decomposed.

from pumice import _core
from tests.opinfo.eager import LAYOUTS, download, upload

every_layout = pytest.mark.parametrize("layout", LAYOUTS["buffer"] + LAYOUTS["texture"], ids=str)


@pytest.fixture(params=["", "minimal"], ids=["all", "minimal"])
def _weak_too(request, monkeypatch):
    monkeypatch.setenv("PUMICE_CAPS", request.param)


@every_layout
@pytest.mark.usefixtures("_weak_too")
@pytest.mark.parametrize("dtype", [torch.float32, torch.int8], ids=str)
def test_cat_and_repeat_on_every_axis(layout, dtype):
    def random(shape):
        return (torch.randn(shape) * 40).to(dtype)

    for axis in range(4):
        shapes = [[2, 5, 3, 7] for _ in range(3)]
        for shape, size in zip(shapes, (3, 1, 6), strict=True):
            shape[axis] = size
        parts = [random(shape) for shape in shapes]
        (joined,) = _core.call("cat", [[upload(part, layout) for part in parts], axis], {})
        assert torch.equal(download(joined), torch.cat(parts, axis))

        x, counts = random((2, 5, 3, 7)), [3 if i == axis else 1 for i in range(4)]
        (repeated,) = _core.call("repeat", [upload(x, layout), counts], {})
        assert torch.equal(download(repeated), x.repeat(counts))


@every_layout
def test_coordinates_that_count_down(layout):
    for shape, turns in ((5, 5, 5), 3), ((2, 6, 3, 7), 1):
        x = torch.randn(shape)
        (turned,) = _core.call("rot90", [upload(x, layout), turns, [1, -1]], {})
        assert torch.equal(download(turned), x.rot90(turns, [1, -1]))


@every_layout
def test_matmuls(layout):
    x, weight, bias = torch.randn(2, 5, 9, 7), torch.randn(6, 5, 3, 3), torch.randn(6)
    (y,) = _core.call("conv2d", [upload(t, layout) for t in (x, weight, bias)], {"padding": 1})
    assert_same(download(y), torch.conv2d(x, weight, bias, padding=1))
    a, b = torch.randn(3, 17, 33), torch.randn(33, 21)
    (c,) = _core.call("matmul", [upload(a, layout), upload(b, layout)], {})
    assert_same(download(c), a @ b)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8], ids=str)
def test_the_quantized_decomposed_operators(dtype):
    ops, limits = torch.ops.quantized_decomposed, torch.iinfo(dtype)
    within = limits.min + 1, limits.max, dtype

    def model(x, scales, zeros):
        whole = ops.quantize_per_tensor(x, 0.013, 7, *within)
        each = ops.quantize_per_channel(x, scales, zeros, 1, *within)
        return (
            whole,
            each,
            ops.dequantize_per_tensor(whole, 0.013, 7, *within),
            ops.dequantize_per_channel(each, scales, zeros, 1, *within),
        )

    check(model, torch.randn(3, 5, 7), torch.rand(5) * 0.02 + 0.005, torch.randint(20, (5,)))

"""Dtypes, flags and arguments that are easily lost between PyTorch and a kernel."""

import contextlib

import pytest
import torch
from beside_cpu import WAYS, check, compiled
from checks import assert_same
from torch.nn import functional


@contextlib.contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(("kind", "value"), [(torch.optim.Adam, 0.99), (torch.optim.AdamW, 0.9897)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_fused_optimizers_compute_in_float32(kind, value, dtype):
    def stepped(device):
        weight = torch.nn.Parameter(torch.ones(3, dtype=dtype, device=device))
        weight.grad = torch.full_like(weight, 3e-3)
        kind([weight], lr=1e-2, fused=True).step()
        return weight.detach().cpu()

    assert torch.equal(stepped("vulkan"), stepped("cpu"))
    assert stepped("vulkan")[0].item() == pytest.approx(value, abs=torch.finfo(dtype).eps / 2)


def test_optimizers_take_the_steps_of_the_cpu_by_default():
    def stepped(device):
        weight = torch.nn.Parameter(torch.ones(3, dtype=torch.float16, device=device))
        weight.grad = torch.full_like(weight, 2**-8)
        torch.optim.RAdam([weight], lr=0.5).step()
        return weight.detach().cpu()

    assert stepped("vulkan").tolist() == stepped("cpu").tolist() == [1 - 2**-9] * 3


@pytest.mark.parametrize("device", ["vulkan", "cpu"])
@pytest.mark.filterwarnings("ignore:a graph runs", "ignore:.*runs on the CPU")
def test_compiled_graphs_see_lazy_conjugation_and_negation(device, monkeypatch):
    monkeypatch.delenv("PUMICE_STRICT")
    z = torch.randn(5, dtype=torch.complex64)
    moved, expected = z.to(device), z.conj().imag + 1
    assert_same(compiled(lambda x: x + 1)(moved.conj().imag).cpu(), expected)
    assert_same(compiled(lambda x: x.conj().imag + 1)(moved).cpu(), expected)
    assert_same(compiled(lambda x: x.imag + 1)(moved.conj()).cpu(), expected)


def test_eager_operators_see_lazy_conjugation_and_negation():
    z = torch.randn(2, 2, dtype=torch.complex64)
    for function in (lambda x: x + 1, lambda x: x @ x, lambda x: x.half(), torch.Tensor.sum):
        assert_same(function(z.vulkan().conj().imag).cpu(), function(z.conj().imag))
    assert z.vulkan().conj().imag.tolist() == z.conj().imag.tolist()


@pytest.mark.parametrize("dtype", [torch.int64, torch.bool, torch.float16, torch.float32])
@pytest.mark.parametrize("scalar", [torch.float64, torch.float16, torch.int64])
@pytest.mark.parametrize("shape", [(), (3,)])
def test_a_scalar_on_the_cpu_promotes_as_a_tensor(dtype, scalar, shape):
    x, factor = torch.full(shape, 3).to(dtype), torch.tensor(2.1).to(scalar)
    assert_same(
        [(x.vulkan() * factor).cpu(), (factor + x.vulkan()).cpu()], [x * factor, factor + x]
    )


@WAYS
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_integers_are_promoted_to_the_default_dtype(dtype, way):
    def function(x):
        made = torch.ones(2, device=x.device), torch.arange(0, 1, 0.25, device=x.device)
        return x / 3, x * 0.1, x.sqrt(), torch.where(x > 2, 0.1, 1.5), *made

    with default_dtype(dtype):
        check(function, torch.arange(1, 6), way=way)


@pytest.mark.parametrize("scale", [1.1, 1.001, 2.1, 0.7])
@pytest.mark.parametrize(
    ("mode", "axes", "antialias"),
    [
        *[("nearest", axes, False) for axes in (1, 2, 3)],
        *[("nearest-exact", axes, False) for axes in (1, 2, 3)],
        ("linear", 1, False),
        ("trilinear", 3, False),
        *[(mode, 2, antialias) for mode in ("bilinear", "bicubic") for antialias in (False, True)],
    ],
)
def test_a_scale_that_differs_from_the_ratio_of_the_sizes(mode, axes, antialias, scale):
    def function(x):
        x = x.detach().requires_grad_()
        y = functional.interpolate(x, scale_factor=scale, mode=mode, antialias=antialias)
        return y.detach(), *torch.autograd.grad(y, x, y.detach())

    check(function, torch.randn(1, 2, *[5] * axes))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_product_whose_two_columns_share_a_word(dtype):
    right = torch.arange(16, dtype=dtype).view(8, 2)
    check(torch.mm, torch.eye(2, 8, dtype=dtype), right)
    check(torch.mm, torch.eye(2, 4, dtype=dtype), right[:4])

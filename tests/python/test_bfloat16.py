"""bfloat16 on each kernel path, and the kernel that fills its own fragments."""

import pytest
import torch
import torch.nn.functional as F
from checks import TOLERANCES, assert_same, check, relative_error
from torch import nn

import pumice

HALVES = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


@pytest.fixture
def fragments(monkeypatch):
    if pumice.devices()[0].kernel_path != "nv-matrix2":
        monkeypatch.setenv("PUMICE_CAPS", "emulated-fragments")


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.linear = nn.Conv2d(8, 24, 3, padding=1), nn.Linear(24, 40)

    def forward(self, x):
        tokens = self.linear(self.convolution(x).flatten(2).mT.relu())[:, None]
        return F.scaled_dot_product_attention(tokens * 1e-8, tokens * 1e-8, tokens)


def test_values_beyond_the_range_of_float16(caps):
    check(Layers().bfloat16(), torch.randn(2, 8, 7, 5).bfloat16() * 1e8)


def test_the_option_halves_the_weights_and_keeps_the_range(caps):
    model, x = Layers(), torch.randn(2, 8, 7, 5) * 1e8
    program = check(model, x, precision="bf16", tolerance=TOLERANCES[torch.bfloat16])
    assert program.stats.weight_bytes < 0.6 * sum(p.nbytes for p in model.parameters())


def test_rounding_is_to_nearest_even(caps):
    steps = torch.arange(1 << 18, dtype=torch.int32) << 14
    x = torch.cat([steps, steps + 1, steps - 1]).view(torch.float32)
    x = x[(x.abs() >= 2**-126) | x.isnan()]
    rounded = pumice.compile(lambda x: x.bfloat16(), (x,))(x)
    torch.testing.assert_close(rounded, x.bfloat16(), rtol=0, atol=0, equal_nan=True)


@HALVES
@pytest.mark.parametrize(("m", "n", "k"), [(37, 26, 45), (16, 72, 256), (90, 17, 130)])
def test_fragments_multiply_operands_of_any_order(fragments, dtype, m, n, k):
    def products(a, b, c):
        return a @ b + c, a.mT.contiguous().mT @ b.mT.contiguous().mT, b.mT @ a.mT

    inputs = [torch.randn(shape).to(dtype) for shape in ((2, m, k), (k, n), (m, n))]
    assert "fragments" in check(products, *inputs).describe()


@HALVES
@pytest.mark.parametrize(("weights", "tolerance"), [("int8", 0.03), ("int4", 0.2)])
def test_fragments_decode_quantized_weights(fragments, dtype, weights, tolerance):
    model, x = nn.Linear(256, 48).to(dtype), torch.randn(20, 256).to(dtype)
    program = pumice.compile(model, (x,), weights=weights)
    assert "fragments" in program.describe()
    assert relative_error(program(x), model(x)) < tolerance
    one_row = pumice.compile(model, (x[:1],), weights=weights)
    assert_same(program(x)[:1], one_row(x[:1]))


class Weighted(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(8, 72, 3, padding=1, groups=2)
        self.norm = nn.BatchNorm2d(72).eval()
        self.norm.running_var.uniform_(0.5, 2)
        self.wide, self.odd = nn.Linear(72, 100), nn.Linear(100, 33)

    def forward(self, x):
        tokens = self.norm(self.convolution(x)).flatten(2).mT.relu()
        return self.odd(self.wide(tokens).relu())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_fragments_take_weights_in_blocks(fragments, dtype):
    model, x = Weighted().to(dtype), torch.randn(2, 8, 7, 5).to(dtype)
    if dtype == torch.float32:
        program = check(model, x, precision="fp16", tolerance=TOLERANCES[torch.float16])
    else:
        program = check(model, x)
    padded = 2 * 64 * 64 + 128 * 96 + 64 * 128
    assert 2 * padded <= program.stats.weight_bytes < 2 * padded + 4096


def test_a_weight_that_is_also_read_by_rows_is_held_once(fragments):
    class Tied(nn.Embedding):
        def forward(self, tokens):
            return F.linear(super().forward(tokens), self.weight)

    model = Tied(256, 64).half()
    assert check(model, torch.randint(256, (20,))).stats.weight_bytes == model.weight.nbytes

"""Matmuls and convolutions on every kernel path, with what fuses into them."""

import pytest
import torch
import torch.nn.functional as F
from checks import check
from torch import nn

import pumice
from bench.models import calibrated

# Rounding both factors and the result to fp16 costs a few times 2^-11.
PRECISIONS = pytest.mark.parametrize(("precision", "tolerance"), [("native", 1e-5), ("fp16", 2e-3)])


@PRECISIONS
def test_matmul_forms(caps, precision, tolerance):
    def products(a, b, c):
        return a @ b, b.mT @ a.mT, a[0] @ c, torch.baddbmm(a[..., :1], a, b, beta=0.5, alpha=2)

    inputs = torch.randn(2, 37, 45), torch.randn(2, 45, 26), torch.randn(45, 72)
    assert check(products, *inputs, precision=precision, tolerance=tolerance).stats.dispatches == 4


@PRECISIONS
def test_thin_matmuls(caps, precision, tolerance):
    def products(a, b):
        return a[:1] @ b, a[:3] @ b, a[:8] @ b, a @ b[:, :2], a[0] @ b[:, 0]

    check(
        products,
        torch.randn(20, 203),
        torch.randn(203, 21),
        precision=precision,
        tolerance=tolerance,
    )


@PRECISIONS
def test_a_long_k_is_split(caps, precision, tolerance):
    model = nn.Sequential(nn.Linear(16390, 12), nn.GELU())
    program = check(model, torch.randn(12, 16390), precision=precision, tolerance=tolerance)
    assert "split-K merge" in program.describe()


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 16, 5, stride=2, padding=2)
        self.branches = nn.ModuleList(
            [
                nn.Conv2d(16, 10, 3, padding=2, dilation=2),
                nn.Conv2d(16, 12, (1, 3), stride=(2, 1), groups=2),
                nn.Conv2d(16, 16, 3, padding=1, groups=16),
                nn.Conv2d(16, 32, 4, padding="same", groups=16, bias=False),
                nn.ConvTranspose2d(16, 6, 3, stride=2, padding=1, output_padding=1, groups=2),
            ]
        )

    def forward(self, x):
        x = self.stem(x)
        return [branch(x) for branch in self.branches]


@PRECISIONS
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_convolution_forms(caps, precision, tolerance):
    program = check(
        Convolutions(), torch.randn(2, 3, 13, 11), precision=precision, tolerance=tolerance
    )
    assert program.stats.dispatches == 6


def test_convolutions_in_one_and_three_dimensions():
    def convolutions(line, volume, w1, w3):
        return F.conv1d(line, w1, stride=2, padding=1), F.conv3d(volume, w3, padding=(1, 0, 1))

    check(
        convolutions,
        torch.randn(4, 17),
        torch.randn(1, 2, 4, 5, 6),
        torch.randn(6, 4, 3),
        torch.randn(5, 2, 3, 2, 3),
    )


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.Conv2d(inputs, channels, 3, padding=1), nn.BatchNorm2d(channels))
            for inputs in (3, channels)
        )

    def forward(self, x):
        x = F.silu(self.first(x))
        return F.relu(self.second(x) + x).mean((2, 3))


@pytest.mark.parametrize("storage", ["buffer", "texture"])
@pytest.mark.parametrize("channels", [5, 8])
def test_norm_activation_and_residual_cost_no_dispatch(storage, channels):
    program = check(
        calibrated(Residual(channels), 3, 9, 9), torch.randn(2, 3, 9, 9), storage=storage
    )
    assert program.stats.dispatches == 3


def test_results_have_the_same_bits_every_time():
    x = torch.randn(1500, 384)
    program = check(nn.Linear(384, 384), x)
    first = program(x)
    # A software driver has no races to find, and would take a minute.
    for _ in range(2 if pumice.devices()[0].kind == "software" else 60):
        assert torch.equal(program(x), first)


def test_weights_beyond_the_storage_range():
    table = nn.Embedding(50257, 768)
    assert table.weight.nbytes > 1 << 27
    check(table, torch.tensor([[0, 50256, 31000]]))


@pytest.mark.parametrize(("rows", "columns", "depth"), [(24, 40, 19), (72, 17, 300), (9, 136, 64)])
def test_operands_that_lie_across_k(caps, rows, columns, depth):
    check(lambda a, b: a.T @ b, torch.randn(depth, rows).half(), torch.randn(depth, columns).half())


@pytest.mark.parametrize(("rows", "columns", "depth"), [(40, 4, 4), (300, 3, 10), (900, 4, 70)])
def test_a_few_columns_in_the_tiles_of_a_large_gpu(rows, columns, depth, monkeypatch):
    monkeypatch.setenv("PUMICE_CAPS", "large-gpu")
    check(nn.Linear(depth, columns), torch.randn(rows, depth))

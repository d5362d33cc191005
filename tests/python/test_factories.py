"""Tensors made from numbers, and random ones."""

import pytest
import torch
import torch.nn.functional as F
from checks import check

import pumice

COUNT = 20_000


@pytest.mark.parametrize("mask", ["", "minimal"])
def test_ranges_and_fills_of_every_type(mask, monkeypatch):
    monkeypatch.setenv("PUMICE_CAPS", mask)

    def made(x):
        types = torch.float16, torch.int64, torch.int32, torch.uint8, torch.bool
        return (
            [x.new_full((2, 3), 2.5, dtype=dtype) for dtype in types],
            [
                x.new_full((1,), value, dtype=dtype).float() * 3
                for value in (0.1, 2049, 65503.0, 3e-7)
                for dtype in (torch.float16, torch.bfloat16)
            ],
            torch.arange(9, -4, -3),
            torch.arange(2**40, 2**40 + 5),
            torch.arange(-1, 1, 0.15),
            torch.arange(0),
            torch.linspace(-2, 7, 13),
            torch.logspace(0, 3, 4),
            torch.eye(3, 5),
            torch.scalar_tensor(-3.5, dtype=torch.int8),
        )

    check(made, torch.randn(2))


def test_evenly_spaced_integers():
    def made(_):
        return torch.linspace(-7, 90, 23, dtype=torch.int32), torch.logspace(
            0, 12.5, 9, dtype=torch.int64
        )

    check(made, torch.zeros(1))
    check(lambda start: torch.linspace(start, 1, 50, dtype=torch.int64), torch.tensor(50))
    check(lambda _: [torch.logspace(4.3, 2, n, dtype=torch.int32) for n in (1, 2)], torch.zeros(1))


def distance(a, b):
    """The Kolmogorov-Smirnov statistic of two samples of equal size."""
    a, b = a.flatten().double().sort().values, b.flatten().double().sort().values
    points = torch.cat([a, b])
    gap = torch.searchsorted(a, points, right=True) - torch.searchsorted(b, points, right=True)
    return gap.abs().max().item() / len(a)


@pytest.mark.parametrize("mask", ["", "minimal"])
def test_distributions(mask, monkeypatch):
    monkeypatch.setenv("PUMICE_CAPS", mask)

    def draw(x):
        return {
            "rand": torch.rand(COUNT),
            "rand half": torch.rand_like(x, dtype=torch.float16),
            "randn": torch.randn_like(x),
            "uniform": x.clone().uniform_(-3, 5),
            "normal": x.clone().normal_(2, 0.1),
            "exponential": x.clone().exponential_(3),
            "randint": torch.randint(-3, 7, (COUNT,)),
            "wide randint": torch.randint(2**50, (COUNT,)),
            "bernoulli": torch.bernoulli(x * x),
            "dropout": F.dropout(x, 0.3),
            "alpha dropout": F.alpha_dropout(x, 0.3, training=True).round(decimals=3),
            "rrelu": F.rrelu(x - 0.9, training=True),
            "multinomial": torch.multinomial(x[:6], COUNT, replacement=True),
        }

    x = torch.rand(COUNT)
    actual = pumice.compile(draw, (x,))(x)
    for name, expected in draw(x).items():
        assert (actual[name].dtype, actual[name].shape) == (expected.dtype, expected.shape)
        # Samples of one distribution are further apart than this once in 10^10 times.
        assert distance(actual[name], expected) < 0.035, name
    assert actual["rand half"].max() < 1


def test_draws_are_independent_across_positions_operators_calls_and_programs():
    def draw(x):
        return torch.rand(COUNT), torch.rand(COUNT) + x

    x = torch.zeros(())
    program = pumice.compile(draw, (x,))
    samples = [*program(x), *program(x), *program(x), *pumice.compile(draw, (x,))(x)]
    correlations = torch.stack([*samples, samples[0].roll(1)]).corrcoef()
    assert (correlations - torch.eye(len(samples) + 1)).abs().max() < 7 / COUNT**0.5


def test_a_seed_makes_draws_repeatable(monkeypatch):
    monkeypatch.setenv("PUMICE_SEED", "7")
    x = torch.zeros(100)
    first, second = (pumice.compile(torch.randn_like, (x,)) for _ in range(2))
    assert first(x).equal(second(x))


def test_permutations_and_dropout_masks():
    def draw(x):
        return torch.randperm(1500), torch.native_dropout(x, 0.25, True), F.dropout2d(x, 0.5)

    x = torch.rand(8, 16, 3, 3) + 1
    order, (dropped, mask), by_channel = pumice.compile(draw, (x,))(x)
    assert order.sort().values.equal(torch.arange(1500))
    assert 0.4 < (order.diff() > 0).float().mean() < 0.6
    torch.testing.assert_close(dropped, x * mask / 0.75)
    kept = by_channel[..., :1, :1] != 0
    torch.testing.assert_close(by_channel, x * kept * 2)
    assert 0.2 < kept.float().mean() < 0.8

"""Reductions, scans and sorts."""

import math

import pytest
import torch
from cases import Module, load_plain
from checks import assert_same, check

import pumice

DTYPES = [torch.float32, torch.float16, torch.int64, torch.uint8, torch.bool]


@pytest.fixture(params=["", "minimal"], ids=["all", "minimal"])
def both_paths(request, monkeypatch):
    monkeypatch.setenv("PUMICE_CAPS", request.param)


def with_ties(dtype, *shape):
    """Values that repeat, and in a float type also some infinities and NaN."""
    x = torch.randint(-20, 20, shape)
    if not dtype.is_floating_point:
        return (x > 15) if dtype == torch.bool else (x * (2**33 + 1)).to(dtype)
    x = x.to(dtype)
    for special in (math.nan, math.inf, -math.inf):
        x[0, torch.randint(shape[1], (3,))] = special
    return x


@pytest.mark.parametrize("dtype", DTYPES)
def test_extremes_take_the_first_of_equals_and_prefer_nan(dtype):
    def extremes(x):
        return (x.max(1), x.min(0, keepdim=True), x.amax(), x.any(1), x.all(0), x.cummax(1))

    check(extremes, with_ties(dtype, 5, 100))


@pytest.mark.usefixtures("both_paths")
def test_integer_sums_and_products_are_exact():
    def folds(x, flags):
        return x.sum(1), x.prod(0), x.cumprod(1), x.argmin(), flags.sum(), flags.cumsum(1)

    check(folds, torch.randint(-(2**40), 2**40, (6, 90)), torch.rand(3, 70) > 0.5)


@pytest.mark.filterwarnings("ignore:var.*degrees of freedom")
def test_statistics():
    def statistics(x):
        return (
            torch.var_mean(x + 100, (0, 2), correction=0)[0],
            x.std(1, keepdim=True),
            x.var(1, correction=5),
            x.var(0, correction=5),
            x.logsumexp(-1),
            x.logcumsumexp(1),
            [torch.linalg.vector_norm(x, p, dim=2) for p in (0, 1, 2, 3.5, math.inf, -math.inf)],
            torch.cdist(x, x[0, :4], 1.5),
            torch.pdist(x.flatten(0, 1)),
            torch.dist(x, x[0], 3),
            torch.cosine_similarity(x, x[0], dim=2),
            x.diff(2, 1, prepend=x[:, :1], append=x * 2),
        )

    check(statistics, torch.randn(3, 7, 70))


def test_logcumsumexp_rounds_once_far_from_zero():
    x = torch.randn(4, 40) + torch.tensor([[1e4], [-1e4], [0], [0]])
    x[2, 20], x[3, :5], x[3, 30] = 1e4, -math.inf, math.inf
    exact = x.double().logcumsumexp(1)
    found = load_plain(Module(lambda x: x.logcumsumexp(1)), (x,))(x)
    # Half a unit in the last place of 1e4 is 4.9e-4.
    torch.testing.assert_close(torch.as_tensor(found).double(), exact, rtol=0, atol=5e-4)


def test_rank_0_and_empty_tensors():
    def folds(scalar, empty):
        of_scalar = scalar.sum(0), scalar.argmax(), scalar.sort(), scalar.cumsum(-1), scalar.any()
        return of_scalar, empty.sum(1), empty.prod(), empty.mean(1), empty.all(1), empty.sort(1)

    check(folds, torch.randn(()), torch.randn(3, 0))


@pytest.mark.usefixtures("both_paths")
def test_a_long_reduction_with_few_results_takes_two_stages():
    x = torch.randn(3, 100_003) + 1
    assert check(lambda x: x.sum(1), x).stats.dispatches == 2
    check(lambda x: (x.argmax(1), x.var(), x.t().amin(0), (x > 0).cumsum(1)), x)


def test_a_short_reduction_is_one_dispatch():
    for fold in (torch.argmax, torch.var, torch.logsumexp, torch.mean):
        assert check(lambda x, f=fold: f(x * 2, 1), torch.randn(9, 300)).stats.dispatches == 1


@pytest.mark.parametrize("dtype", DTYPES)
def test_sorts_are_stable_with_nan_last(dtype):
    def sorts(x):
        return x.sort(stable=True), x.sort(dim=0, descending=True, stable=True)

    check(sorts, with_ties(dtype, 7, 300))


@pytest.mark.usefixtures("both_paths")
def test_sorts_longer_than_shared_memory():
    def sorts(x, integers):
        return x.sort(descending=True, stable=True), integers.argsort(dim=0, stable=True)

    check(sorts, with_ties(torch.float32, 2, 20_001), with_ties(torch.int64, 1025, 2))


@pytest.mark.parametrize("length", [2, 3, 5, 9, 33, 200, 1024, 1025, 4097])
def test_the_most_extreme_keys_come_before_what_fills_up_a_run(length):
    def sorts(*rows):
        return [x.argsort(descending=down, stable=True) for x in rows for down in (False, True)]

    choice = torch.randint(3, (3, length))
    integers = torch.iinfo(torch.int64)
    check(
        sorts,
        torch.tensor([-math.inf, math.nan, 0], dtype=torch.float64)[choice],
        torch.tensor([integers.min, integers.max, 0])[choice],
    )


def test_order_statistics():
    x = torch.randperm(600).float().view(6, 100)
    x[2, 17] = math.nan
    check(lambda x: (x.topk(5), x.topk(2, 0, False), x.kthvalue(7), x.median(1), x.nanmedian()), x)


def test_searches():
    def searches(x, rows, long):
        return (
            torch.searchsorted(rows, x, side="right", sorter=rows.argsort(stable=True)),
            torch.bucketize(x, long, out_int32=True),
            torch.bucketize(x, long[:0]),
            torch.isin(x, rows, invert=True),
        )

    rows, long = (torch.randint(-25, 25, shape).float() for shape in ((3, 13), (70_001,)))
    check(searches, with_ties(torch.float32, 3, 50), rows, long.sort().values)


def test_lengths_that_vary():
    def folds(x):
        positions = torch.arange(1, 3 * x.shape[1], 3)
        return x.sort(stable=True), x.topk(2), x.sum(), x.argmax(1), positions

    sizes = ({1: torch.export.Dim("length", min=2, max=40_000)},)
    program = pumice.compile(folds, (torch.rand(2, 9),), dynamic_shapes=sizes)
    for length in (3000, 7):
        x = torch.randperm(2 * length).float().view(2, length)
        assert_same(program(x), folds(x))

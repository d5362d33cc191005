"""Models that need the host in mid-call: sizes that depend on data, branches and loops."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from cases import check_each, load_plain
from checks import assert_same, check
from torch import nn
from torch._higher_order_ops import while_loop

import pumice

ROWS = {0: torch.export.Dim("rows", min=2, max=64)}


def put(x, index, value):
    x = x.clone()
    x[index] = value
    return x


def test_masks_select_some_none_and_all():
    x = torch.randn(5, 3)
    check_each(
        {"x": x},
        lambda x: (x > 0).nonzero(),
        lambda x: x[x > 0] * 2,
        lambda x: (x[x[:, 0] > 0] @ x.T, x[:, x[0] > 0].sum(1)),
        lambda x: torch.where(x > 0),
        lambda x: x.masked_select(x[0] > 0),
        lambda x: put(x, (x[:, 1] > 0, torch.tensor([2])), 7.0),
        lambda x: torch.nonzero_static(x > 0, size=4, fill_value=-3),
        then=[{"x": -x.abs()}, {"x": x.abs()}],
    )


def test_masks_with_sizes_that_vary():
    check_each(
        {"x": torch.randn(5, 3)},
        lambda x: (x > 0).nonzero(),
        lambda x: x[x[:, 0] > 0].softmax(0),
        dynamic={"x": ROWS},
        then=[{"x": torch.randn(8, 3)}, {"x": torch.randn(60, 3)}],
    )


def test_other_sizes_from_data():
    check_each(
        {"n": torch.tensor([3, 0, 3, 3, 1, 5])},
        lambda n: torch.repeat_interleave(n),
        lambda n: n.unique(return_inverse=True, return_counts=True),
        lambda n: n.unique_consecutive(return_counts=True),
        lambda n: n.bincount(minlength=2),
        then=[{"n": torch.tensor([4, 4, 4, 4, 4, 4])}],
    )


def test_items():
    def window(x, n):
        length = n.item()
        torch._check(length >= 0)
        torch._check(length <= 6)
        return x[:length], torch.arange(length)

    program = check_each(
        {"x": torch.randn(6), "n": torch.tensor(4), "k": torch.tensor([-7])},
        window,
        lambda x, k: (x * k.item(), k.item() // 2, k.item() % 3, 20 // k.item()),
        lambda x: (x * (x.sum().item() / 3 + 1), x[0].item()),
        lambda x: x * torch.sym_int(x[0].item() * 10),
        lambda x: x * torch.sym_ite((x[1] > 0).item(), 3, 5),
        then=[{"n": torch.tensor(0), "k": torch.tensor([9]), "x": torch.randn(6)}],
    )
    inputs = {"x": torch.randn(6), "n": torch.tensor(7), "k": torch.tensor([1])}
    with pytest.raises(pumice.Error, match="<= 6"):
        program(inputs)
    with pytest.raises(pumice.Error, match=r"input \w+_k is 1099511627776.*2147483647"):
        program(inputs | {"n": torch.tensor(2), "k": torch.tensor([1 << 40])})
    assert program(inputs | {"n": torch.tensor(2)})[0][1].tolist() == [0, 1]


def test_only_a_computed_item_takes_a_step_of_the_host():
    x, k = torch.randn(6), torch.tensor([3])
    program = pumice.compile(lambda x, k: x * k[0].item(), (x, k))
    assert torch.equal(program(x, k * 2), x * 6)
    assert "Stage" not in program.describe()
    program = pumice.compile(lambda x, k: x * (k + 1).item(), (x, k))
    assert torch.equal(program(x, k), x * 4)
    with pytest.raises(pumice.Error, match=r"aten\.item.*2147483647"):
        program(x, k << 40)


def test_floats_from_sizes_and_items_need_no_host():
    program = check_each(
        {"x": torch.randn(5, 3)},
        lambda x: x * x.shape[0] ** -0.5 + x.shape[0] ** 1.3,
        lambda x: x * torch.sym_max(x.shape[0] / 7, 1.0) - torch.sym_sqrt(x.shape[0]),
        lambda x: x / x.abs().max().item(),
        lambda x: x * torch.sym_ite((x.shape[0] > 3) & (x.shape[0] < 9), x.shape[0], -x.shape[0]),
        lambda x: x + (x.shape[0] ** 2 >> 1),
        dynamic={"x": ROWS},
        then=[{"x": torch.randn(10, 3)}],
    )
    assert "Stage" not in program.describe()


def test_a_size_is_truncated_in_double_precision():
    # 50 * 0.58 is just below 29, but not in float32.
    check_each(
        {"x": torch.randn(5, 3)},
        lambda x: torch.ones(torch.sym_int(x.shape[0] * 0.58)),
        dynamic={"x": {0: torch.export.Dim.DYNAMIC}},
        then=[{"x": torch.randn(50, 3)}],
    )


def test_arithmetic_that_pytorch_cannot_save():
    def model(x):
        n = x.shape[0]
        numbers = (
            math.floor((7 - n) / 3),
            math.ceil((7 - n) / 3),
            abs(n - 7),
            torch.sym_sum([n, n, 2]),
        )
        return F.pad(x, (0, math.ceil(n / 3))), numbers

    program = check(model, torch.randn(5), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    for x in (torch.randn(9), torch.randn(10)):
        assert_same(program(x), model(x))


def test_scalars_and_empty_tensors():
    check_each(
        {"x": torch.randn(4), "none": torch.randn(0, 3), "one": torch.tensor(2.0)},
        lambda none: (none.nonzero(), none[none > 0], none.unique()),
        lambda one: (one.nonzero(), one.masked_select(one > 0)),
        lambda x: (x / 0 * 0).nonzero(),
        then=[{"one": torch.tensor(0.0)}],
    )


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(3, 3), nn.Linear(3, 3)

    def forward(self, x):
        def inner(x):
            return torch.cond(x.shape[0] > 4, lambda x: self.b(x), lambda x: x - 1, (x,))

        y = torch.cond(x.sum() > 0, lambda x: self.a(x), inner, (x,))
        picked = torch.cond(x[0, 0] > 0, lambda y: y[y[:, 0] > 0], lambda y: y[:2] * 2, (y,))
        return y, picked + 1


def test_cond():
    model = Branching()
    program = load_plain(model, (torch.randn(6, 3),), ({0: torch.export.Dim.DYNAMIC},))
    for x in (torch.rand(6, 3), -torch.rand(6, 3), -torch.rand(3, 3)):
        y = model.a(x) if x.sum() > 0 else model.b(x) if len(x) > 4 else x - 1
        assert_same(program(x), (y, (y[y[:, 0] > 0] if x[0, 0] > 0 else y[:2] * 2) + 1))


def test_while_loop():
    def model(x, limit):
        step = x.abs() + 0.5

        def body(i, a, b):
            return i + 1, b + step, torch.cond(i % 2 == 0, lambda a: a * 2, lambda a: a + 1, (a,))

        return while_loop(lambda i, a, b: i < limit, body, (torch.tensor(0), x, -x))

    x = torch.randn(4)
    program = pumice.compile(model, (x, torch.tensor(3)))
    for limit in (3, 0, 8):
        a, b = x, -x
        for i in range(limit):
            a, b = b + x.abs() + 0.5, a * 2 if i % 2 == 0 else a + 1
        assert_same(program(x, torch.tensor(limit)), (torch.tensor(limit), a, b))


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.randn(4))

    def forward(self, x, index):
        row = x[0]
        self.seen.add_(row)
        picked = x[x > 0]
        x.mul_(2)
        self.seen[:2] += picked.sum()
        return picked, row + self.seen[index]


def test_buffers_views_and_inputs_last_across_a_wait():
    model, index = Counting(), torch.tensor([3])
    program = pumice.compile(copy.deepcopy(model), (torch.randn(3, 4), index))
    for on_device in (False, True, False):
        x = torch.randn(3, 4)
        ours = pumice.asarray(x) if on_device else x.clone()
        results = [*program(ours, index), ours]
        if on_device:
            results = [torch.from_numpy(result.numpy()) for result in results]
        assert_same(results, [*model(x, index), x])
        # A failed call changes nothing.
        with pytest.raises(pumice.Error, match="out of range"):
            program(x, torch.tensor([4]))
    assert "the host finds" in program.describe()


def test_an_assertion_on_the_gpu():
    def model(x):
        torch._assert_async((x > 0).all(), "x must be positive")
        return x + 1

    program = check(model, torch.rand(4))
    with pytest.raises(pumice.Error, match="x must be positive"):
        program(-torch.rand(4))


def test_random_numbers_differ_between_calls_and_are_refused_in_loops():
    program = pumice.compile(lambda x: torch.rand_like(x[x > 0]), torch.ones(8))
    assert not torch.equal(program(torch.ones(8)), program(torch.ones(8)))

    def loop(x):
        return while_loop(lambda x: x.sum() < 9, lambda x: (x + torch.rand_like(x),), (x,))

    with pytest.raises(pumice.UnsupportedError, match="random"):
        pumice.compile(loop, torch.ones(2))


def test_autocast():
    def model(x, weight):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            y = F.linear(x, weight).relu()
            return y, y @ weight + x

    check(model, torch.randn(5, 8), torch.randn(6, 8), tolerance=1.6e-2)


def test_autocast_of_operands_whose_dtypes_differ():
    def model(x, weight):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            y = F.conv1d(x, weight[:5, :5, None])
            scaled = y * torch.tensor(3.0)
            attended = F.scaled_dot_product_attention(y[None], x[None], y[None])
            normed = F.layer_norm(y, (8,), weight[0])
            mixed = torch.cat([y, x]), F.mse_loss(y, x), torch.addmm(x[:, :6], y, weight.T)
            return scaled, attended, normed, *mixed, y.softmax(0, dtype=torch.float32)

    check(model, torch.randn(5, 8), torch.randn(6, 8), tolerance=1.6e-2)

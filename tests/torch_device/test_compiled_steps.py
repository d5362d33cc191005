"""torch.compile in the caller's memory, with writes, optimizers and primitives."""

import copy
import gc
import importlib
from functools import partial

import pytest
import torch
from beside_cpu import WAYS, check, compiled, counted
from checks import assert_same
from torch import nn

prims = torch.ops.prims
pytestmark = pytest.mark.filterwarnings("error:a graph runs in PyTorch")


def test_a_step_that_repeats_copies_and_records_nothing():
    model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 4)).vulkan()
    x, fast = torch.randn(8, 16, device="vulkan"), compiled(model)

    def step():
        y = fast(x)
        torch.autograd.grad(y, list(model.parameters()), y)

    for _ in range(3):
        gc.collect()  # What it frees changes the buffers of the next step.
        step()
    assert counted("bytes_copied", step) == 0
    assert counted("dispatches_recorded", step) == 0


@pytest.mark.parametrize("view", [lambda x: x[:, 64:128], lambda x: x[0].expand(3, -1).t()])
def test_inputs_with_gaps_are_read_where_they_lie(view):
    x = torch.randn(5, 192)
    fast, ours = compiled(lambda x: x.sin()), view(x.vulkan())
    for _ in range(2):
        assert_same(fast(ours).cpu(), view(x).sin())
    assert counted("dispatches_recorded", lambda: fast(ours)) == 0


def test_results_outlive_later_calls():
    fast = compiled(lambda x: x * 2 + 1)
    results = [fast(torch.full((5,), i, device="vulkan")) for i in range(40)]
    assert [x[0].item() for x in results] == list(range(1, 81, 2))


def swap(a, b):
    old = a.clone()
    a.copy_(b)
    b.copy_(old)
    return old


def mix(a, b):
    before = a * b
    a.add_(b.t())
    b.mul_(a).sub_(before.sum(0))
    return before, a + 1, b


def shift(a, b):
    a.copy_(a.roll(1, 0) + b)
    b[1:].add_(a[:-1])
    return a.sum()


@WAYS
@pytest.mark.parametrize("function", [swap, mix, shift])
@pytest.mark.parametrize(
    "view", [lambda x: x[0], lambda x: x[1].t(), lambda x: x.view(5, 10)[:, ::2]]
)
def test_writes_to_inputs(way, function, view):
    check(function, view(torch.randn(2, 5, 5)), view(torch.randn(2, 5, 5)), way=way)


@pytest.mark.parametrize(
    "kind",
    [
        torch.optim.AdamW,
        partial(torch.optim.Adam, foreach=False, amsgrad=True),
        partial(torch.optim.SGD, momentum=0.9, weight_decay=0.1),
        torch.optim.RMSprop,
    ],
)
def test_an_optimizer_compiles(kind):
    torch.compiler.reset()
    theirs = nn.ParameterList([torch.randn(3, 4), torch.randn(50), torch.randn(())])
    ours = copy.deepcopy(theirs).vulkan()
    steps = torch.compile(kind(ours, lr=0.01).step, backend="pumice"), kind(theirs, lr=0.01).step
    for _ in range(4):
        for own, other in zip(ours, theirs, strict=True):
            other.grad = torch.randn_like(other)
            own.grad = other.grad.vulkan()
        for step in steps:
            step()
    assert_same([x.cpu() for x in ours], list(theirs))


@WAYS
@pytest.mark.parametrize(
    "function",
    [
        lambda x: prims.fma(x, x, x),
        lambda x: prims.convert_element_type(x, torch.float16),
        lambda x: prims.collapse(x, 0, 1),
        lambda x: prims.iota(
            4, start=1, step=2, dtype=torch.int64, device=x.device, requires_grad=False
        ),
        lambda x: prims.sum(prims.div(prims.rev(x, [1]), prims.exp(x)), [0]),
        lambda x: prims.where(prims.lt(x, prims.neg(x)), x, prims.fill(x, 2.0)),
        lambda x: prims.copy_strided(x, [1, 3]),
        lambda x: prims.var(prims.cat([x, x], 0), [0], correction=1),
    ],
)
def test_primitives(way, function):
    importlib.import_module("torch._inductor.inductor_prims")
    check(function, torch.randn(3, 4), way=way)

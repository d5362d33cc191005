"""Convolutions keep their weights and results channels last, which no user may notice."""

import copy
import io
import random

import pytest
import torch
from beside_cpu import check, counted
from checks import assert_same
from torch import nn
from torch.nn import functional

STEPS = [
    lambda x: x[:, 1:],
    lambda x: x[..., ::2],
    lambda x: x[-1:],
    lambda x: x.transpose(1, -1),
    lambda x: x.flatten(-2).unsqueeze(0),
    lambda x: x.reshape(1, 2, -1) if x.numel() % 2 == 0 else x,
    lambda x: x.unfold(-1, 1, 1).squeeze(-1),
    lambda x: x.view(torch.int32).view(torch.float32),
    lambda x: x.mul_(2),
    lambda x: x.copy_(x.flip(1)),
    lambda x: x.clone(),
    lambda x: x + torch.ones_like(x),
    lambda x: torch.cat([x, x], 1),
    lambda x: torch.tensor(x.tolist(), device=x.device),
]


@pytest.mark.parametrize("seed", range(24))
def test_views_and_writes(seed):
    choices = random.Random(seed)
    rank, steps = choices.choice([1, 2, 2, 3]), choices.choices(STEPS, k=4)
    convolve = getattr(functional, f"conv{rank}d")

    def function(x, weight):
        y = convolve(x, weight)
        seen = [weight if seed % 3 == 0 else y]
        for step in steps:
            seen.append(step(seen[-1]))
        return y, convolve(x, weight), *seen

    check(
        function,
        torch.randint(4, (2, 6, *[5] * rank)).float(),
        torch.randint(4, (8, 6, *[2] * rank)).float(),
    )


def test_a_weight_is_packed_once():
    layer, x = nn.Conv2d(8, 8, 3, padding=1), torch.randn(1, 8, 6, 6)
    ours = copy.deepcopy(layer).vulkan()
    with torch.no_grad():
        y = x.vulkan()
        before = torch.vulkan.memory_allocated()
        assert counted("dispatches_recorded", lambda: ours(y)) == 2
        assert torch.vulkan.memory_allocated() == before
        for change in (
            lambda w: w.mul_(2),
            lambda w: w.data[1].zero_(),
            lambda w: w.view(-1)[::5].fill_(1),
        ):
            assert counted("dispatches_recorded", lambda: ours(y)) == 1
            change(layer.weight)
            change(ours.weight)
            assert_same(ours(y).cpu(), layer(x))


def test_storages_and_files_have_the_order_of_the_strides():
    weight = torch.randn(4, 4, 3, 3)
    for read in (
        lambda x: torch.empty(0).set_(x.untyped_storage().cpu()),
        lambda x: x.resize_(200)[:144].cpu(),
        lambda x: copy.deepcopy(x).cpu(),
        saved_and_loaded,
        torch.compile(lambda x: x * 1, backend="pumice"),
    ):
        ours = weight.vulkan()
        functional.conv2d(ours, ours)
        assert read(ours).cpu().flatten().equal(weight.flatten())


def saved_and_loaded(x):
    file = io.BytesIO()
    torch.save(x, file)
    return torch.load(io.BytesIO(file.getvalue()), map_location="cpu")

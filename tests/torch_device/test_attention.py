"""Flash attention with its backward pass."""

from functools import partial

import pytest
import torch
from beside_cpu import WAYS, check_gradients, compiled
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as attention

from pumice._fused import _attention


def operands(queries, keys, heads=(2, 2), head=16, width=16, dtype=torch.float32):
    sizes = (queries, heads[0], head), (keys, heads[1], head), (keys, heads[1], width)
    return [torch.randn(2, *size).to(dtype).transpose(1, 2) for size in sizes]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("sizes", "causal"),
    [
        ((70, 70), True),
        ((37, 150, (6, 2), 24, 40), False),
        ((150, 37, (4, 1), 10, 6), True),
        ((1, 90, (4, 2)), False),
    ],
)
def test_gradients(sizes, causal, dtype, monkeypatch):
    monkeypatch.setattr(_attention, "_LITTLE_WORK", 0)
    function = partial(attention, is_causal=causal, enable_gqa=True, scale=0.3)
    check_gradients(function, *operands(*sizes, dtype=dtype))


@pytest.mark.parametrize("sizes", [(33, 45), (2, 1, 1, 45), (2, 2, 33, 45)])
@pytest.mark.parametrize("additive", [False, True])
def test_masks_that_hide_whole_rows(sizes, additive):
    mask = torch.rand(sizes) > 0.4
    mask[1] = False
    if additive:
        mask = torch.randn(sizes).masked_fill(~mask, -torch.inf)

    def function(query, key, value):
        return attention(
            query, key, value, mask.to(query.device, query.dtype if additive else None)
        )

    check_gradients(function, *operands(33, 45))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("batch", [(400,), (2, 4)])
def test_sharp_attention(dtype, batch):
    check_gradients(
        attention, *(torch.empty(*batch, n, 8).uniform_(-9, 9).to(dtype) for n in (7, 6, 6))
    )


def test_a_result_may_change_where_it_may_on_the_cpu():
    check_gradients(lambda *x: attention(*x).mul_(2), *torch.randn(3, 2, 5, 8))
    check_gradients(lambda *x: attention(*x).mul_(2), *operands(5, 5, width=8))


def test_a_mask_with_a_gradient():
    check_gradients(attention, *operands(9, 12), torch.randn(2, 9, 12))


@WAYS
def test_grouped_and_causal(way):
    function = partial(attention, is_causal=True, enable_gqa=True)
    check_gradients(lambda *x: function(*x), *operands(40, 40, (4, 2)), way=way)


def test_second_derivatives():
    with sdpa_kernel(SDPBackend.MATH):
        check_gradients(partial(attention, is_causal=True), *operands(9, 9), order=2)


@pytest.mark.parametrize(("way", "order"), [("eager", 1), ("eager", 2), ("compiled", 1)])
def test_dropout_drops_the_same_weights_in_both_passes(way, order):
    query, key, _ = operands(50, 32, (4, 2))
    # The result is then the weights themselves.
    value = torch.eye(32).repeat(2, 2, 1, 1)
    seen = []

    def dropping(*inputs):
        result = attention(*inputs, dropout_p=0.25, enable_gqa=True)
        seen.append(result.detach())
        return result

    def truth(query, key, value):
        key, value = key.repeat_interleave(2, 1), value.repeat_interleave(2, 1)
        return ((query @ key.mT / 4).softmax(3) * (seen[0].cpu() != 0) / 0.75) @ value

    check_gradients(dropping, query, key, value, way=way, order=order, truth=truth)
    kept = (seen[0] != 0).float().cpu()
    assert kept.mean() == pytest.approx(0.75, abs=0.02)
    for axis in range(4):
        alike = kept * kept.roll(1, axis)
        assert alike.mean() == pytest.approx(0.75**2, abs=0.03)


def test_dropout_follows_the_seed():
    inputs = [x.vulkan() for x in operands(20, 20)]
    results = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        results.append(attention(*inputs, dropout_p=0.5))
    assert results[0].equal(results[1])
    assert not results[0].equal(results[2])


def peak_bytes(function, length):
    x = torch.randn(1, 1, length, 8, device="vulkan", requires_grad=True)
    torch.vulkan.reset_peak_memory_stats()
    before = torch.vulkan.memory_allocated()
    function(x).sum().backward()
    assert x.grad.isfinite().all()
    return torch.vulkan.max_memory_allocated() - before


@pytest.mark.parametrize("way", ["eager", "compiled"])
@pytest.mark.parametrize("longest", [2048, pytest.param(10240, marks=pytest.mark.slow)])
def test_memory_grows_as_the_length_does(way, longest):
    def function(x):
        return attention(x, x, x, dropout_p=0.1, is_causal=True)

    short, long = (
        peak_bytes(function if way == "eager" else compiled(function), n) for n in (1024, longest)
    )
    assert short < 1024 * 1024
    assert long <= short * longest / 1024 * 1.15

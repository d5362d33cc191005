"""Calls of random large sizes, whose size classes are narrow and whose kernels are tiled."""

import random

import pytest
import torch
from beside_cpu import check_gradients
from torch.nn import functional


def size(choices, low, high):
    step = choices.choice([1, 1, 4, 8, 32, 128])
    return max(choices.randint(low, high) // step, 1) * step


def linear(choices):
    m, n, k = (size(choices, 300, 1500) for _ in range(3))
    return functional.linear, (2, m // 2, k), (n, k), (n,)


def transposed_product(choices):
    m, n, k = size(choices, 500, 700), size(choices, 500, 700), size(choices, 1000, 5000)
    return lambda a, b: a.t() @ b, (k, m), (k, n)


def parts(choices):
    rows, columns, start = (
        size(choices, 900, 3000),
        size(choices, 900, 2000),
        choices.randint(0, 16),
    )
    axis = choices.randint(0, 1)

    def function(x, y):
        return torch.cat([x[:, start:].t().softmax(axis), x[:, ::2].t() * y])

    return function, (rows, columns), (rows,)


def layer_norm(choices):
    width = size(choices, 200, 1100)
    sizes = (size(choices, 1000, 6000), width), (width,), (width,)
    return lambda x, *rest: functional.layer_norm(x, (width,), *rest), *sizes


def convolution(choices):
    ins, outs, side = 8 * choices.randint(1, 9), size(choices, 16, 80), choices.randint(20, 60)
    kernel, stride = choices.choice([1, 3]), choices.choice([1, 2])

    def function(x, weight):
        y = functional.conv2d(x, weight, stride=stride, padding=kernel // 2)
        return functional.batch_norm(y, None, None, training=True)

    return function, (12, ins, side, side + 1), (outs, ins, kernel, kernel)


def attention(choices):
    queries, keys = size(choices, 300, 900), size(choices, 300, 900)
    head, groups, causal = (
        choices.choice([40, 64, 128]),
        choices.choice([1, 2, 4]),
        choices.random() < 0.5,
    )

    def function(*inputs):
        heads = (x.transpose(1, 2) for x in inputs)
        return functional.scaled_dot_product_attention(*heads, is_causal=causal, enable_gqa=True)

    return function, (2, queries, 4, head), *[(2, keys, groups, head)] * 2


def cross_entropy(choices):
    sizes = size(choices, 100, 700), size(choices, 3000, 9000)
    target = torch.randint(sizes[1], sizes[:1])
    return lambda x: functional.cross_entropy(x, target.to(x.device), reduction="none"), sizes


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 9))]
)
@pytest.mark.parametrize(
    "case", [linear, transposed_product, parts, layer_norm, convolution, attention, cross_entropy]
)
def test_results_and_gradients(case, seed):
    function, *sizes = case(random.Random(seed))
    dtype = (torch.float32, torch.float16, torch.bfloat16)[seed % 3]
    check_gradients(function, *(torch.randn(one).to(dtype) for one in sizes))

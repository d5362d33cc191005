"""Look-alikes of the patterns that passes rewrite, for which the rewrite would be wrong."""

import pytest
import torch
import torch.nn.functional as F
from cases import check_each
from checks import check
from torch import nn

LOWEST = torch.finfo(torch.float32).min
KEYS = 80  # Several tiles, so that the first rows could skip some.


def future(queries=KEYS):
    return torch.arange(KEYS) > torch.arange(queries)[:, None]


def attend(q, k, v, masked):
    return masked(q @ k.mT).softmax(-1) @ v


@pytest.mark.parametrize("queries", [KEYS, 3])
def test_padding_under_a_causal_mask(queries):
    def padded_then_causal(padding, causal):
        return lambda q, k, v, keep: attend(
            q,
            k,
            v,
            lambda s: s.masked_fill(keep == 0, padding).masked_fill(future(queries), causal),
        )

    def added(fill):
        return lambda q, k, v, keep: attend(
            q, k, v, lambda s: s + (1 - keep) * fill + torch.where(future(queries), fill, 0)
        )

    keep = torch.ones(2, 1, KEYS)
    keep[0, :, :20] = 0
    q, (k, v) = torch.randn(2, queries, 8), torch.randn(2, 2, KEYS, 8)
    program = check_each(
        {"q": q, "k": k, "v": v, "keep": keep},
        padded_then_causal(-1e9, -1e9),
        padded_then_causal(LOWEST, LOWEST),
        padded_then_causal(-torch.inf, LOWEST),
        padded_then_causal(LOWEST, -torch.inf),
        padded_then_causal(-torch.inf, -torch.inf),
        added(-1e12),
        added(LOWEST),
    )
    assert program.describe().count(" attention 2 of ") == 7


def test_scores_that_outweigh_a_finite_fill():
    q, k, v = torch.randint(-3, 4, (3, KEYS, 8)).float()
    check_each(
        {"q": q * 256, "k": k * 256, "v": v},
        lambda q, k, v: attend(q, k, v, lambda s: s.masked_fill(future(), -65504)),
        lambda q, k, v: attend(q, k, v, lambda s: s + torch.where(future(), -(2.0**17), 0)),
        lambda q, k, v: attend(q, k, v, lambda s: (s - 2.0**40).masked_fill(future(), -1e9)),
    )


@pytest.mark.parametrize("fill", [-torch.inf, LOWEST])
def test_a_causal_mask_still_skips_keys(fill):
    """What is skipped does not show in the result, unless it is NaN."""
    q, k, v = torch.randn(3, KEYS, 8)
    program = check(lambda *qkv: attend(*qkv, lambda s: s.masked_fill(future(), fill)), q, k, v)
    whole = program(q, k, v)
    v[-1] = torch.nan
    assert torch.equal(program(q, k, v)[:8], whole[:8])


def test_casts_in_attention_are_kept():
    # Eighths keep the scores exact, so that both sides round them alike.
    q, k = torch.randint(-40, 41, (2, 20, 8)) / 8
    check_each(
        {"q": q, "k": k, "v": torch.randn(20, 8), "level": torch.zeros(20, 8)},
        lambda q, k, v: attend(q, k, v, lambda s: s.bfloat16().float()),
        lambda level, k, v: (level @ k.mT).softmax(-1).bfloat16().float() @ v,
        lambda q, k, v: attend(q * 2.0**70, k * 2.0**-70, v, lambda s: s),
    )


def test_float32_next_to_float16_is_not_rounded(caps):
    def attend_wide(q, k, v):
        return F.scaled_dot_product_attention(q * 1e5, k / 1e5, v).half()

    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(32, 32).half())
            self.scales = nn.Parameter(torch.full((32,), 6e4).half())

        def forward(self, x, y, q, k, v):
            return (
                (x.float() * 1e5) @ y.float(),
                x.float() @ (self.weight.float() * 1e5),
                (x @ self.weight).half().float().sign() * self.scales.float(),
                (x.float() @ self.weight.float()) * self.scales.float(),
                attend_wide(q, k, v),
            )

    check(Scaled(), *torch.randn(2, 32, 32).half(), *torch.randn(3, 1, 20, 16))


@pytest.mark.parametrize("precision", ["native", "fp16"])
def test_scales_that_cannot_go_into_weights(precision):
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = nn.Parameter(torch.randint(1, 9, (5, 16, 8)) / 8)
            self.weights.data[:, 0] *= -1
            self.weights.data[3] *= 2.0**40
            self.weights.data[4] *= 2.0**-40
            values = [torch.inf, 0, -2, 2.0**100, 2.0**-100]
            self.scales = nn.Parameter(torch.tensor(values)[:, None].repeat(1, 8))

        def forward(self, x):
            sizes = [1, 1, 1, 2.0**-60, 2.0**60]
            return [(x * s) @ self.weights[i] * self.scales[i] for i, s in enumerate(sizes)]

    check(Scaled(), torch.randint(1, 9, (12, 16)) / 8, precision=precision)


def test_signed_zeros_survive_simplification():
    check_each(
        {"x": torch.tensor([0.0, -0.0, 1.0])},
        lambda x: (x - -0.0).signbit(),
        lambda x: (x - 0.0).signbit(),
        lambda x: F.pad(x, (1, 1), value=-0.0).signbit(),
    )


def test_a_zero_point_that_is_no_integer(caps):
    class Quantized(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("codes", torch.randint(16, (24, 2, 32), dtype=torch.uint8))
            self.register_buffer("zeros", 7 + torch.rand(24, 2, 1))
            self.register_buffer("scales", 1 + torch.rand(24, 2, 1))

        def forward(self, x):
            weight = ((self.codes.float() - self.zeros) * self.scales).flatten(1)
            return F.linear(x, weight), F.linear(x[:1] + 1, weight)

    check(Quantized(), torch.rand(20, 64), precision="fp16", tolerance=2e-3)

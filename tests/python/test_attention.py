import pytest
import torch
import torch.nn.functional as F
from checks import assert_same, check
from torch import nn

import pumice

attention = F.scaled_dot_product_attention
# Rounding queries, keys, values and weights to fp16 costs a few times 2^-11 each.
PRECISIONS = [("native", 1e-5), ("fp16", 4e-3)]


def heads(batch, count, length, size):
    return torch.randn(batch, count, length, size)


@pytest.mark.parametrize(("precision", "tolerance"), PRECISIONS)
def test_masks_causality_and_groups(caps, precision, tolerance):
    def variants(q, k, v, allowed, bias):
        return (
            attention(q, k[:, :1], v[:, :1], is_causal=True, scale=0.3),
            attention(q, k, v, attn_mask=allowed, enable_gqa=True),
            attention(q[:, :2], k, v[..., :5], attn_mask=bias),
        )

    allowed = torch.rand(2, 1, 19, 70) > 0.5
    allowed[0, 0, 3] = False  # PyTorch answers with zeros.
    allowed[1, 0, 5, :66] = False  # The first tiles of keys are masked altogether.
    inputs = heads(2, 4, 19, 24), heads(2, 2, 70, 24), heads(2, 2, 70, 24)
    program = check(
        variants, *inputs, allowed, torch.randn(19, 70), precision=precision, tolerance=tolerance
    )
    assert program.stats.dispatches == 3


@pytest.mark.parametrize(("precision", "tolerance"), PRECISIONS)
@pytest.mark.parametrize("size", [40, 160, 300, 512, 520])
def test_heads_of_any_size(caps, size, precision, tolerance):
    inputs = [heads(1, 1, length, size) for length in (19, 45, 45)]
    program = check(attention, *inputs, precision=precision, tolerance=tolerance)
    assert (program.stats.dispatches == 1) == (size <= 512)


@pytest.mark.parametrize(("precision", "tolerance"), PRECISIONS)
def test_scores_that_keep_growing(caps, precision, tolerance):
    q, k, v = (
        torch.ones(1, 1, 20, 8),
        torch.arange(300.0)[:, None].repeat(1, 1, 1, 8),
        heads(1, 1, 300, 8),
    )
    q[0, 0, ::2] *= 0.125
    check(attention, q, k / 4, v, precision=precision, tolerance=tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("kind", ["bool", "lowest", "window"])
def test_blocks_that_a_mask_empties_are_skipped(caps, kind, dtype):
    places = torch.arange(1100)
    allowed = (places[:140, None] * 7 - places).abs() < 30
    allowed[5] = False  # With a finite fill, such a row has all keys alike.

    def masked(q, k, v, mask):
        if kind == "window":
            keys = torch.arange(1100)
            mask = (keys[:140, None] * 7 - keys + q.new_zeros((), dtype=torch.long)).abs() < 30
        return attention(q, k, v, attn_mask=mask)

    lowest = torch.zeros(140, 1100, dtype=dtype).masked_fill(~allowed, torch.finfo(dtype).min)
    inputs = [heads(1, 2, length, 8).to(dtype) for length in (140, 1100, 1100)]
    program = check(masked, *inputs, lowest if kind == "lowest" else allowed)
    assert "skipping" in program.describe()


def test_any_length_without_keeping_the_scores():
    class Causal(nn.Module):
        def forward(self, x):
            return attention(x, x * 2, x, is_causal=True)

    length = torch.export.Dim("length", min=1, max=600)
    program = check(Causal(), heads(1, 2, 40, 8), dynamic_shapes=({2: length},))
    for tokens in (1, 33, 600):
        x = heads(1, 2, tokens, 8)
        assert_same(program(x), Causal()(x))
    assert program.stats.arena_bytes < 600 * 600


def test_dropout_zeroes_some_weights_and_scales_the_rest():
    q, k, identity = heads(1, 4, 32, 8), heads(1, 4, 32, 8), torch.eye(32).repeat(1, 4, 1, 1)
    program = pumice.compile(lambda *qkv: attention(*qkv, dropout_p=0.25), (q, k, identity))
    weights = program(q, k, identity)
    kept = weights != 0
    assert 0.7 < kept.float().mean() < 0.8
    assert_same(weights[kept], attention(q, k, identity)[kept] / 0.75)


class SpelledOut(nn.Module):
    def __init__(self):
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(32, 32) for _ in range(4))

    def forward(self, x, mask):
        q, k, v = (p(x).unflatten(2, (4, 8)).transpose(1, 2) for p in self.projections[:3])
        weights = (q @ k.transpose(2, 3) / 8**0.5 + mask).softmax(-1)
        return self.projections[3]((weights @ v).transpose(1, 2).flatten(2))


def test_spelled_out_attention_and_its_projections_are_merged():
    mask = torch.randn(2, 1, 21, 21)
    mask[1, 0, 4] = -torch.inf  # Spelled out, such a row is NaN.
    program = check(SpelledOut(), torch.randn(2, 21, 32), mask)
    assert program.stats.dispatches == 3

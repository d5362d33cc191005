"""What precision="fp16" must leave in float32, and what it must still narrow."""

import pytest
import torch
import torch.nn.functional as F
from cases import check_each
from checks import assert_same, check
from torch import nn

LOWEST = torch.finfo(torch.float32).min
# Rounding the operands and the results of two layers costs a few times 2^-11.
HALF = 4e-3


class Holding(nn.Module):
    """Calls `function` with itself first, where it finds the tensors as buffers."""

    def __init__(self, function, **tensors):
        super().__init__()
        self.function = function
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)

    def forward(self, *args):
        return self.function(self, *args)


def check_half(function, *args, tolerance=HALF, **tensors):
    return check(Holding(function, **tensors), *args, precision="fp16", tolerance=tolerance)


def hidden_keys():
    hidden = torch.rand(20, 20) < 0.4
    hidden[3] = True
    return hidden


def weight(rows=16, columns=16):
    return torch.randn(rows, columns) / rows**0.5


@pytest.mark.parametrize("place", ["buffer", "parameter", "input"])
def test_masks_with_a_row_that_is_all_masked(place):
    def attend(m, q, k, v, *given):
        results = []
        for mask in given or (m.lowest, m.large, m.modest):
            weights = (q @ k.mT / 4 + mask).softmax(-1)
            results += [
                F.scaled_dot_product_attention(q, k, v, mask),
                (k @ q.mT / 4 + mask).softmax(-1) @ v,
                weights,
                weights @ v,
                ((q @ v.mT + mask).amax(-1) - mask.amax(-1)).clamp(-4, 4),
            ]
        return results

    fills = {"lowest": LOWEST, "large": -1e9, "modest": -1e4}
    masks = {name: hidden_keys() * fill for name, fill in fills.items()}
    model = Holding(attend, **(masks if place == "buffer" else {}))
    for name, mask in masks.items() if place == "parameter" else ():
        model.register_parameter(name, nn.Parameter(mask))
    # Quarters keep the scores exact, so that both sides round them alike beside a fill.
    q, k, v = torch.randint(-4, 5, (3, 1, 2, 20, 16)) / 4
    given = masks.values() if place == "input" else ()
    check(model, q, k, v, *given, precision="fp16", tolerance=HALF)


def test_values_after_a_fill(caps):
    def pooled(x, w, hidden):
        return (x @ w).masked_fill(hidden[:, :16], -1e9).amax(1, keepdim=True).expand(20, 16) @ w

    def twice(x, w, hidden):
        filled = (x @ w).masked_fill(hidden[:, :16], LOWEST)
        return filled.sigmoid().flip(0), filled.relu() @ w

    check_each(
        {"x": torch.randn(20, 16), "w": weight(), "hidden": hidden_keys()},
        lambda x, hidden: (x @ x.T / 8).masked_fill(hidden, -1e9).softmax(-1),
        lambda x, hidden: (x @ x.T / 8).masked_fill(hidden, -1e4).softmax(0),
        lambda x, hidden: (x @ x.T / 8 + hidden.float() * LOWEST).log_softmax(-1).exp(),
        lambda x, w, hidden: (x @ w).masked_fill(hidden[:, :16], 1e30).amin(1).clamp(max=9),
        pooled,
        twice,
        precision="fp16",
        tolerance=HALF,
    )


def test_tables_of_angles_and_positions(caps):
    def uses(m, p, x):
        h = x @ m.w
        return (
            m.angles[p].cos(),
            (m.angles[p].sin() * h) @ m.w,
            (m.steps[p].cumsum(1).sin() * h) @ m.w,
            ((m.times[p] - 4100).exp().clamp(max=2) * h) @ m.w,
            torch.where(m.ends[p] > 4170.5, h, 0) @ m.w,
            (m.cells[p].floor() % 7 * h) @ m.w,
            h.gather(0, m.places[p].long() - 4160) @ m.w,
            h.gather(1, m.ranks[p].argsort(1)) @ m.w,
            m.returned[p] - 4170,
        )

    names = "angles", "steps", "ends", "cells", "returned"
    tables = {name: 4160 + 20 * torch.rand(30, 16) for name in names}
    tables["steps"] = torch.randint(0, 8000, (30, 16)) / 2
    tables["times"] = 4098 + 3 * torch.rand(30, 16)
    tables["places"] = torch.randint(4160, 4180, (30, 16)).float()
    tables["ranks"] = torch.rand(30, 16).argsort(1) + 5000.0
    check_half(uses, torch.randint(30, (20,)), torch.randn(20, 16), w=weight(), **tables)


def test_matmuls_that_compute_angles_and_coordinates(caps):
    def features(m, points):
        moved = points @ m.a @ m.b
        return (points @ m.frequencies).cos() @ m.w, moved.floor(), (points @ m.b > 2050.5).float()

    whole = {name: torch.randint(-3, 4, (16, 16)).float() for name in ("a", "b")}
    points = torch.randint(0, 9000, (20, 16)) / 2
    check_half(features, points, frequencies=torch.randint(0, 9, (16, 16)) / 8, w=weight(), **whole)


@pytest.mark.parametrize("scale", [1e7, 1e-8])
def test_weights_and_constants_outside_the_range(caps, scale):
    def layers(m, x):
        return (
            x @ m.far,
            (x @ m.far).relu() @ m.back,
            x @ (m.w * scale),
            (x @ m.w * m.scales).relu() @ m.back,
            (x @ m.w * scale).relu() @ m.w,
            (x @ m.w + m.scales) @ m.w,
            F.embedding(x.argmax(1), m.far) @ m.back,
        )

    tensors = {"far": weight() * scale, "back": weight() / scale, "w": weight()}
    check_half(layers, torch.randn(20, 16), scales=(1 + torch.rand(16)) * scale, **tensors)


def test_small_values_that_a_logarithm_or_a_quotient_magnifies():
    def magnified(x, w):
        small = (x @ w - 16).sigmoid()
        return small.log().flip(0), (1 / small).flip(1)

    x, w = torch.randint(-4, 5, (20, 16)) / 4, torch.randint(-2, 3, (16, 16)) / 4
    check(magnified, x, w, precision="fp16", tolerance=HALF)


def test_state_that_holds_positions_stays_exact():
    def remember(m, x, slot):
        m.seen[slot] = x
        return m.seen - 4170, x / 4096 @ m.w

    model = Holding(remember, seen=torch.zeros(4, 16), w=weight())
    check(model, 4170 + torch.rand(4, 16), torch.randperm(4), precision="fp16", tolerance=HALF)


ACTIVATIONS = [nn.ReLU6, nn.LeakyReLU, nn.Hardswish, nn.GELU, nn.SiLU, nn.ELU]


def test_common_layers_are_still_narrowed():
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList(nn.Linear(64, 64, bias=False) for _ in range(7))
            self.activations = nn.ModuleList(kind() for kind in ACTIVATIONS)

        def forward(self, x):
            h = self.layers[-1](x)
            for layer, activation in zip(self.layers, self.activations, strict=False):
                h = activation(h + layer(F.layer_norm(h, [64])))
            return F.layer_norm(h, [64]).softmax(-1)

    model, x = Residual(), torch.randn(32, 64)
    program = check(model, x, precision="fp16", tolerance=HALF)
    assert program.stats.weight_bytes == 7 * 64 * 64 * 2
    # Only the input of the softmax and the output itself are float32.
    written = [dispatch.bytes for dispatch in program.profile(x) if dispatch.flops]
    assert max(written[1:]) <= (3 * 32 * 64 + 64 * 64) * 2 + 16
    assert_same(program(x), model(x).detach(), HALF)

"""weights="int8" and "int4"."""

import pytest
import torch
from checks import assert_same, relative_error
from torch import nn

import pumice

TOKENS = ({0: torch.export.Dim("rows", max=256)},)


def rms(x):
    return x.double().square().mean().sqrt().item()


def nearest(weight, bits):
    """Plain rounding at the same size: a scale for each row, or for each 32 weights."""
    groups = weight if bits == 8 else weight.reshape(-1, 32)
    step = groups.abs().amax(1, keepdim=True) / (2 ** (bits - 1) - 1)
    return ((groups / step).round() * step).reshape(weight.shape)


class Tied(nn.Module):
    def __init__(self, rows, depth):
        super().__init__()
        self.table = nn.Embedding(rows, depth)

    def forward(self, x):
        return self.table(
            torch.arange(len(self.table.weight)) + (x[0, 0] > 1e4)
        ), x @ self.table.weight.T


@pytest.mark.parametrize("weights", ["int8", "int4"])
@pytest.mark.parametrize("precision", ["native", "fp16"])
def test_every_kernel_sees_the_same_weights(caps, weights, precision):
    model = Tied(72, 96)
    program = pumice.compile(
        model, torch.randn(2, 96), dynamic_shapes=TOKENS, weights=weights, precision=precision
    )
    assert program.stats.weight_bytes < 72 * 96 * int(weights[3]) / 8 * 1.13 + 256
    for rows in (1, 3, 40):
        x = torch.randn(rows, 96)
        table, product = program(x)
        assert relative_error(table, model.table.weight) < (0.005 if weights == "int8" else 0.07)
        assert_same(product, x @ table.T, 1e-5 if precision == "native" else 2e-3)


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_rows_of_any_length_and_of_zeros(weights):
    model = Tied(13, 45)
    model.table.weight.data[3] = 0
    model.table.weight.data[4] *= 1e-7
    model.table.weight.data[5] = model.table.weight[5].abs() * 1e5
    x = torch.randn(1, 45)
    table, product = pumice.compile(model, x, weights=weights)(x)
    assert not table[3].any()
    for row, expected in zip(table, model.table.weight, strict=True):
        assert rms(row - expected) <= rms(expected) * (0.01 if weights == "int8" else 0.12)
    assert_same(product, x @ table.T)


@pytest.mark.parametrize(("columns", "depth"), [(1031, 96), (333, 1312), (5000, 32)])
def test_a_matvec_takes_its_columns_in_rounds(caps, columns, depth):
    model, x = Tied(columns, depth), torch.randn(1, depth)
    table, product = pumice.compile(model, x, weights="int4", precision="fp16")(x)
    assert_same(product, x @ table.T, 2e-3)


@pytest.mark.parametrize(
    "mask",
    [
        "",
        "emulated-fragments",
        pytest.param("large-gpu,emulated-fragments", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize(
    ("weights", "rows", "columns", "depth"),
    [
        ("int4", 3, 200, 1312),
        ("int8", 13, 72, 416),
        ("int4", 29, 136, 2080),
        ("int4", 100, 333, 96),
    ],
)
def test_a_few_rows_and_a_k_that_no_tile_divides(monkeypatch, mask, weights, rows, columns, depth):
    monkeypatch.setenv("PUMICE_CAPS", mask)
    model, x = Tied(columns, depth), torch.randn(rows, depth)
    table, product = pumice.compile(model, x, weights=weights, precision="fp16")(x)
    assert_same(product, x @ table.T, 2e-3)


@pytest.mark.parametrize("rows", [1, 40])
def test_sums_that_overflow_float16_on_the_way(caps, rows):
    model = nn.Linear(64, 48, bias=False)
    model.weight.data[:] = torch.tensor([1.0] * 32 + [-1.0] * 32)
    x = torch.full((rows, 64), 30_000.0)
    x[:, 0] = 20_000
    output = pumice.compile(model, x, weights="int4", precision="fp16")(x)
    assert_same(output, pumice.compile(model, x, weights="int4")(x), 1e-2)


@pytest.mark.parametrize("size", [1e-20, 1e-6, 1, 1e20])
def test_bfloat16_keeps_its_range_beside_int4(size):
    model = Tied(72, 96).bfloat16()
    for rows in (1, 3, 40):
        x = (torch.randn(rows, 96) * size).bfloat16()
        x[0, 0] = 0
        table, product = pumice.compile(model, x, weights="int4")(x)
        assert relative_error(product, x.double() @ table.double().T) < 1.6e-2


@pytest.mark.parametrize("weights", ["int8", "int4"])
@pytest.mark.parametrize("size", [1e-8, 1e5])
def test_bfloat16_weights_keep_their_range(weights, size):
    model, x = nn.Linear(96, 72, bias=False), torch.randn(40, 96).bfloat16().float()
    model.weight.data = (torch.randn(72, 96) * size).bfloat16().float()
    expected = pumice.compile(model, x, weights=weights)(x)
    narrowed = pumice.compile(model, x, weights=weights, precision="bf16")(x)
    own = pumice.compile(model.bfloat16(), x.bfloat16(), weights=weights)(x.bfloat16())
    assert max(relative_error(narrowed, expected), relative_error(own, expected)) < 1.6e-2


def test_int4_is_closer_than_rounding_to_nearest():
    model = Tied(72, 96)
    x = torch.randn(1, 96)
    table = pumice.compile(model, x, weights="int4")(x)[0]
    weight = model.table.weight
    assert rms(table - weight) < 0.8 * rms(nearest(weight, 4) - weight)


@pytest.mark.parametrize("bits", [8, 4])
def test_inputs_that_a_norm_makes_large_get_better_weights(bits):
    model = nn.Sequential(nn.LayerNorm(128), nn.Linear(128, 64, bias=False))
    model[0].weight.data[[5, 77]] = 100
    x = torch.randn(16, 128)
    output = pumice.compile(model, x, weights=f"int{bits}")(x)
    plain = model[0](x) @ nearest(model[1].weight, bits).T
    assert rms(output - model(x)) < 0.5 * rms(plain - model(x))


def test_transposed_sliced_and_merged_weights():
    class Several(nn.Module):
        def __init__(self):
            super().__init__()
            self.transposed = nn.Parameter(torch.randn(64, 40))
            self.joint = nn.Parameter(torch.randn(48, 64))

        def forward(self, x):
            return torch.cat([x @ self.transposed, *(x @ w.T for w in self.joint.chunk(2))], 1)

    model, x = Several(), torch.randn(5, 64)
    program = pumice.compile(model, x, weights="int8")
    assert_same(program(x), model(x), 0.02)
    assert program.stats.weight_bytes < 64 * 88 * 1.25


def test_other_tables_and_convolutions_stay_exact():
    table, filters = torch.randn(50, 32), torch.randn(8, 32, 1)

    def model(ids):
        return torch.conv1d(table[ids].T, filters)

    ids = torch.arange(20)
    assert_same(pumice.compile(model, ids, weights="int4")(ids), model(ids))


@pytest.mark.parametrize("weights", ["int8", "int4"])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_weights_that_are_not_finite_are_refused(weights, bad):
    model = Tied(72, 96)
    model.table.weight.data[1, 2] = bad
    with pytest.raises(pumice.Error, match=r"table\.weight has an element that is not finite"):
        pumice.compile(model, torch.randn(1, 96), weights=weights)

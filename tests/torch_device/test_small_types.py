"""float8, unsigned integers, and views of one type as another."""

import pytest
import torch
from checks import assert_same
from roads import ROADS, check_on
from torch import nn

import pumice

FLOAT8 = pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])


@ROADS
@FLOAT8
def test_every_float8_decodes_and_rounds_as_on_the_cpu(road, dtype):
    every = torch.arange(256, dtype=torch.uint8).view(dtype)
    finite = every.float()[every.float().isfinite()].sort().values
    ties = (finite[1:] + finite[:-1]) / 2
    around = torch.cat([finite, ties, ties.nextafter(finite[1:]), ties.nextafter(finite[:-1])])
    check_on(road, lambda a, b: (a.float(), a.bfloat16(), b.to(dtype)), every, around)


class Stored(nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.register_buffer("weight", torch.randn(256, 512).to(dtype))

    def forward(self, x):
        return nn.functional.linear(x, self.weight.to(x.dtype))


@FLOAT8
@pytest.mark.parametrize("rows", [1, 40])
def test_a_program_keeps_weights_in_float8(dtype, rows):
    model, x = Stored(dtype), torch.randn(rows, 512).half()
    program = pumice.compile(model, x)
    assert_same(program(x), model(x))
    assert program.stats.weight_bytes < 1.2 * model.weight.numel()
    assert program.stats.dispatches <= 2


@ROADS
def test_scaled_matmul(road):
    a, b = (torch.randn(32, 48).to(torch.float8_e4m3fn) for _ in range(2))
    check_on(
        road,
        lambda a, b, s, t: torch._scaled_mm(a, b.t(), s, t, out_dtype=torch.bfloat16),
        *(a, b, torch.tensor(0.5), torch.tensor(3.0)),
        truth=lambda a, b, s, t: (a.float() @ b.float().t() * s * t).bfloat16(),
    )


@ROADS
@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32])
def test_unsigned_integers(road, dtype):
    top = torch.iinfo(dtype).max
    x = torch.tensor([0, 1, top // 2 + 1, top]).to(dtype)
    check_on(road, lambda x: (x.long(), x.float(), x[1:].clone(), (x.long() + 1).to(dtype)), x)


@ROADS
def test_views_as_another_type(road):
    def views(x):
        return (
            x.view(torch.int32) >> 23,
            x.view(torch.uint8)[:, 1::4] + 0,
            x.view(torch.int64) + 1,
            (x.bfloat16().view(torch.int16) & 0x7FFF).view(torch.bfloat16),
        )

    check_on(road, views, torch.randn(3, 4))


def test_a_view_as_another_type_writes_through():
    x = torch.tensor([1.0, -2.0], device="vulkan")
    x.view(torch.int32).bitwise_and_(0x7FFFFFFF)
    assert x.tolist() == [1.0, 2.0]

"""Views, copies and padding."""

import pytest
import torch
import torch.nn.functional as F
from cases import check_each, sample
from checks import check

aten = torch.ops.aten


def changed(x, view, values):
    x = x.clone()
    view(x).add_(values)
    return x


def test_views():
    check_each(
        {"x": torch.randn(2, 3, 4, 5), "v": torch.randn(7), "s": torch.randn(())},
        lambda x: x.unbind(1),
        lambda x: x.narrow(-1, -4, 3),
        lambda x: x[:, -9:9, 3:1, :: 2**40],
        lambda x: x.view_as(x.flatten(1, 2)).reshape_as(x.mT),
        lambda x: x[:, :1].expand_as(x).swapaxes(0, -1).swapdims(1, 2).ravel(),
        lambda x: (x.movedim((0, -1), (2, 0)), x.moveaxis(1, -1), aten.numpy_T(x), x[0, 0].H),
        lambda x: (x.diagonal(1, 3, 1), x.diagonal(-2, 2, 3), x.diagonal(7)),
        lambda x, s: (x.unfold(2, 2, 1), x.unfold(-1, 2, 3), s.unfold(0, 1, 1)),
        lambda v: (v.tensor_split(3), v.tensor_split([2, 1, -1, 9]), v.chunk(3)),
        lambda x, v: torch.meshgrid(v, x[0, 0, 0], indexing="xy"),
        lambda x, s: torch.broadcast_tensors(x[0, :, :1], x[1, 0], s),
        lambda v, s: (torch.atleast_3d(v), torch.atleast_2d(s), v.broadcast_to(2, 7)),
        lambda x: (aten.permute_copy(x, [3, 0, 2, 1]), aten.unfold_copy(x, 1, 2, 1)),
    )


def test_strides():
    check_each(
        {
            "x": torch.randn(4, 6),
            "c": torch.randn(2, 3, 2, 2).to(memory_format=torch.channels_last),
        },
        lambda x: x.as_strided((3, 4), (2, 3), 1),
        lambda x: x[1:, 2:].as_strided((2, 5), (7, 1)),
        lambda x: (x.t() * 2).as_strided((5, 2), (3, 1), 2),
        lambda c: c.as_strided((4, 5), (5, 1)),
        lambda x: x.as_strided_scatter(x[:2, :3] * 2, (2, 3), (1, 4), 5),
        lambda x: changed(x, lambda y: y[1].as_strided((3,), (5,), 0), x[0, :3]),
        lambda x: x.clone().resize_(3, 5) + 1,
        lambda x: x.clone().resize_(5, 6)[:4],
    )


def test_writes_through_views():
    check_each(
        {"x": torch.randn(4, 6), "v": torch.randn(4)},
        lambda x, v: changed(x, lambda y: y.diagonal(1), v),
        lambda x, v: changed(x, lambda y: y.t(), v),
        lambda x, v: changed(x, lambda y: y.unbind(1)[2], v),
        lambda x, v: changed(x, lambda y: y.view(-1)[3:15].view(3, 4), v),
        lambda x, v: changed(x, lambda y: y.t().reshape(6, 2, 2)[1].flatten(), v),
        lambda x, v: changed(x, lambda y: y.t().reshape(-1)[:4], v),
        lambda x, v: x.slice_scatter(x[:, :2] * 2, 1, -5, None, 3),
        lambda x, v: x.select_scatter(v, 1, -2),
        lambda x, v: x.diagonal_scatter(v, 2),
    )


def test_rearrangements():
    check_each(
        {"x": torch.randn(2, 8, 4, 6), "m": torch.randn(3, 5), "e": torch.randn(0, 3)},
        lambda x, m: (x.flip(0, -1), m.fliplr(), m.flipud()),
        lambda m: [m.rot90(k) for k in (-1, 0, 1, 2)],
        lambda x, m, e: (x.roll((-3, 7, 1), (1, 2, 1)), m.roll(4), e.roll(1, 0)),
        lambda m, e: (m.tile(2), m.tile(2, 1, 3), e.repeat(2, 2)),
        lambda m: (m.repeat_interleave(3, 0), m.repeat_interleave(2), m.repeat_interleave(0, 1)),
        lambda x: (F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2), F.channel_shuffle(x, 2)),
        lambda x, m: (x.tril(), m.tril(-1), m.triu(2), m.triu(-9)),
        lambda m: (m.diag(1), m[0].diag(-2), m.diag_embed(1, 2, 0)),
        lambda m: (torch.hstack([m, m]), torch.vstack([m, m[0]]), torch.dstack([m, -m])),
    )


def test_padding():
    check_each(
        {"x": torch.randn(2, 3, 4, 5)},
        lambda x: F.pad(x, (2, -1, 0, 3, 1, 1), value=-1.5),
        *[
            lambda x, mode=mode: (F.pad(x, (4, 1, -1, 2), mode), F.pad(x, (1, 0, 0, 2, 2, 1), mode))
            for mode in ("reflect", "replicate", "circular")
        ],
        lambda x: (aten.reflection_pad1d(x[0], [2, 3]), aten.replication_pad2d(x, [7, 0, 1, 9])),
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.int64, torch.uint8, torch.bool])
def test_copies_of_other_dtypes(dtype, caps):
    check_each(
        {"x": sample(dtype, 2, 3, 5), "i": sample(torch.int32, 2, 1, 5)},
        lambda x, i: (torch.cat([x, x.flip(2)], 1), torch.cat([x, i], 1)),
        lambda x: aten.constant_pad_nd(x, (1, 1), 1).roll(2, 2).triu(),
        lambda x: changed(x, lambda y: y[:, 1, ::2], x[0, 0, :3]),
    )


def test_rank_0_high_ranks_and_empty_tensors():
    check_each(
        {"a": torch.randn(()), "b": torch.randn(()), "x": torch.randn(1, 7, 8, 7, 8, 96)},
        lambda a, b: (a - b, torch.stack([a, b]), a.flip(0), a.repeat(3), a.T),
        lambda x: x.permute(0, 1, 3, 2, 4, 5).contiguous(),
        lambda x: x.view(7, 2, 4, 7, 2, 4, 3, 32).permute(7, 1, 4, 0, 6, 2, 5, 3) * 2,
        lambda x: torch.cat([x.new_zeros(0), x[0, 0, 0], x[0, 1, 1, :0]]),
        lambda x: (x[:, :0].flatten(), x[:, :0].sum(1), x[:0].transpose(0, 2)),
    )


@pytest.mark.parametrize("storage", ["buffer", "texture"])
def test_channels_that_are_no_multiple_of_4(storage):
    parts = [torch.randn(2, channels, 3, 3) for channels in (3, 5, 2)]

    def model(a, b, c):
        joined = torch.cat([a, b, c], 1).tanh()
        return joined + joined.flip(1), [a.repeat(1, count, 1, 1) for count in (0, 1, 1000)]

    check(model, *parts, storage=storage)


def test_cat_and_repeat_are_one_dispatch_whatever_the_counts():
    x = torch.randn(40, 3)
    assert check(lambda x: torch.cat(x.unbind()[::-1]), x).stats.dispatches == 1
    assert check(lambda x: x.repeat(5, 1000), x).stats.dispatches == 1


def test_outputs_that_alias():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.randn(3, 4))

        def forward(self, x):
            y = x * self.weight
            return y, y.clone(), y.t(), y, x, self.weight

    model = Model()
    program = check(model, torch.randn(3, 4))
    outputs = program(torch.randn(3, 4))
    outputs[0].zero_()
    outputs[-1].zero_()
    assert outputs[1].any()
    assert torch.equal(program(torch.randn(3, 4))[-1], model.weight)


def test_sizes_that_vary():
    check_each(
        {"x": torch.randn(2, 9, 4)},
        lambda x: (x.flip(1), x.roll(3, 1), x.repeat(1, 2, 2), x.repeat_interleave(2, 1)),
        lambda x: (x.split((x.size(1) + 1) // 2, 1), x.repeat(1, 3, 1).split(x.size(1), 1)),
        lambda x: (x.tril(), x[:, -1], x[:, 1:-1:2], x.unfold(1, 2, 2)),
        lambda x: [F.pad(x, (0, 0, 2, 1)), F.pad(x.mT, (2, 3), "reflect")],
        lambda x: x.as_strided((x.size(1), 2), (x.stride(1), x.stride(0))),
        lambda x: changed(x, lambda y: y[:, 1:], x[:, :-1]),
        dynamic={"x": {1: torch.export.Dim.AUTO}},
        then=[{"x": torch.randn(2, length, 4)} for length in (14, 6)],
    )


def test_a_varying_size_that_is_divided_by_much():
    def model(x):
        return F.max_pool2d(x, 64).flatten(1).tanh().cumsum(1)

    sizes = {1: torch.export.Dim.AUTO, 2: torch.export.Dim.AUTO}
    check_each({"x": torch.randn(1, 192, 128)}, model, dynamic={"x": sizes})

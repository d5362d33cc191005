"""Results have PyTorch's strides, so the same steps copy and the same steps alias."""

import pytest
import torch
from beside_cpu import WAYS, check
from torch.nn import functional

pytestmark = pytest.mark.filterwarnings("error:a graph runs")


def channels_last(*sizes):
    return torch.randn(sizes).contiguous(memory_format=torch.channels_last)


@WAYS
def test_contiguous_copies_a_transposed_result(way):
    def function(x):
        y = x.transpose(1, 2).relu()
        y.contiguous().add_(1)
        return y

    check(function, torch.randn(2, 3, 4), way=way)


@WAYS
def test_a_view_after_attention(way):
    def function(x):
        heads = x.transpose(1, 2)
        mixed = functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        return mixed.transpose(1, 2).view(2, 5, 24)

    check(function, torch.randn(2, 5, 3, 8), way=way)


@WAYS
def test_a_view_after_a_channels_last_convolution(way):
    def function(x, weight):
        y = functional.max_pool2d(functional.conv2d(x, weight).relu(), 2)
        return y, y.permute(0, 2, 3, 1).view(2, -1)

    check(function, channels_last(2, 3, 6, 6), torch.randn(4, 3, 3, 3), way=way)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x + x.contiguous(), x.contiguous() + x, x[:, :1] * x.contiguous()),
        lambda x: (x.double(), x.clone(), torch.zeros_like(x), x.flip(2), x > 0),
        lambda x: (torch.cat([x, x], 1), torch.cat([x, x.contiguous()]), torch.stack([x, x], 2)),
        lambda x: (x.softmax(1), x.sum(1), x.cumsum(2), x.sort(1).values),
        lambda x: (functional.interpolate(x, scale_factor=2), functional.pad(x, (1, 1))),
        lambda x: (functional.group_norm(x, 1), functional.avg_pool2d(x, 2)),
        lambda x: (x[:, torch.tensor([0, 2])], x[..., ::2].neg(), x.nonzero()),
    ],
)
def test_results_of_a_channels_last_input(function):
    check(function, channels_last(2, 3, 4, 6))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x * 1, x.to(copy=True), x.repeat(1, 1), x.flip(()), x.roll(0)),
        lambda x: (x.to(x.dtype), x.reshape(-1), x.contiguous(), functional.dropout(x, 0.5, False)),
        lambda x: (torch.cat([x]), functional.pad(x, (0, 0)), x.sum(()), x.T.reshape(-1)),
    ],
)
def test_steps_that_change_nothing_copy_or_alias_as_on_the_cpu(function):
    check(function, torch.randn(3, 4))


ON_THE_DEVICE = pytest.mark.parametrize("way", ["eager", "compiled"])


@ON_THE_DEVICE
def test_results_whose_fake_tensors_have_other_strides(way):
    def function(x, weight):
        rows = x[0].transpose(0, 2)
        return (
            torch.logical_and(x, x),
            torch.logaddexp(x, x),
            functional.channel_shuffle(x, 3),
            functional.batch_norm(rows, None, None, training=True),
            functional.conv1d(rows[0].T, weight),
            functional.pad(rows, (1, 1), "reflect"),
            functional.interpolate(x[None].transpose(1, 4).transpose(2, 4), scale_factor=2),
            x.new_empty_strided((2, 3), (8, 2)).fill_(2),
        )

    check(function, channels_last(2, 3, 4, 6), torch.randn(2, 3, 2), way=way)


@WAYS
def test_a_write_keeps_the_strides_of_its_target(way):
    def function(x):
        y = x.clone().masked_fill_(x > 0, 1).cumsum_(1).tril_()
        return y, y.permute(0, 2, 3, 1).view(-1), x.clone().zero_()

    check(function, channels_last(2, 3, 4, 6), way=way)


@WAYS
def test_a_write_keeps_the_strides_of_a_view_and_an_out_argument(way):
    def function(x):
        base, out = x.contiguous(), x.new_zeros(x.shape)
        base.transpose(1, 3).cumprod_(0).masked_fill_(x.transpose(1, 3) > 0, 2)
        torch.add(x, 1, out=out)
        gaps = x.new_empty_strided((2, 3), (8, 2)).zero_().add_(x[..., 0, 0]).tril_()
        return base, out, gaps, gaps.contiguous()

    check(function, channels_last(2, 3, 4, 6), way=way)


@pytest.mark.parametrize("way", ["compiled", "compiled on the CPU"])
@pytest.mark.parametrize(
    "write",
    [
        lambda y: y.unfold(0, 2, 3).neg_(),
        lambda y: y.unfold(0, 2, 2).T[1].copy_(y[:1].clone()),
        lambda y: y.expand(3, -1).fill_(2),
        lambda y: y.fill_(-torch.inf).expand(1, -1)[0, 2:].zero_(),
    ],
)
def test_writes_that_a_tracer_would_get_wrong(write, way, monkeypatch):
    def function(x):
        y = x.clone()
        write(y)
        return y

    monkeypatch.delenv("PUMICE_STRICT")
    with pytest.warns(UserWarning, match=r"cannot trace .* on a result of aten.(unfold|expand)"):
        check(function, torch.randn(7), way=way)


def test_gaps_follow_a_dynamic_size():
    def function(x):
        return x.new_empty_strided(x.shape, (4 * x.shape[1], 2)).zero_().add_(x)

    dynamic = torch.compile(function, backend="pumice", dynamic=True)
    for columns in (3, 5):
        x = torch.randn(2, columns)
        y = dynamic(x.to("vulkan"))
        assert y.stride() == (4 * columns, 2)
        assert torch.equal(y.cpu(), x)


def test_strides_of_sizes_that_data_decides():
    def function(x):
        rows = x[x[:, 0] > 0].T
        y = torch.logaddexp(rows, rows)
        y.contiguous().add_(1)
        return y, y.sum(1) / y.shape[1]

    x = torch.randn(6, 3)
    x[:, 0] = torch.tensor([1, -1, 2, 3, -2, 4])
    with pytest.warns(UserWarning, match="a size that depends on data"):
        check(function, x, way="compiled")


@ON_THE_DEVICE
def test_steps_that_a_tracer_would_copy_still_alias(way):
    def function(x):
        y = x.clone()
        functional.dropout(y, 0.5, training=False).add_(1)
        y.unsafe_chunk(2)[1].mul_(2)
        return y

    check(function, torch.randn(4, 3), way=way)


def test_views_follow_a_storage_that_grows():
    def function(x):
        y = x.clone()
        view = y[1:]
        y.resize_(64, 4)[:3].add_(1)
        return view + 0

    check(function, torch.randn(3, 4))


def test_an_expanded_tensor_can_be_filled():
    check(lambda x: x.expand(3, 4).fill_(2), torch.randn(4))

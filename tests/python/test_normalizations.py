import pytest
import torch
import torch.nn.functional as F
from cases import check_each, load_plain
from checks import assert_same, check

aten = torch.ops.aten


def inputs(dtype=torch.float32):
    tensors = {"x": torch.randn(3, 6, 4, 5) * 2 + 1, "g": torch.randn(3, 6, 4, 5)}
    tensors |= {name: torch.randn(6) for name in "wbm"} | {"v": torch.rand(6) + 0.5}
    return {name: tensor.to(dtype) for name, tensor in tensors.items()}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_norms(dtype):
    check_each(
        inputs(dtype),
        lambda x, g: aten.native_layer_norm(x, [4, 5], g[0, 0], g[0, 1], 1e-3),
        lambda x, w, b: aten.native_group_norm(x, w, b, 3, 6, 20, 2, 1e-3),
        lambda x, w: (F.group_norm(x[:, :, 0, 0], 1, w), F.instance_norm(x, weight=w)),
        lambda x, g: (F.rms_norm(x, [4, 5], g[0, 0], 0.1), F.rms_norm(x * 1e-3, [5])),
        lambda x, w, b: aten._native_batch_norm_legit.no_stats(x, w, b, True, 0.1, 1e-3),
        lambda x, b, m, v: aten._native_batch_norm_legit_no_training(x, None, b, m, v, 0.1, 0.1)[0],
        lambda x, w: torch._weight_norm(x, w.view(1, 6, 1, 1), 1),
        lambda x: aten._safe_softmax(x.masked_fill(x < 2, -torch.inf), -1),
    )


def test_functional_batch_norm():
    op = aten._native_batch_norm_legit_functional
    check_each(inputs(), lambda x, w, m, v: op(x, w, None, m, v, True, 0.3, 0.1))


def test_gradients():
    every = [True] * 3

    def layer(x, g):
        _, mean, rstd = aten.native_layer_norm(x, [4, 5], g[0, 0], g[0, 1], 1e-5)
        return aten.native_layer_norm_backward(g, x, [4, 5], mean, rstd, g[0, 0], g[0, 1], every)

    def group(x, g, w, mask=every):
        _, mean, rstd = aten.native_group_norm(x, w, None, 3, 6, 20, 3, 1e-5)
        return aten.native_group_norm_backward(g, x, mean, rstd, w, 3, 6, 20, 3, mask)

    def batch(x, g, w, m, v, train=True):
        _, mean, rstd = aten._native_batch_norm_legit.no_stats(x, w, None, True, 0.1, 1e-5)
        return aten.native_batch_norm_backward(g, x, w, m, v, mean, rstd, train, 0.1, every)

    check_each(
        inputs(),
        layer,
        group,
        batch,
        lambda x, g: group(x, g, None, [True, False, False])[0],
        lambda x, g, w, m, v: batch(x, g, w, m, v, False),
        lambda x, g: aten._softmax_backward_data(g, x.softmax(1), 1, x.dtype),
        lambda x, g: aten._log_softmax_backward_data(g, x.log_softmax(-1), -1, x.dtype),
    )


@pytest.mark.parametrize("kind", [torch.nn.BatchNorm2d, torch.nn.InstanceNorm2d])
def test_running_statistics_follow_the_calls(kind):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = kind(3, momentum=0.3, track_running_stats=True)

        def forward(self, x):
            return self.norm(x), self.norm.running_mean * 1, self.norm.running_var * 1

    model = Model()
    program = load_plain(model, (torch.randn(2, 3, 4, 5),))
    for _ in range(3):
        x = torch.randn(2, 3, 4, 5) + 1
        assert_same(program(x), model(x))


def test_each_norm_is_one_dispatch():
    def model(x, w):
        return (
            aten.native_layer_norm(x, [6], w, w, 1e-5)[0],
            F.rms_norm(x, [6], w),
            F.group_norm(x, 2, w, w),
            F.instance_norm(x, weight=w),
            F.batch_norm(x, None, None, w, w, training=True),
        )

    # Far from zero, where a variance taken in one pass would cancel.
    x = torch.randn(2, 6, 30, 6) + 100
    assert check(model, x, torch.randn(6), tolerance=1e-4).stats.dispatches == 5


def test_a_softmax_of_large_products_keeps_its_accuracy():
    x = torch.randn(6, 40) * torch.tensor([1e2, 1e4, 1e6, 1e9, 1e20, 1e36])[:, None]
    check(lambda x: ((x * 0.37).softmax(1), (x * 0.41).log_softmax(1).exp()), x)

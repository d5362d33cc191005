"""Pooling, patches, convolutions of other ranks, and their gradients."""

import torch
import torch.nn.functional as F
from cases import check_each

aten = torch.ops.aten


def test_pooling():
    ties = torch.randint(3, (1, 2, 6, 6)).float()
    ties[0, 0, 1, :3] = torch.nan
    ties[0, 1, :3, :3] = -torch.inf
    check_each(
        {"x": torch.randn(2, 3, 7, 10), "ties": ties},
        lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        lambda x: (F.avg_pool2d(x, (2, 3), padding=1), F.avg_pool3d(x, 2, divisor_override=3)),
        lambda x: (F.avg_pool1d(x[0], 4, 3, 2, ceil_mode=True), F.max_pool1d(x[0], 2)),
        lambda x: F.max_pool3d(x, 2, (1, 2, 3), 1, (1, 2, 2), True, return_indices=True),
        lambda ties: F.max_pool2d(ties, 3, 2, 1, return_indices=True),
        lambda x: (F.adaptive_avg_pool2d(x, (9, 4)), F.adaptive_avg_pool3d(x, (2, 1, 5))),
        lambda x: (F.adaptive_max_pool2d(x, (3, 4), True), F.adaptive_max_pool1d(x[0], 3, True)),
        lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
    )


def test_pooling_gradients():
    def maxima(x):
        y, indices = F.max_pool2d(x, 3, 2, 1, return_indices=True)
        return aten.max_pool2d_with_indices_backward(y, x, 3, 2, 1, 1, False, indices)

    def averages(x, *how):
        return aten.avg_pool2d_backward(F.avg_pool2d(x, *how), x, *how)

    check_each(
        {"x": torch.randn(2, 3, 7, 10)},
        maxima,
        lambda x: averages(x, [3, 3], [2, 2], [1, 1], True, False, None),
        lambda x: averages(x, [2, 3], [3, 1], [1, 0], False, True, 5),
        lambda x: aten._adaptive_avg_pool2d_backward(x[..., :3, :4], x),
        lambda x: aten._adaptive_avg_pool2d_backward(x, x[..., :3, :1]),
    )


def test_patches():
    how = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": (1, 2), "stride": (1, 2)}
    check_each(
        {"x": torch.randn(2, 3, 5, 6), "columns": torch.randn(2, 12, 20)},
        lambda x: (F.unfold(x, **how), F.unfold(x[0], 2)),
        lambda columns: (F.fold(columns, (5, 6), **how), F.fold(columns[0], (5, 6), 2)),
    )


def test_convolutions_and_their_gradients():
    def both(x, w, stride, padding, dilation, transposed, extra, groups):
        how = stride, padding, dilation, transposed, extra, groups
        y = aten.convolution(x, w, None, *how)
        return y, aten.convolution_backward(y, x, w, [y.size(1)], *how, [True] * 3)

    check_each(
        {"x": torch.randn(2, 4, 7, 6), "w": torch.randn(4, 4, 3, 2)},
        lambda x, w: both(x, w[:, :2], [2, 3], [1, 0], [1, 2], False, [0, 0], 2),
        lambda x, w: both(x, w[:, :3], [2, 3], [1, 0], [2, 1], True, [1, 2], 2),
        lambda x, w: both(x[..., 0], w[:, :1, :, 0], [2], [2], [1], False, [0], 4),
        lambda x, w: both(
            x[:, None], w[:2, None], [1, 2, 1], [1, 1, 0], [1] * 3, False, [0] * 3, 1
        ),
    )

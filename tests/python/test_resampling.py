import pytest
import torch
import torch.nn.functional as F
from cases import check_each
from checks import check
from torch import nn
from torch.export import Dim


def test_nearest():
    check_each(
        {"x": torch.randn(2, 3, 7, 26)},
        *[
            lambda x, mode=mode: (
                F.interpolate(x, scale_factor=(2, 1.7), mode=mode),
                F.interpolate(x[0], size=22, mode=mode),
                F.interpolate(x[None], size=(9, 3, 41), mode=mode),
            )
            for mode in ("nearest", "nearest-exact")
        ],
    )


@pytest.mark.parametrize("align_corners", [False, True])
def test_interpolation(align_corners):
    def resize(x, mode, **how):
        return F.interpolate(x, mode=mode, align_corners=align_corners, **how)

    check_each(
        {"x": torch.randn(2, 3, 7, 10)},
        lambda x: (resize(x[0], "linear", size=1), resize(x[None], "trilinear", size=(3, 9, 4))),
        lambda x: (resize(x, "bilinear", scale_factor=(1.7, 0.6)), resize(x, "bilinear", size=14)),
        lambda x: (resize(x, "bicubic", scale_factor=(1.1, 2.5)), resize(x, "bicubic", size=4)),
        lambda x: resize(x, "bilinear", size=(12, 3), antialias=True),
        lambda x: resize(x, "bicubic", scale_factor=(0.45, 1.3), antialias=True),
    )


def test_images_whose_size_varies():
    check_each(
        {"x": torch.randn(1, 2, 8, 10), "y": torch.randn(13, 17)},
        lambda x: F.interpolate(x, scale_factor=2),
        lambda x: F.interpolate(x, scale_factor=(1.5, 3), mode="bicubic"),
        lambda x, y: F.interpolate(x, size=y.shape, mode="bilinear"),
        lambda x: F.interpolate(x, size=3, mode="bilinear", antialias=True),
        lambda x: (F.adaptive_avg_pool2d(x, (3, 1)), F.max_pool2d(x, 3, 2, ceil_mode=True)),
        dynamic={"x": {2: Dim.AUTO, 3: Dim.AUTO}, "y": {0: Dim.AUTO, 1: Dim.AUTO}},
        then=[{"x": torch.randn(1, 2, 11, 7), "y": torch.randn(5, 20)}],
    )


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(padding):
    check_each(
        {"x": torch.randn(2, 3, 5, 7), "grid": torch.randn(2, 4, 6, 3) * 1.5},
        *[
            lambda x, grid, mode=mode, align=align: F.grid_sample(
                x, grid[..., :2], mode, padding, align
            )
            for mode in ("bilinear", "nearest", "bicubic")
            for align in (False, True)
        ],
        lambda x, grid: F.grid_sample(x[:, None], grid[:, None], "bilinear", padding, False),
    )


def test_affine_grid():
    check_each(
        {"theta": torch.randn(2, 3, 4)},
        lambda theta: F.affine_grid(theta, (2, 1, 3, 4, 5), True),
        lambda theta: F.affine_grid(theta[:, :2, :3], (2, 1, 1, 5), False),
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_taps_that_meet_the_same_pixel_keep_their_own_weights(dtype):
    """Adding those up first would spoil sums that cancel, and turn NaN into infinity."""
    convolution = nn.Conv2d(32, 32, 3, bias=False).requires_grad_(False)
    convolution.weight -= convolution.weight.mean((2, 3), keepdim=True)
    x = torch.randn(1, 32, 4, 4) + 100
    x[0, 0, 0, 0] = torch.inf
    check(nn.Sequential(nn.Upsample(scale_factor=2), convolution).to(dtype), x.to(dtype))

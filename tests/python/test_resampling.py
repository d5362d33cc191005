import pytest
import torch
import torch.nn.functional as F
from cases import check_each
from checks import assert_same, check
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


def _upsampled(convolution, factor=2):
    return nn.Sequential(nn.Upsample(scale_factor=factor), convolution)


@pytest.mark.parametrize(
    ("model", "shape", "depth"),
    [
        (lambda: _upsampled(nn.Conv2d(32, 40, 3, padding=1)), (2, 32, 5, 3), 4 * 32),
        (lambda: _upsampled(nn.Conv2d(64, 64, (5, 3), groups=2), 4), (1, 64, 2, 3), 6 * 32),
        (lambda: _upsampled(nn.Conv1d(32, 32, 7, padding=6)), (2, 32, 1), 4 * 32),
        (lambda: _upsampled(nn.Conv2d(32, 32, 3, padding=1), (1, 2)), (1, 32, 3, 3), 9 * 32),
    ],
)
def test_a_convolution_of_repeated_pixels_joins_their_taps(model, shape, depth):
    assert f"x{depth}," in check(model(), torch.randn(shape)).describe()


def test_joined_taps_take_any_size_and_do_not_overflow():
    model = _upsampled(nn.Conv2d(32, 32, 3, padding=1)).half()
    nn.init.uniform_(model[1].weight, 3e4, 6e4)
    images = [(torch.randn(1, 32, height, 3) * 1e-3).half() for height in (4, 7)]
    program = check(model, images[0], dynamic_shapes=({2: Dim("height", min=2, max=9)},))
    assert_same(program(images[1]), model(images[1]).detach())

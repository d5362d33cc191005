"""Complex numbers, transforms and boxes in programs, on each kernel path."""

import subprocess

import numpy as np
import pytest
import torch
import torchvision
from cases import check_each
from checks import assert_same, check

import pumice


@pytest.mark.usefixtures("caps")
def test_transforms():
    check_each(
        {"x": torch.randn(3, 400), "image": torch.randn(2, 24, 35), "long": torch.randn(9000)},
        lambda x: torch.fft.rfft(x),
        lambda x: torch.fft.ifft(x[:, :101]),
        lambda image: torch.fft.irfft2(torch.fft.rfft2(image).conj()),
        lambda long: torch.fft.fft(long).abs(),
    )


@pytest.mark.usefixtures("caps")
def test_boxes():
    corners = torch.rand(600, 2) * 50
    boxes = torch.cat([corners, corners + torch.rand(600, 2) * 20], 1)
    check(lambda boxes, scores: torchvision.ops.nms(boxes, scores, 0.3), boxes, torch.rand(600))


@pytest.mark.parametrize(
    "count", [300, pytest.param(20000, marks=pytest.mark.slow)], ids=["short", "long"]
)
def test_a_chain_of_boxes(count):
    """Each overlaps the next, so whether the last one stays depends on all before it."""
    left = torch.arange(count)[:, None] * torch.tensor([1.0, 0, 1, 0])
    boxes = left + torch.tensor([0, 0, 2, 1])
    check(lambda boxes, scores: torchvision.ops.nms(boxes, scores, 0.2), boxes, -left[:, 0])


class Filter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.response = torch.nn.Parameter(torch.randn(33, dtype=torch.complex64))
        self.before, self.after = torch.nn.Linear(64, 64), torch.nn.Linear(64, 8)

    def forward(self, x):
        return self.after(
            torch.fft.irfft(torch.fft.rfft(self.before(x) * 2000) * self.response) / 2000
        )


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({}, None), ({"precision": "fp16"}, 4e-3), ({"storage": "texture"}, None)],
    ids=str,
)
def test_a_complex_weight(options, tolerance):
    check(Filter(), torch.randn(5, 64), tolerance=tolerance, **options)


def test_complex_arrays_and_files(tmp_path):
    z = torch.randn(3, 4, dtype=torch.complex64)
    pumice.export(lambda z: z.mH @ z, z, tmp_path / "model.pt2")
    assert_same(torch.from_numpy(pumice.load(tmp_path / "model.pt2")(z.numpy())), z.mH @ z)
    np.save(tmp_path / "z.npy", z.numpy())
    subprocess.run(
        ["pumice", "run", "model.pt2", "--input", "z.npy", "--output", "out"],
        cwd=tmp_path,
        check=True,
    )
    assert_same(torch.from_numpy(np.load(tmp_path / "out" / "0.npy")), z.mH @ z)

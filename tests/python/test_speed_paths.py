"""The tuner, the profiler, and the short cuts that large tensors take."""

import json

import numpy as np
import pytest
import torch
from checks import assert_same, check
from torch import nn

import pumice


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(40, 24)
        self.register_buffer("total", torch.zeros(20, 24))

    def forward(self, x):
        return self.total.add_(self.layer(x).relu()) + 1


def test_tuning_remembers_its_winners_and_leaves_state_alone(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("PUMICE_CACHE_DIR", str(tmp_path / "cache"))
    model, x, path = Counting(), torch.randn(20, 40), tmp_path / "model.pt2"
    pumice.export(model, (x,), path)
    first = pumice.load(path, tune=True)
    assert "tuning 1 matmuls" in capfd.readouterr().err
    for _ in range(2):
        assert_same(first(x), model(x).detach())
    assert pumice.load(path, tune=True).describe() == first.describe()
    assert "tuning" not in capfd.readouterr().err

    (entry,) = (tmp_path / "cache").rglob("*.tiling")
    entry.write_bytes(entry.read_bytes()[:-3])
    pumice.load(path, tune=True)
    assert "tuning 1 matmuls" in capfd.readouterr().err


def test_a_profile_has_each_dispatch_and_makes_a_trace(tmp_path):
    model, x = nn.Sequential(nn.Linear(40, 24), nn.Softmax(-1)), torch.randn(20, 40)
    program = pumice.compile(model, (x,))
    for profile in (program.profile(), program.profile(x), program.profile(pumice.asarray(x))):
        matmul, softmax = profile
        assert matmul.kernel.startswith("matmul 20x24x40")
        assert "softmax" in softmax.source
        assert matmul.flops == 2 * 20 * 24 * 40
        assert softmax.bytes == 2 * 20 * 24 * 4
        assert matmul.flops_per_second == pytest.approx(matmul.flops / matmul.microseconds * 1e6)
    assert str(profile).endswith("in 2 dispatches")
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["ts"] for event in events] == [0, matmul.microseconds]
    with pytest.raises(pumice.Error, match="41"):
        program.profile(torch.randn(20, 41))


def test_device_tensors_are_used_where_they_are():
    class Chain(nn.Module):
        def forward(self, a, b):
            middle = a
            for _ in range(5):
                middle = middle.cumsum(0) / 8
            early = late = middle * b
            for _ in range(9):
                late = late.cumsum(0) / 8
            return early, late + a

    chain = Chain()
    rows = torch.export.Dim("rows", min=1, max=16)
    examples = torch.randn(9, 40001), torch.randn(9, 40001)
    program = pumice.compile(chain, examples, dynamic_shapes=({0: rows}, {0: rows}))
    inputs = [torch.randn(n, 40001) for n in (9, 16, 9)]
    results = [program(*[pumice.asarray(x)] * 2) for x in inputs]
    for x, outputs in zip(inputs, results, strict=True):
        assert_same([torch.from_numpy(y.numpy()) for y in outputs], list(chain(x, x)))
    assert program.stats.arena_bytes < 3.1 * inputs[1].nbytes
    assert_same(program(*examples), chain(*examples))


def test_an_input_changes_only_after_its_last_use():
    def rotate(a, b):
        before = b.flip(0)
        a.copy_(a.flip(0) + 1)
        return before.cumsum(0)

    x = np.arange(1000, dtype="float32")
    program = pumice.compile(rotate, (torch.zeros(1000), torch.zeros(1000)))
    both = pumice.asarray(x)
    np.testing.assert_array_equal(program(both, both).numpy(), x[::-1].cumsum())
    np.testing.assert_array_equal(both.numpy(), x[::-1] + 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.uint8], ids=str)
def test_large_transposes_move_squares(dtype):
    x = (torch.rand(48, 200, 30, 12) * 200).to(dtype)  # enough to fill 200 multiprocessors
    program = check(lambda x: x.permute(0, 2, 3, 1).flatten(1, 2).contiguous() + 1, x)
    assert "in squares" in program.describe()

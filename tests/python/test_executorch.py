"""Small .pte files, made by ExecuTorch itself. tests/models has whole models."""

import random
import struct
import subprocess

import numpy as np
import pytest
import torch
from checks import assert_same
from torch import nn
from torch.export import Dim, export

import pumice
from bench.executorch_files import write_pte


class Mixed(nn.Module):
    """The Vulkan delegate has no cumsum, so that stays portable between two blobs."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU6())
        self.head = nn.Linear(32, 4)

    def forward(self, x):
        return self.head(self.stem(x).flatten(2).cumsum(1).flatten(1)[:, :32])


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    torch.manual_seed(0)
    model, x = Mixed(), torch.randn(1, 3, 4, 4)  # The delegate takes no convolution of a batch.
    path = write_pte(export(model, (x,)), tmp_path_factory.mktemp("pte") / "mixed.pte", vulkan=True)
    return path, x, model(x).detach()


def test_blobs_and_portable_operators_become_one_graph(mixed, tmp_path):
    path, x, expected = mixed
    program = pumice.load(path)
    assert_same(program(x), expected)
    assert "et_vk.conv_with_clamp" in program.describe()
    assert "aten.cumsum" in program.describe()
    assert program.stats.dispatches == 3

    np.save(tmp_path / "x.npy", x.numpy())
    arguments = ["--method", "forward", "--input", tmp_path / "x.npy", "--output", tmp_path]
    subprocess.run(["pumice", "run", path, *arguments], check=True)
    assert_same(torch.from_numpy(np.load(tmp_path / "0.npy")), expected)


def test_a_damaged_file_loads_or_is_refused(mixed, tmp_path):
    whole, path = mixed[0].read_bytes(), tmp_path / "damaged.pte"
    for length in (8, 20, 200, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(pumice.Error, match=r"damaged\.pte: .*(damaged|cut short)"):
            pumice.load(path)
    refused, chance = 0, random.Random(0)
    for _ in range(40):
        damaged = bytearray(whole)
        for _ in range(4):
            damaged[chance.randrange(8, len(whole))] = chance.randrange(256)
        path.write_bytes(damaged)
        try:
            pumice.load(path)
        except pumice.Error:
            refused += 1
    assert refused > 20


def test_a_buffer_that_outgrows_its_planned_memory_is_refused(tmp_path):
    class Adds(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = nn.Buffer(torch.zeros(77, 3))

        def forward(self, x):
            return self.total.add_(x).sum()

    path = write_pte(export(Adds(), (torch.ones(3),)), tmp_path / "model.pte")
    sizes, grown = struct.pack("<2i", 77, 3), struct.pack("<2i", 700_000_000, 3)
    path.write_bytes(path.read_bytes().replace(sizes, grown))
    with pytest.raises(pumice.Error, match="larger than the memory planned for it"):
        pumice.load(path)


def test_another_delegate_is_refused_by_name(mixed, tmp_path):
    other = mixed[0].read_bytes().replace(b"VulkanBackend", b"CoreMLBackend")
    (tmp_path / "model.pte").write_bytes(other)
    with pytest.raises(pumice.UnsupportedError, match=r"CoreMLBackend.*VulkanPartitioner"):
        pumice.load(tmp_path / "model.pte")


class Attends(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv = nn.LayerNorm(16), nn.Linear(16, 48)

    def forward(self, x, seen):
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        return nn.functional.scaled_dot_product_attention(q, k, v, seen[:, None, None])


def test_sizes_vary_within_their_bounds_and_attention_fuses_again(tmp_path):
    def inputs(length):
        seen = torch.rand(2, length) < 0.8
        seen[1] = False  # PyTorch gives zeros for such rows.
        return torch.randn(2, length, 16), seen

    model, length = Attends().requires_grad_(False), Dim("length", max=24)
    exported = export(model, inputs(5), dynamic_shapes=({1: length}, {1: length}))
    program = pumice.load(write_pte(exported, tmp_path / "model.pte"))
    for arguments in (inputs(24), inputs(19)):
        assert_same(program(*arguments), model(*arguments))
    assert program.stats.dispatches == 3
    with pytest.raises(pumice.Error, match="from 1 to 24"):
        program(*inputs(25))
    with pytest.raises(pumice.Error, match="must be 16"):
        program(torch.randn(2, 5, 8), inputs(5)[1])


class Counts(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(2, 3, 2, 2).to(memory_format=torch.channels_last))
        self.total = nn.Buffer(torch.zeros(2, 3, 2, 2))

    def forward(self, x, *, times):
        self.total.add_(x * self.weight * times)
        x.neg_()
        return {"total": self.total.view(6, 4) + 1, "top": [*x.max(1)]}


def test_methods_state_and_weights_in_another_file(tmp_path):
    model, x = Counts().requires_grad_(False), torch.randn(2, 3, 2, 2)
    methods = {"count": export(model, (x.clone(),), {"times": 3}), "tanh": export(nn.Tanh(), (x,))}
    path = write_pte(
        methods, tmp_path / "model.pte", external_constants=True, constant_methods={"width": 7}
    )
    with pytest.raises(pumice.Error, match=r"no method forward; choose among .*count.*tanh"):
        pumice.load(path)
    assert_same(pumice.load(path, method="tanh")(x), x.tanh())
    assert pumice.load(path, method="width")() == 7

    program, ours, theirs = pumice.load(path, method="count"), x.clone(), x.clone()
    for _ in range(3):
        ours.mul_(2), theirs.mul_(2)
        result = program(ours, times=3)
        assert list(result) == ["total", "top"]
        assert_same((result, ours), (model(theirs, times=3), theirs))

    (data,) = tmp_path.glob("*.ptd")
    data = data.rename(tmp_path / "weights.bin")
    with pytest.raises(pumice.Error, match=r"weight weight is kept in a \.ptd file"):
        pumice.load(path, method="count")
    assert pumice.load(path, method="count", data=data).stats.weight_bytes > 0
    with pytest.raises(pumice.Error, match="weights but no graph"):
        pumice.load(data)

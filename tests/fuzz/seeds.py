"""Writes the files that the fuzzers start from, into a folder for each of them."""

import contextlib
import logging
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.export import Dim, export

from bench import executorch_files
from tests.opinfo.cases import Batch, cases_of, load_entries

SIZES = [
    "2*s0 + 1",
    "(s0 - 3)//2 + s1 % 4",
    "Max(1, Min(s0, 7))*s1**2",
    "Add(Mul(Integer(2), Symbol('s0', positive=True, integer=True)), Integer(-1))",
    "FloorDiv(Pow(Symbol('s1'), Integer(2)), Mod(Symbol('s0'), Integer(5)))",
    "CeilDiv(PythonMod(s0, s1), CleanDiv(s1, 4))",
]


class Layers(nn.Module):
    """The name of the weights must not reach a shader."""

    def __init__(self):
        super().__init__()
        stem = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU6(), nn.MaxPool2d(2)
        self.from_the_file = nn.Sequential(*stem, nn.Conv2d(8, 8, 3, padding=1, groups=8))
        self.norm, self.qkv = nn.LayerNorm(8), nn.Linear(8, 24)

    def forward(self, from_the_file):
        x = self.norm(self.from_the_file(from_the_file).flatten(2).mT)
        q, k, v = self.qkv(x).unsqueeze(1).chunk(3, -1)
        return nn.functional.scaled_dot_product_attention(q, k, v).cumsum(2).mean(1)


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.from_the_file, self.total = nn.Embedding(5, 4), nn.Buffer(torch.zeros(3, 4))

    def forward(self, ids):
        x = self.from_the_file(ids) + self.total.add_(1)
        return torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,))


def models():
    image = torch.randn(2, 3, 4, 4)
    yield export(Layers().eval(), (image,))
    yield export(Layers().eval(), (image,), dynamic_shapes=({0: Dim("batch", max=8)},))
    yield export(executorch_files.quantize_pt2e(Layers().eval(), [(image,)]), (image,))
    yield export(Branches(), (torch.tensor([1, 2, 3]),))
    sizes = {"dim": 16, "n_layers": 1, "n_heads": 2, "hidden_dim": 16, "multiple_of": 16}
    lengths = {"max_seq_len": 8, "max_context_len": 8, "enable_dynamic_shape": True}
    llama = executorch_files.Llama(custom_operators=True, vocab_size=16, **sizes, **lengths)
    llama = executorch_files.quantize_to_4_bits(llama, group=8)
    yield executorch_files.export_decoder(llama, (torch.tensor([[1]]), torch.tensor([2])))


def save_lean(exported, path):
    """Without stack traces and example inputs, which are most of a small file."""
    for node in exported.graph.nodes:
        for key in ("stack_trace", "torch_fn", "from_node"):
            node.meta.pop(key, None)
    torch.export.save(exported, path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist() if "sample" not in name}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def write_operators(folder):
    for name, op in load_entries().items():
        if op.supports_dtype(torch.float32, "cpu") and not name.startswith(("linalg", "fft")):
            with contextlib.suppress(Exception):  # PyTorch cannot export every entry.
                batch = Batch(cases_of(op, torch.float32, 2))
                save_lean(export(batch, batch.inputs()), folder / f"{name}.pt2")


def main():
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    torch.set_grad_enabled(False)
    root = Path(sys.argv[1])
    for name in ("npy", "pt2", "pte", "size_expression"):
        (root / name).mkdir(parents=True, exist_ok=True)
    for i, text in enumerate(SIZES):
        (root / "size_expression" / str(i)).write_text(text)
    for i, dtype in enumerate(("<f4", ">i8", "?", ">f2")):
        np.save(root / "npy" / str(i), np.ones((2, 3, 2)[:i], dtype, order="CF"[i // 2]))
    for kind in ("pt2", "portable", "vulkan"):
        for i, exported in enumerate(models()):
            if kind == "pt2":
                save_lean(exported, root / "pt2" / f"{i}.pt2")
            elif kind == "vulkan" or i < 4:  # There are no portable kernels for 4 bits.
                path = root / "pte" / f"{kind}{i}.pte"
                executorch_files.write_pte(exported, path, vulkan=kind == "vulkan" and i != 3)
    write_operators(root / "pt2")


if __name__ == "__main__":
    main()

"""pumice inspect --dot"""

import itertools
import json
import re
from collections import OrderedDict

import archives
import torch
from test_cli import cli
from torch import nn

import pumice


def drawn(model, args, folder):
    """The nodes' labels, and the arrows."""
    pumice.export(model, args, folder / "model.pt2")
    text = cli("inspect", "--dot", folder / "model.pt2").stdout
    assert text.startswith("digraph plan {")
    labels = dict(re.findall(r'^ +(\w+) \[shape=\w+, label="((?:[^"\\]|\\.)*)"\];$', text, re.M))
    assert len(labels) == text.count("[shape=")
    return labels, set(re.findall(r"^ +(\w+) -> (\w+);$", text, re.M))


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleDict({name: nn.Linear(8, 8) for name in "abcd"})

    def forward(self, x, unused, index):
        first = x = self.layers["a"](x).relu()
        for layer in list(self.layers.values())[1:]:
            x = layer(x).relu()
        return (x.flip(0) + x + first).index_add(0, index, torch.ones(1, 8))


def test_arrows_follow_the_data_through_memory_that_is_used_again(tmp_path):
    args = (torch.randn(3, 8), torch.randn(3, 8), torch.tensor([1]))
    labels, arrows = drawn(Residual(), args, tmp_path)

    def node(*parts):
        (found,) = (name for name, label in labels.items() if all(p in label for p in parts))
        return found

    a, b, c, d = (node(f"at layers.{name}") for name in "abcd")
    copy, scatter = node(": map", "index_add"), node(": scatter", "index_add")
    chain = [node("x: float32 [3, 8]"), a, b, c, d, copy, scatter]
    inner = {(source, target) for source, target in arrows if target in chain}
    assert inner == {*itertools.pairwise(chain), (a, copy), (node("index: int64"), scatter)}
    assert node("unused: ") not in {source for source, _ in arrows}


def test_names_stay_text(tmp_path):
    path = tmp_path / "model.pt2"
    pumice.export(nn.Sequential(OrderedDict(NAME=nn.ReLU())), (torch.randn(3),), path)
    name = json.dumps('a\\N"] -> &lt\n\\')[1:-1].encode()
    members = archives.read(path).items()
    archives.write(
        path, {key: data.replace(b",NAME,", b"," + name + b",") for key, data in members}
    )
    assert r'at a\\N\"] -> &amp;lt \\"];' in cli("inspect", "--dot", path).stdout


def test_each_stage_is_drawn(tmp_path):
    labels, arrows = drawn(lambda x: x[x > 0].exp(), (torch.randn(9),), tmp_path)
    steps = [node for node in labels if node.startswith("step")]
    assert {node[:5] for node in steps} == {"step0", "step1"}
    assert len(steps) == pumice.load(tmp_path / "model.pt2").stats.dispatches
    assert set(steps) <= {source for source, _ in arrows}

"""Functions that `torch.compile` cannot take whole, so that operators run eagerly inside them."""

import io
from pathlib import Path

import pytest
import torch
from checks import assert_same
from torch import nn
from torch.utils._pytree import tree_leaves

import pumice


def reads_values(x):
    y = x + 1
    total = y.sum().item()
    return y * total, y.nonzero(), y[y > 2], torch.tensor(torch.equal(x, y)), y.cpu().to(x.device)


def saves(x):
    file = io.BytesIO()
    torch.save(x + 1, file)
    file.seek(0)
    return torch.load(file)


def repeats_draws(x):
    with torch.random.fork_rng(device_type="vulkan"):
        first = torch.rand_like(x)
    return first == torch.rand_like(x)


def graphs_and_results(function, x):
    graphs = []

    def backend(graph, _):
        graphs.append([node.target for node in graph.graph.nodes if node.op.startswith("call")])
        return graph

    torch.compiler.reset()
    results = torch.compile(function, backend=backend)(x)
    return graphs, [result.cpu() for result in tree_leaves(results)]


@pytest.mark.parametrize("function", [reads_values, saves, repeats_draws])
def test_only_the_users_code_is_compiled(function):
    x = torch.arange(6.0).view(2, 3)
    graphs, results = graphs_and_results(function, x.vulkan())
    assert graphs == graphs_and_results(function, x)[0]
    for actual, expected in zip(results, tree_leaves(function(x.vulkan())), strict=True):
        assert_same(actual, expected.cpu())


def asks_the_device(x):
    with torch.autocast("vulkan"):
        y = x * torch.vulkan.device_count() if torch.vulkan.is_available() else x
    torch.vulkan.empty_cache()
    return y + torch.vulkan.memory_allocated(), x.untyped_storage().new()


def trains(x):
    weight = nn.Parameter(x.clone())
    heads = weight.expand(2, 2, 3)
    nn.functional.scaled_dot_product_attention(heads, heads, heads).sum().backward()
    torch.optim.AdamW([weight]).step()


@pytest.mark.parametrize("function", [reads_values, asks_the_device, trains])
def test_dynamo_reads_none_of_our_code(function, monkeypatch):
    translator, files = torch._dynamo.symbolic_convert.InstructionTranslatorBase, set()

    def run(self, usual=translator.run):
        files.add(Path(self.f_code.co_filename))
        return usual(self)

    monkeypatch.setattr(translator, "run", run)
    graphs_and_results(lambda x: [function(x)][:0], torch.ones(2, 3, device="vulkan"))
    assert Path(__file__) in files
    assert not [file for file in files if Path(pumice.__file__).parent in file.parents]


def test_a_compiled_function_may_call_a_program():
    model, x = nn.Linear(3, 2).requires_grad_(False), torch.ones(2, 3)
    program = pumice.compile(model, (x,))
    _, (result,) = graphs_and_results(lambda x: program(x * 2) + 1, x)
    assert_same(result, model(x * 2) + 1)

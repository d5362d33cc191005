"""Random graphs against PyTorch, with fusion on and off.

PUMICE_TEST_SEEDS=100:400 runs other seeds than the few that every test run takes.
"""

import os

import pytest
import torch
from random_graphs import LARGEST, RandomGraph, copied

import pumice

SEEDS = range(*map(int, os.environ.get("PUMICE_TEST_SEEDS", "0:20").split(":")))


def is_within_guards(module, inputs):
    """An export holds only for the sizes at which PyTorch would have taken the same branches."""
    try:
        module(copied(inputs))
    except (AssertionError, RuntimeError):
        return False
    return True


def compare(graph, program, calls):
    model = graph.model()
    for inputs in calls:
        ours, theirs = copied(inputs), copied(inputs)
        actual = [*program(ours), *ours.values()]
        expected = [*model(theirs), *theirs.values()]
        for name, got, want in zip([*graph.results, *inputs], actual, expected, strict=True):
            # A few float32 roundings of the largest value that any step may have.
            slack = LARGEST * 1e-6 if name in graph.inexact else 0
            torch.testing.assert_close(got, want, rtol=0, atol=slack, msg=f"{name}: {{}}".format)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph(seed, tmp_path, monkeypatch):
    dynamic = seed % 3 == 2
    graph = RandomGraph(seed, dynamic, large=seed // 4 % 2 == 1)
    print(graph)
    example = (copied(graph.calls[0]),)
    exported = torch.export.export(graph.model(), example, dynamic_shapes=graph.dynamic_shapes())
    if seed % 7 == 6:
        exported = exported.run_decompositions({})
    torch.export.save(exported, tmp_path / "model.pt2")
    module = exported.module()
    first, *others = graph.calls
    calls = [first, *(i for i in others if not dynamic or is_within_guards(module, i))]
    if seed % 5 == 4:
        monkeypatch.setenv("PUMICE_CAPS", "minimal")
    options = {"storage": "texture" if seed % 4 == 3 else "buffer"}
    if seed // 8 % 2 == 1 and not graph.inexact:
        options["precision"] = "fp16"
    for unfused in ("", "1"):
        monkeypatch.setenv("PUMICE_NO_FUSION", unfused)
        compare(graph, pumice.load(tmp_path / "model.pt2", **options), calls)

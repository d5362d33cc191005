"""Runs the code in the documentation. Some of it downloads models."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from servers import serving
from snippets import ROOT, snippets
from test_cli import execute
from test_llm_folders import STORED
from torch import nn

import pumice
from bench.executorch_files import write_pte

# CONTRIBUTING.md quotes the sources, which the other tests run.
QUOTES = [s for s in snippets() if s.page == "CONTRIBUTING.md" and s.language != "sh"]


def written_in(*languages):
    return [s for s in snippets() if s.language in languages and s not in QUOTES]


def test_every_snippet_is_of_a_kind_that_is_run():
    others = set(snippets()) - {*QUOTES, *written_in("python", "cpp", "cmake", "sh")}
    assert {s.language for s in others} <= {"text"}, others


@pytest.mark.parametrize("snippet", QUOTES, ids=str)
def test_a_quotation_is_in_the_sources(snippet):
    paths = [path for folder in ("src", "tests") for path in ROOT.glob(f"{folder}/*/*.*")]
    wanted = " ".join(snippet.code.split())
    assert any(wanted in " ".join(path.read_text().split()) for path in paths if path.is_file())


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(tmp_path, monkeypatch):
    """A small model stands in for those that the snippets take to be there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PUMICE_VALIDATE", "1")
    x, rows = torch.randn(2, 8), torch.export.Dim("rows", min=1, max=32)
    pumice.export(nn.Linear(8, 3), (x,), "model.pt2", dynamic_shapes=({0: rows},))
    np.save("x.npy", x.numpy())
    methods = dict.fromkeys(("forward", "encode"), torch.export.export(nn.Linear(8, 3), (x,)))
    write_pte(methods, tmp_path / "model.pte", external_constants=True)
    next(tmp_path.glob("*.ptd")).rename("weights.ptd")


PTE_AND_DECODER = """
import pumice, torch
image, tokens, model = torch.randn(2, 8), torch.arange(4), torch.nn.Linear(32, 3)
model = torch.nn.Sequential(torch.nn.Embedding(4, 32), model).requires_grad_(False)
"""
# By page, what its snippets take as given, and what must hold after they have run in turn.
PYTHON_CONTEXTS = {
    "README.md": ("", "(scores - model.cpu()(x)).abs().max() < 0.02 * scores.abs().max()"),
    "usage.md": ("", "result.ok and torch.equal(copy(x), program(x))"),
    "pytorch.md": ("", "(fast(x := torch.randn(8).vulkan()) - model(x)).abs().max() < 0.01"),
    "executorch.md": (
        PTE_AND_DECODER,
        "scores.numel() == 6 and pumice.load('model.pt2')(tokens).dist(model(tokens)) < 1e-5",
    ),
    "llm.md": (
        "",
        "len(list(lm.generate(ids, 2))) == 2 and len({*map(tuple, replies.values())}) == 3",
    ),
}


@pytest.mark.parametrize("page", sorted({s.page for s in written_in("python")} - {"server.md"}))
def test_python(page, tmp_path):
    code = [s.code for s in written_in("python") if s.page == page]
    given, result = PYTHON_CONTEXTS[page]
    (tmp_path / "page.py").write_text("\n".join([given, *code, f"assert {result}"]))
    execute(sys.executable, "page.py")


def test_the_server_and_its_client():
    command, client = (s.code for s in snippets() if s.page == "server.md")
    with serving(*command.removeprefix("python -m pumice.llm.serve").split()) as server:
        code = client.replace(":8000", f":{server.port}")
        execute(sys.executable, "-c", f"{code}assert reply.choices[0].message.content")


CPP_START = """
#include <pumice/pumice.h>
#include <algorithm>
#include <cassert>
using namespace pumice;
Array ones(Sizes sizes) {
  const Array array(DType::Float32, sizes);
  std::ranges::fill(array.as<float>(), 1.0F);
  return array;
}
float first(const Tensor& tensor) { return tensor.read().as<float>()[0]; }
"""
# By heading, what the snippet takes as given, and what must hold after it.
CPP_CONTEXTS = {
    "Programs": ("", "scores.size() == 6"),
    "Tensors": (
        "const Array array = ones({1, 3, 4, 4}); const Device device = Device::open();",
        "first(plain) == 1 && back.sizes() == array.sizes()",
    ),
    "Views": (
        "const Tensor atlas = Tensor(ones({3, 4})) * 0, tile(ones({2, 2}));",
        "atlas.read().as<float>()[3] == 2",
    ),
    "Frames in flight": (
        'const auto program = Program::load("model.pt2");'
        "const Tensor input(ones({2, 8})), output(ones({2, 3}));",
        "scores.array().as<float>()[0] == first(program.run({input})[0])",
    ),
    "Eager operators": (
        "const Tensor x(ones({2, 4})), weight(ones({8, 4})), bias(ones({8}));",
        "first(top[0]) == 1.125F && z.sizes()[1] == 8",
    ),
    "Quantized tensors": (
        "const Tensor x(ones({1, 2, 4, 4})), weight(ones({2, 2, 1, 1}));"
        "const std::vector<float> scales{0.5F, 0.25F}; const std::vector<int> zero_points{0, 1};",
        "first(real) == 2",
    ),
    "Graphs": (
        "const Array weight = ones({10, 784});",
        "first(program.run({Tensor(ones({3, 784}))})[0]) == 784",
    ),
    "Your own operators": ("", 'first(call("acme::scale", {Tensor(ones({2}))})[0]) == 2'),
    "Kernels": (
        "const Tensor x(ones({1000})), y(ones({1000})); const Graph graph;"
        'const auto length = graph.dimension(1, 1000); const Value u = graph.input("u", '
        'DType::Float32, {length}), v = graph.input("v", DType::Float32, {length});',
        "first(y) == 1.5F && (graph.output(v), first(graph.compile().run({x, y})[0]) == 2)",
    ),
    "In C++": ("int shown = 0; const auto show = [&](auto) { ++shown; };", "shown > 0"),
}


def test_cpp(tmp_path):
    shutil.copy("model.pt2", "resnet18.pt2")
    shutil.copy("x.npy", "image.npy")
    shutil.copytree(STORED / "int4", "smol")
    scopes = []
    for snippet in written_in("cpp"):
        given, result = CPP_CONTEXTS[snippet.heading]
        code = snippet.code.replace("4093, 198", "2, 3")  # The stand-in has few tokens.
        scopes.append(f"{{ {given}\n{code}\nassert(({result})); }}")
    (tmp_path / "app.cpp").write_text("\n".join([CPP_START, "int main() {", *scopes, "}"]))
    project = (
        "cmake_minimum_required(VERSION 3.20)\nproject(app CXX)\nadd_executable(app app.cpp)\n"
    )
    (tmp_path / "CMakeLists.txt").write_text(project + "".join(s.code for s in written_in("cmake")))
    execute("cmake", "-B", "build")
    execute("cmake", "--build", "build")
    execute("build/app")


NOT_HERE = [
    # Other files of this suite run these.
    r"^pip install|^cmake -|^\./dev wheel|ray_batches\.py",
    # It runs until it is stopped, and has a test above.
    r"pumice\.llm\.serve",
    # These run suites of tests, or rewrite the checkout.
    r"^\./dev (test|lint|vendors|extended|fuzz)",
    r"pytest|tests\.opinfo|pumice_(huge_)?tests|tests\.extended",
    # Benchmarks need a GPU and their peers.
    r"bench|--tune",
    # At full size this needs a GPU. test_text_to_image.py runs it on a tiny pipeline.
    r"text_to_image\.py",
]


def commands(snippet):
    lines = snippet.code.replace("\\\n", " ").splitlines()
    return [line for line in lines if line and not re.search("|".join(NOT_HERE), line)]


@pytest.mark.parametrize("snippet", [s for s in written_in("sh") if commands(s)], ids=str)
def test_shell(snippet, tmp_path):
    for name in ("dev", ".dev", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    for command in commands(snippet):
        subprocess.run(["bash", "-e", "-o", "pipefail", "-c", command], input=b"", check=True)

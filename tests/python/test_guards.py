"""A call that the exported graph does not stand for is an error that names the guard."""

import collections
import dataclasses
import math
import re
import subprocess

import archives
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from cases import load_plain
from checks import assert_same
from torch import nn
from torch.export import Dim

import pumice
from pumice._export import as_module

AUTO = {0: Dim.AUTO}
Two = collections.namedtuple("Two", ["first", "second"])
torch.utils._pytree._register_namedtuple(Two, serialized_type_name="test_guards.Two")


@dataclasses.dataclass
class Batch:
    ids: torch.Tensor
    mask: torch.Tensor


torch.export.register_dataclass(Batch, serialized_type_name="test_guards.Batch")


def even_mean(x):
    return (F.pad(x, (0, 1)) if x.shape[0] % 2 else x).mean()


def test_a_branch_on_a_size_is_guarded_for_every_caller(tmp_path):
    path = tmp_path / "model.pt2"
    pumice.export(even_mean, (torch.randn(4),), path, dynamic_shapes=(AUTO,))
    plain = load_plain(as_module(even_mean), (torch.randn(4),), (AUTO,))
    guard = "(L['x'].size()[0] % 2) == 0"
    for program in (pumice.load(path), plain):
        x = torch.randn(6)
        assert_same(program(x), even_mean(x))
        for odd in (torch.ones(5), np.ones(1, "float32"), pumice.asarray(torch.ones(7))):
            with pytest.raises(pumice.Error, match=re.escape(guard) + r".*x has the shape \["):
                program(odd)
        assert program.profile()
    np.save(tmp_path / "x.npy", np.ones(5, "float32"))
    command = ["pumice", "run", path, "--input", tmp_path / "x.npy", "--output", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert guard in done.stderr


class Nested(nn.Module):
    def forward(self, scale, table, pair, batch, *, late, last):
        parts = (table["it's"][1], table[3], pair.second, batch.mask, last)
        return sum(map(even_mean, parts)) * scale + late.sum()


def nested(sizes):
    a, b, c, d, e = (torch.randn(size) for size in sizes)
    other = [torch.randn(3) for _ in range(4)]
    args = (2, {"it's": [other[0], a], 3: b}, Two(other[1], c), Batch(other[2], d))
    return args, {"last": e, "late": other[3]}


@pytest.mark.parametrize("strict", [False, True])
def test_guards_find_nested_and_keyword_inputs(tmp_path, strict):
    args, kwargs = nested([4, 6, 8, 10, 12])
    shapes = torch.export.ShapesCollection()
    for leaf in torch.utils._pytree.tree_leaves((args, kwargs)):
        if torch.is_tensor(leaf) and len(leaf) > 3:
            shapes[leaf] = AUTO
    exported = torch.export.export(Nested(), args, kwargs, dynamic_shapes=shapes, strict=strict)
    torch.export.save(exported, tmp_path / "model.pt2")
    program = pumice.load(tmp_path / "model.pt2")
    args, kwargs = nested([2, 4, 6, 2, 4])
    assert_same(program(*args, **kwargs), Nested()(*args, **kwargs))
    for odd in range(5):
        args, kwargs = nested([5 if i == odd else 4 for i in range(5)])
        with pytest.raises(pumice.Error, match=r"% 2\) == 0.* has the shape \[5\]"):
            program(*args, **kwargs)


def test_guards_on_integers_and_in_models_that_run_in_stages():
    def model(x, n):
        return x[x > 0] * 2 if n % 3 == 0 else x + n

    x = torch.randn(9)
    program = pumice.compile(model, (x, 6), dynamic_shapes=(None, Dim.AUTO))
    assert_same(program(x, 9), model(x, 9))
    with pytest.raises(pumice.Error, match=r"\(L\['n'\] % 3\) == 0.*n is 4"):
        program(x, 4)


def test_a_range_that_a_guard_narrowed_names_it():
    program = pumice.compile(
        lambda x: x * 2 if x.shape[0] > 4 else x, (torch.randn(6),), dynamic_shapes=(AUTO,)
    )
    with pytest.raises(pumice.Error, match=r"5 or more.*size\(\)\[0\] > 4"):
        program(torch.randn(3))


def test_assertions_stand_in_for_guards(tmp_path):
    exported = torch.export.export(
        as_module(even_mean),
        (torch.randn(4),),
        dynamic_shapes=({0: Dim("n")},),
        prefer_deferred_runtime_asserts_over_guards=True,
    )
    torch.export.save(exported, tmp_path / "model.pt2")
    with pytest.raises(pumice.Error, match=r"Mod\(s\d+, 2\)"):
        pumice.load(tmp_path / "model.pt2")(torch.randn(5))


@pytest.fixture(scope="module")
def with_guard(tmp_path_factory):
    """Loads a model of x, n, *rest and **more under a given guard."""
    path = tmp_path_factory.mktemp("guards") / "model.pt2"

    def model(x, n, rest_0, fixed, *, key):
        return x[0, 0] + n

    args = (torch.randn(4, 3), 5, torch.randn(2), 7)
    shapes = (AUTO, Dim.AUTO, None, None, None)
    pumice.export(model, args, path, {"key": torch.randn(6)}, shapes)
    members = archives.read(path)

    def load(guard):
        changed = archives.edited(members, lambda model: model.update(guards_code=[guard]))
        program = pumice.load(archives.write(path, changed))
        return lambda x, n: program(x, n, *args[2:], key=torch.randn(6))

    return load


GRAMMAR = [
    "A + (-2)*N >= 1 + A*A*(-1) + 9",
    "(((-7) + A) // 3) == (-1) or (((-1)*A) % 4) == N and not (A < 3)",
    "not (A == 2) and (A % ((-1) + N)) != 0",
    "N == 1 or (A // ((-1) + N)) > 1",
    "min(A, N, 4) != max(2, A // 2)",
    "math.floor((torch.sym_float(A) / 2.5)) <= math.ceil(1/3*N)",
    "math.trunc(1.3*torch.sym_float(A)) < round(A / 2) + abs((-4) + N)",
    "round(0.35*A, 1) < 2.1 and round(15*A, -1) != 40",
    "torch._sym_sqrt(A) > 1.5 + math.sin(N)*math.log2(A) - math.tanh(1e-05)",
    "2 ** A ** 2 > 9223372036854775807 or -A ** 2 > -5",
    "(A & 6 | 1 ^ N) > 4",
    "(A if N > 2 else (N if A > 5 else 9)) < 5",
    "A < math.inf and 3 > N and True",
    "L['rest'][0].size()[0] + L['more']['key'].size()[0] - L['fixed'] < A - N",
    "L['flat_args'][0].size()[0] > L['flat_args'][1]",
]


@pytest.mark.parametrize("text", GRAMMAR)
def test_guards_mean_what_they_do_in_python(with_guard, text):
    guard = re.sub(r"\bN\b", "L['n']", re.sub(r"\bA\b", "L['x'].size()[0]", text))
    run, outcomes = with_guard(guard), set()
    for length in range(1, 10):
        for n in range(5):
            x = torch.randn(length, 3)
            names = {"x": x, "n": n, "fixed": 7, "flat_args": [x, n]}
            names |= {"rest": [torch.empty(2)], "more": {"key": torch.empty(6)}}
            try:
                holds = bool(eval(guard, {"L": names, "math": math, "torch": torch}))
            except ZeroDivisionError:
                holds = False
            outcomes.add(holds)
            if holds:
                assert_same(run(x, n), x[0, 0] + n)
            else:
                with pytest.raises(pumice.Error, match=re.escape(guard)):
                    run(x, n)
    assert outcomes == {False, True}


@pytest.mark.parametrize(
    "guard",
    [
        "print('hello') == 1",
        "gamma(L['n']) > 1",
        "L['n'] >",
        "1 < L['n'] < 9",
        "L['x'].size()[2] == 1",
        "(" * 300 + "1" + ")" * 300,
    ],
    ids=lambda guard: guard[:20],
)
def test_a_guard_that_cannot_be_read_is_refused(with_guard, guard):
    with pytest.raises(pumice.Error, match="the guard " + re.escape(guard[:20])):
        with_guard(guard)


def test_a_guard_on_what_no_call_tells_allows_only_the_example(with_guard):
    run = with_guard("G['config'].rows != L['x'].size()[0]")
    x = torch.randn(4, 3)
    assert_same(run(x, 5), x[0, 0] + 5)
    with pytest.raises(pumice.Error, match=r"G\['config'\].*of the example"):
        run(torch.randn(6, 3), 5)


@pytest.mark.parametrize("detached", [False, True])
def test_guards_on_strides(detached):
    def model(x):
        return x * 2 if x.stride(0) % 2 else x + 1

    x = torch.randn(4, 7)[:, :3]
    program = load_plain(as_module(model), (x.detach() if detached else x,), (AUTO,))
    assert_same(program(x), model(x))
    assert_same(torch.from_numpy(program(x.numpy())), model(x))
    for other in (torch.randn(4, 8)[:, :3], pumice.asarray(x)):
        with pytest.raises(pumice.Error, match=r"under the guard.*x has the strides"):
            program(other)


def test_working_out_strides_leaves_no_guard():
    model = nn.Sequential(nn.Conv2d(2, 3, 3, stride=2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())
    example = torch.randn(2, 2, 16, 20)[..., :15]
    shapes = ({0: Dim.AUTO, 2: Dim.AUTO, 3: Dim.AUTO},)
    program = pumice.compile(model, (example,), dynamic_shapes=shapes)
    for x in (torch.randn(1, 2, 9, 9), torch.randn(3, 2, 12, 17)):
        assert_same(program(x), model(x))


class Stepping(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        if x.shape[0] == 0 or (x.shape[0] == 1 and x.shape[1] == 1):
            return x.sum(1) + 1
        return x.sum(1) * 2 if x.shape[1] > 1 else x[:, 0] * 2


def test_a_branch_on_a_size_of_0_or_1_is_guarded_only_where_it_matters():
    model = Stepping()
    shapes = ({0: Dim("rows", max=9), 1: Dim("columns", min=1, max=9)},)
    program = pumice.compile(model, (torch.ones(3, 4),), dynamic_shapes=shapes)
    assert model.calls == 0
    for shape in ((1, 4), (3, 1), (0, 2), (5, 2)):
        x = torch.randn(shape)
        assert_same(program(x), model(x))
    with pytest.raises(pumice.Error, match=r"size\(\)\[0\] != 1 or .*size\(\)\[1\] != 1"):
        program(torch.randn(1, 1))


@pytest.mark.parametrize(
    ("model", "size"),
    [
        (lambda x: x * 2 if x.shape[0] == 1 else x + 1, 1),
        (lambda x: x.sum(0) if x.shape[0] else torch.ones(3), 0),
        (lambda x: x[0] if x.numel() < 6 else x, 1),
    ],
)
def test_branches_that_export_takes_without_a_guard(model, size):
    program = pumice.compile(model, (torch.ones(4, 3),), dynamic_shapes=({0: Dim("n", max=8)},))
    x = torch.randn(2, 3)
    assert_same(program(x), model(x))
    with pytest.raises(pumice.Error, match=rf"guard L\['x'\].size\(\)\[0\] != {size}"):
        program(torch.randn(size, 3))

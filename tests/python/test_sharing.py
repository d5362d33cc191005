"""Each weight is on the GPU once, and state stays where it is."""

import copy
import pickle

import pytest
import torch
from checks import assert_same
from torch import nn
from torch.export import export

import pumice

WIDTH = 512
MATRIX = WIDTH * WIDTH * 4


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        y = self.layer(x)
        return self.layer(y[x[:, 0] > 0])


@pytest.mark.parametrize(("options", "share"), [({}, 1), ({"weights": "int8"}, 1 / 4)])
def test_a_weight_of_two_stages_is_held_once(caps, options, share):
    model, x = Twice(), torch.randn(6, WIDTH)
    program = pumice.compile(model, (x,), **options)
    assert share * MATRIX <= program.stats.weight_bytes < 1.1 * share * MATRIX
    assert_same(program(x), model(x).detach(), 2e-2 if options else None)


def test_weights_that_differ_in_one_element_or_in_their_packing_are_not_shared(caps):
    model, x = nn.Linear(64, 64), torch.rand(3, 64) + 1
    programs, expected = [], []
    for position in (0, 2000, -1):
        model.weight.data.view(-1)[position] += 1
        programs.append(pumice.compile(model, (x,)))
        expected.append(model(x).detach())
    programs.append(pumice.compile(lambda x: x @ model.weight.detach(), (x,)))
    expected.append(x @ model.weight.detach())
    assert_same([program(x) for program in programs], expected)


class Cached(nn.Module):
    """It writes a few rows of a large buffer in each of two stages."""

    def __init__(self, rows=4096):
        super().__init__()
        self.register_buffer("cache", torch.randn(rows, 64))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, position, index):
        self.calls.add_(1)
        self.cache.index_copy_(0, position, x)
        picked = x[x[:, 0] > 0]
        self.cache.index_add_(0, position // 2, x * picked.sum())
        return picked, self.cache[index] * self.calls


def cached_inputs(index):
    return torch.randn(3, 64), torch.randperm(8)[:3], torch.tensor(index)


def test_state_in_stages_is_not_copied_and_a_failed_call_takes_its_writes_back(caps):
    model, rows = Cached(), list(range(8))
    program = pumice.compile(copy.deepcopy(model), cached_inputs(rows))
    for _ in range(3):
        inputs = cached_inputs(rows)
        assert_same(program(*inputs), model(*inputs))
        with pytest.raises(pumice.Error, match="out of range"):
            program(*cached_inputs([*rows[1:], 5000]))
        with pytest.raises(pumice.Error, match="out of range"):
            program(inputs[0], torch.tensor([1, 5000, 2]), inputs[2])
    state = model.cache.nbytes
    assert program.stats.arena_bytes < state / 10
    assert state <= program.stats.weight_bytes < 1.1 * state
    assert not [one for one in program.profile(*inputs) if one.kernel.startswith("map [4096")]
    twin = copy.deepcopy(program)
    expected = model(*inputs)
    assert_same([program(*inputs), twin(*inputs)], [expected, expected])


def test_programs_of_one_file_have_their_own_state(tmp_path):
    model, inputs = Cached(16), cached_inputs([0, 1])
    pumice.export(copy.deepcopy(model), inputs, tmp_path / "model.pt2")
    programs = [pumice.load(tmp_path / "model.pt2") for _ in range(2)]
    expected = model(*inputs)
    assert_same([program(*inputs) for program in programs], [expected, expected])


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(WIDTH, WIDTH)
        self.register_buffer("cache", torch.zeros(8, WIDTH))

    def write(self, x, position):
        self.cache.index_copy_(0, position, self.layer(x))
        return self.cache.sum(1)

    def fade(self, x):
        return self.cache.mul_(x).sum(1)

    def read(self, x):
        return self.cache @ self.layer(x).T


class Method(nn.Module):
    def __init__(self, model, name):
        super().__init__()
        self.model, self.name = model, name

    def forward(self, *args):
        return getattr(self.model, self.name)(*args)


def write_methods(path, model, other="read", by_name=False, **planning):
    from executorch.exir import ExecutorchBackendConfig, to_edge
    from executorch.exir.passes import MemoryPlanningPass

    x = torch.randn(1, WIDTH)
    examples = {"write": (x, torch.tensor([0])), other: (x,)}
    programs = {name: export(Method(model, name), args) for name, args in examples.items()}
    config = ExecutorchBackendConfig(
        memory_planning_pass=MemoryPlanningPass(**planning), emit_mutable_buffer_names=by_name
    )
    path.write_bytes(to_edge(programs).to_executorch(config).buffer)
    return path


@pytest.fixture(scope="module")
def methods_file(tmp_path_factory):
    torch.manual_seed(0)
    model = Memory().requires_grad_(False)
    path = tmp_path_factory.mktemp("pte") / "memory.pte"
    return write_methods(path, model, share_mutable_buffers=True), model


def write_and_read(methods, model, position, tolerance=None):
    x, position = torch.randn(1, WIDTH), torch.tensor([position])
    assert_same(methods["write"](x, position), model.write(x, position), tolerance)
    assert_same(methods["read"](x), model.read(x), tolerance)


@pytest.mark.parametrize("precision", ["native", "fp16"])
def test_methods_share_weights_and_state(methods_file, caps, precision):
    path, model = methods_file[0], copy.deepcopy(methods_file[1])
    methods = pumice.load_methods(path, precision=precision)
    assert list(methods) == ["read", "write"]
    assert methods["read"].stats.weight_bytes < (1.1 if precision == "native" else 0.6) * MATRIX
    for position in (3, 5, 3):
        write_and_read(methods, model, position, 5e-3 if precision == "fp16" else None)


def test_copies_of_methods_share_their_state_with_each_other_alone(methods_file):
    path, model = methods_file[0], copy.deepcopy(methods_file[1])
    methods = pumice.load_methods(path, ["write", "read"])
    write_and_read(methods, model, 0)
    write_and_read(copy.deepcopy(methods), copy.deepcopy(model), 1)
    write_and_read(pickle.loads(pickle.dumps(methods)), copy.deepcopy(methods_file[1]), 2)
    write_and_read(methods, model, 3)
    assert not pumice.load(path, method="read")(torch.randn(1, WIDTH)).any()


def test_methods_share_named_buffers_that_have_no_planned_memory(tmp_path):
    model = Memory().requires_grad_(False)
    path = write_methods(tmp_path / "named.pte", model, "fade", True, alloc_mutable_buffers=False)
    methods = pumice.load_methods(path)
    for position in torch.tensor([[3], [5]]):
        x = torch.randn(1, WIDTH)
        assert_same(methods["write"](x, position), model.write(x, position))
        assert_same(methods["fade"](x), model.fade(x))


def test_methods_keep_their_own_state_unless_the_file_shares_it(tmp_path):
    model = Memory().requires_grad_(False)
    methods = pumice.load_methods(write_methods(tmp_path / "apart.pte", model))
    x = torch.randn(1, WIDTH)
    assert methods["write"](x, torch.tensor([1])).any()
    assert not methods["read"](x).any()


def test_wrong_requests_for_methods(methods_file, tmp_path):
    with pytest.raises(pumice.Error, match=r'no method decode; choose among \["read", "write"\]'):
        pumice.load_methods(methods_file[0], ["read", "decode"])
    with pytest.raises(pumice.Error, match="the option method"):
        pumice.load_methods(methods_file[0], method="read")
    pumice.export(nn.ReLU(), (torch.randn(2),), tmp_path / "model.pt2")
    with pytest.raises(pumice.Error, match=r"only \.pte files have methods"):
        pumice.load_methods(tmp_path / "model.pt2")

import copy
import pickle

import pytest
import torch
from checks import assert_same
from test_interface import run_python
from torch import nn

import pumice


def test_a_loaded_program_is_its_path_and_options(tmp_path, monkeypatch):
    model, x = nn.Linear(64, 64), torch.randn(3, 64)
    monkeypatch.chdir(tmp_path)
    pumice.export(model, (x,), "model.pt2")
    program = pumice.load("model.pt2", precision="fp16")
    monkeypatch.chdir("/")
    pickled = pickle.dumps(program)
    assert len(pickled) < 1000
    restored = pickle.loads(pickled)
    assert restored.stats.weight_bytes < model.weight.nbytes
    assert torch.equal(restored(x), program(x))
    (tmp_path / "model.pt2").unlink()
    with pytest.raises(pumice.Error, match="No such file"):
        pickle.loads(pickled)


@pytest.mark.parametrize("width", [4, 600], ids=["hashed at once", "hashed on demand"])
def test_a_copy_is_the_same_model_after_its_file_has_changed(tmp_path, width):
    model, x, path = nn.Linear(width, width), torch.randn(width), tmp_path / "model.pt2"
    pumice.export(model, (x,), path)
    program, pickled = pumice.load(path), pickle.dumps(pumice.load(path))
    pumice.export(nn.Linear(width, width), (x,), path)
    assert_same([copy.deepcopy(program)(x), copy.copy(program)(x)], [model(x)] * 2)
    with pytest.raises(pumice.Error, match="is not what the program was loaded from"):
        pickle.loads(pickled)
    with pytest.raises(pumice.Error, match="was loaded"):
        pickle.loads(pickle.dumps(program))


class Counting(nn.Module):
    def __init__(self, length):
        super().__init__()
        self.register_buffer("total", torch.randn(length))

    def forward(self, x):
        return self.total.add_(x)[:3].clone()


@pytest.mark.parametrize("length", [3, 300_000], ids=["held", "mapped"])
def test_a_compiled_program_carries_its_file_and_starts_afresh(tmp_path, length):
    model, x = Counting(length), torch.randn(1)
    expected = model.total[:3] + x
    program = pumice.compile(model, (x,))
    assert_same(program(x), expected)
    restored = pickle.loads(pickle.dumps(program))
    assert_same(restored(x), expected)
    (tmp_path / "pickle").write_bytes(pickle.dumps((restored, x.numpy(), expected.numpy())))
    code = """
import pickle, sys, numpy
program, x, expected = pickle.load(open(sys.argv[1], "rb"))
assert numpy.array_equal(program(x), expected) and "torch" not in sys.modules
"""
    run_python(code, tmp_path / "pickle")


@pytest.mark.parametrize("in_stages", [False, True])
def test_a_deep_copy_and_a_profile_have_their_own_buffers(in_stages):
    class Positive(Counting):
        def forward(self, x):
            return super().forward(x[x > 0].sum())

    model, x = (Positive if in_stages else Counting)(3), torch.ones(1)
    program = pumice.compile(model, (x,))
    first = program(x)
    twin = copy.deepcopy(program)
    assert program.profile(x)
    assert_same([program(x), program(x), twin(x)], [first + 1, first + 2, first + 1])

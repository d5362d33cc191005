"""Calling a program from Python."""

import collections
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from checks import assert_same, relative_error
from torch import nn

import pumice

Pair = collections.namedtuple("Pair", ["low", "high"])
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="test_interface.Pair")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4)).requires_grad_(False)
    path = tmp_path_factory.mktemp("interface") / "model.pt2"
    pumice.export(model, (torch.randn(3, 8),), path)
    return model, path


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_importing_loads_no_torch_and_no_driver_and_running_no_torch(saved):
    code = """
import pathlib, sys
import numpy, pumice
maps = pathlib.Path("/proc/self/maps")
assert not maps.exists() or "libvulkan" not in maps.read_text()
assert pumice.load(sys.argv[1])(numpy.ones((3, 8), "float32")).shape == (3, 4)
assert "torch" not in sys.modules
"""
    run_python(code, saved[1])


def test_a_process_may_end_with_work_queued(saved):
    code = """
import sys, numpy, pumice
program, x = pumice.load(sys.argv[1]), pumice.asarray(numpy.ones((3, 8), "float32"))
program(x).numpy()
program(x)
"""
    run_python(code, saved[1])


def test_export_writes_a_standard_file(saved):
    model, path = saved
    x = torch.randn(3, 8)
    assert torch.equal(torch.export.load(path).module()(x), model(x))


def test_answers_are_in_kind(saved):
    model, path = saved
    program, x = pumice.load(path), torch.randn(3, 8)
    assert_same(program(x), model(x))
    from_numpy = program(x.numpy())
    assert type(from_numpy) is np.ndarray
    on_device = program(pumice.asarray(x))
    assert (type(on_device), on_device.shape, on_device.dtype) == (pumice.Tensor, (3, 4), "float32")
    np.testing.assert_array_equal(on_device.numpy(), from_numpy)
    assert_same(torch.from_numpy(from_numpy), model(x))


def test_inputs_need_not_be_contiguous_or_native(saved):
    model, path = saved
    program, x = pumice.load(path), torch.randn(8, 6).T[::2]
    assert_same(program(x.requires_grad_()), model(x))
    assert_same(torch.from_numpy(program(x.detach().numpy().astype(">f4"))), model(x))


def test_later_calls_never_change_an_output(saved):
    model, path = saved
    program = pumice.load(path)
    inputs = [torch.randn(3, 8) for _ in range(40)]
    on_host = [program(x) for x in inputs]
    queued = [program(pumice.asarray(x)) for x in inputs]
    del program
    pumice.synchronize()
    for x, first, second in zip(inputs, on_host, queued, strict=True):
        assert_same([first, torch.from_numpy(second.numpy())], [model(x)] * 2)


def test_threads_share_a_program(saved):
    model, path = saved
    inputs = [torch.randn(3, 8) for _ in range(32)]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(pumice.load(path), inputs)), [model(x) for x in inputs])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "float16", "float64"])
def test_asarray_keeps_the_elements(dtype):
    for shape in ((), (0, 3), (3, 5)):
        array = np.asarray(np.random.default_rng(0).integers(0, 3, shape)).astype(dtype)
        np.testing.assert_array_equal(pumice.asarray(array).numpy(), array, strict=True)


class Nested(nn.Module):
    def forward(self, x, extra, *, scale, bias):
        y = x * scale + extra["a"][0] - extra["b"]
        return {"pair": Pair(y - bias, y + bias), "rest": [(x,), None, 3]}


def test_arguments_and_results_nest_as_in_the_model():
    x, a, b, bias = torch.randn(4, 3).unbind()
    program = pumice.compile(Nested(), (x, {"a": [a], "b": b}), {"scale": 2.5, "bias": bias})
    expected = Nested()(x, {"a": [a], "b": b}, scale=2.5, bias=bias)
    result = program(bias=bias, extra={"b": b, "a": [a]}, scale=2.5, x=x)
    assert torch.utils._pytree.tree_structure(result) == torch.utils._pytree.tree_structure(
        expected
    )
    assert_same(result, expected)
    with pytest.raises(pumice.Error, match=r"fixed at 2\.5"):
        program(x, {"a": [a], "b": b}, scale=3.0, bias=bias)
    with pytest.raises(pumice.Error, match=r"takes \(x, extra, scale, bias\)"):
        program(x, {"a": [a], "b": b}, scale=2.5)
    with pytest.raises(pumice.Error, match="extra must have the entries"):
        program(x, {"a": [a]}, scale=2.5, bias=bias)


ROWS = {0: torch.export.Dim("rows", min=1, max=9)}


@pytest.mark.parametrize("shapes", [(ROWS, None), {"x": ROWS, "bias": None}])
def test_a_function_keeps_its_parameters(shapes):
    def model(x, bias, scale=2.0):
        return x * scale + bias

    program = pumice.compile(model, (torch.randn(3, 4), torch.randn(4)), dynamic_shapes=shapes)
    x, bias = torch.randn(5, 4), torch.randn(4)
    assert_same(program(bias=bias, x=x), model(x, bias))


def test_a_built_in_function_compiles():
    x, y = torch.randn(2, 4).unbind()
    assert_same(pumice.compile(torch.sub, (x, y))(x, y), x - y)


def test_options(saved):
    model, path = saved
    x = torch.randn(3, 8)
    device = pumice.devices()[0]
    assert device.memory_bytes > 0
    native = pumice.load(path, device=0, weights=None, tune=False)
    half = pumice.load(path, device=device.name[:6].upper(), precision="fp16")
    assert native.device.name == half.device.name == device.name
    assert half(x).dtype == torch.float32
    assert 0 < relative_error(half(x), model(x)) < 4e-3
    assert_same(pumice.load(path, storage="texture")(x), model(x))
    assert native.stats.dispatches == 2
    assert native.stats.weight_bytes >= sum(p.nbytes for p in model.parameters())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "fp8"}, "must be one of 'native', 'fp16'"),
        ({"speed": "high"}, "no option 'speed'"),
        ({"device": "no such card"}, "no such card"),
        ({"device": 99}, "99"),
    ],
)
def test_wrong_options(saved, options, message):
    with pytest.raises(pumice.Error, match=message):
        pumice.load(saved[1], **options)

"""A child of fork() gets an error from the GPU at once, and does its parent no harm."""

import pytest
import torch
from test_interface import run_python
from torch import nn

import pumice

FORKING = """
import gc, os, signal, sys, numpy, pumice

def in_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        work()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0

def refused(*calls):
    for call in calls:
        try:
            call()
        except pumice.Error as error:
            assert "spawn" in str(error), error
        else:
            raise AssertionError("no error")
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("fork") / "model.pt2"
    pumice.export(nn.Linear(4, 4), (torch.randn(4),), path)
    return path


def test_every_use_is_refused(path):
    code = """
x = numpy.ones(4, "float32")
program = pumice.load(sys.argv[1])
expected, tensor = program(x), program(pumice.asarray(x))

def work():
    refused(
        lambda: program(x), lambda: program(tensor), lambda: program.profile(),
        lambda: tensor.numpy(), lambda: pumice.asarray(x), lambda: pumice.load(sys.argv[1]),
        pumice.synchronize, pumice.devices,
    )
    del globals()["program"], globals()["tensor"]
    gc.collect()

in_child(work)
assert (program(x) == expected).all() and (tensor.numpy() == expected).all()
"""
    run_python(FORKING + code, path)


def test_a_child_may_be_the_first_to_use_the_gpu(path):
    run_python(FORKING + 'in_child(lambda: pumice.load(sys.argv[1])(numpy.ones(4, "f")))', path)


def test_the_pytorch_device_and_its_data_loaders():
    code = """
import torch, pumice.torch

x = torch.ones(3, device="vulkan") * 2
in_child(lambda: refused(x.cpu, x.relu, torch.ones(2).vulkan, torch.vulkan.synchronize))
loader = torch.utils.data.DataLoader(
    range(8), 4, num_workers=2, pin_memory=True, multiprocessing_context="fork", timeout=60
)
assert sum(batch.vulkan().sum() * x[0] for batch in loader).item() == 56
"""
    run_python(FORKING + code)

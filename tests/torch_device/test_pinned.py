"""Pinned memory, and copies that the host does not wait for."""

import pytest
import torch

from pumice import _core


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.arange(6).view(2, 3).t().pin_memory(),
        lambda: torch.zeros(2, 3, dtype=torch.complex64, pin_memory=True),
        lambda: torch.tensor([1.0, 2.0], pin_memory=True, requires_grad=True),
        lambda: torch.ones_like(torch.empty(5), pin_memory=True)[2:],
        lambda: torch.ones(4, device="vulkan").to("cpu", non_blocking=True),
    ],
)
def test_what_is_pinned(make):
    x = make()
    torch.vulkan.synchronize()
    assert x.is_cpu
    assert x.is_pinned()
    assert x.pin_memory() is x
    assert not x.clone().is_pinned()
    assert x.vulkan().cpu().equal(x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.t(), lambda x: x[1:, ::2]])
def test_copies_keep_their_order(dtype, view):
    x = torch.arange(48.0).view(6, 8)
    there = view(x.pin_memory()).to("vulkan", dtype, non_blocking=True)
    landing = view(torch.zeros(6, 8, pin_memory=True))
    landing.copy_(there * 2, non_blocking=True)
    again = landing.to("vulkan", dtype, non_blocking=True)
    assert again.cpu().equal(view(x).to(dtype) * 2)
    assert landing.equal(view(x) * 2)


def test_a_copy_in_flight_keeps_its_memory():
    copies = [
        torch.full((999,), i, pin_memory=True).to("vulkan", non_blocking=True) for i in range(20)
    ]
    assert [x.float().mean().item() for x in copies] == list(range(20))


def test_a_copy_that_blocks_is_done_with_its_source():
    source = torch.ones(999, pin_memory=True)
    there = source.vulkan()
    source.zero_()
    assert there.sum().item() == 999


def test_the_gpu_does_the_copy():
    source, there = torch.ones(999, pin_memory=True), torch.empty(999, device="vulkan")
    before = _core.counters()["bytes_copied"]
    there.copy_(source, non_blocking=True)
    source.copy_(there, non_blocking=True)
    assert _core.counters()["bytes_copied"] - before == 2 * source.nbytes

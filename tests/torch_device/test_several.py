"""Several processes, and several GPUs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def two_devices(monkeypatch, tmp_path):
    """A driver that is listed twice shows its devices twice."""
    listed = os.environ["VK_DRIVER_FILES"]
    again = shutil.copy(listed, tmp_path / "again.json")
    monkeypatch.setenv("VK_DRIVER_FILES", f"{listed}{os.pathsep}{again}")


def test_two_ranks_on_loopback(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    script, meeting = Path(__file__).with_name("ranks.py"), (tmp_path / "meeting").as_uri()
    ranks = [subprocess.Popen([sys.executable, script, str(rank), meeting]) for rank in range(2)]
    try:
        assert [rank.wait(90) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


TWO_DEVICES = """
import pytest, torch, pumice, pumice.torch
from torch import nn, vulkan

assert vulkan.device_count() == 2
x = torch.arange(4.0, device="vulkan:1")
assert vulkan.memory_allocated(1) > 0 == vulkan.memory_allocated(0)
assert (x * 2).device == x[1:].device == torch.empty_like(x).device == torch.device("vulkan:1")
assert x.to("vulkan:0").add(1).tolist() == [1, 2, 3, 4]
with pytest.raises(RuntimeError, match="same device"):
    x + x.to("vulkan:0")
with vulkan.device(1):
    made = torch.ones(1, device="vulkan"), torch.tensor([1]).to("vulkan"), torch.rand(2).vulkan()
assert {one.device.index for one in made} == {1}
assert torch.ones(1, device="vulkan").device.index == 0

first, second = nn.Linear(4, 4), nn.Linear(4, 1)
second(first(x.cpu())).backward()
expected = first.weight.grad.clone()
first.zero_grad()
second.to("vulkan:0")(first.to("vulkan:1")(x).to("vulkan:0")).backward()
torch.testing.assert_close(first.weight.grad.cpu(), expected)
for fast in (torch.compile(first), pumice.compile(first, x)):
    torch.testing.assert_close(fast(x), first(x))

state = vulkan.get_rng_state(0)
torch.rand(3, device="vulkan:1")
assert torch.equal(vulkan.get_rng_state(0), state)
"""


@pytest.mark.usefixtures("two_devices")
def test_two_devices():
    subprocess.run([sys.executable, "-c", TWO_DEVICES], check=True, timeout=200)

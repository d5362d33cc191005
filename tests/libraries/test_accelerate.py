import os
import subprocess
import sys

import accelerate
import pytest
import torch
from checks import assert_same
from torch import nn


def trained(steps=3, dropout=0.0, load=None, **options):
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    accelerate.utils.set_seed(0)
    accelerator = accelerate.Accelerator(**options)
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(dropout), nn.Tanh(), nn.Linear(8, 1))
    rows = torch.utils.data.DataLoader(torch.randn(6, 4), batch_size=6)
    model, optimizer, rows = accelerator.prepare(
        model, torch.optim.SGD(model.parameters(), 0.1), rows
    )
    if load:
        accelerator.load_state(load)
    for _ in range(steps):
        for batch in rows:
            optimizer.zero_grad()
            accelerator.backward(model(batch).square().mean())
            accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
    return accelerator, model[0].weight.detach()


@pytest.mark.parametrize(("precision", "tolerance"), [("no", 1e-5), ("fp16", 2e-3), ("bf16", 2e-2)])
def test_an_accelerator_takes_the_gpu(precision, tolerance):
    expected = trained(cpu=True)[1]
    actual = trained(mixed_precision=precision)[1]
    assert (expected.device.type, actual.device.type) == ("cpu", "vulkan")
    assert_same(actual.cpu(), expected, tolerance)


def test_a_saved_state_has_the_generator():
    expected = trained(4, 0.5)[1]
    trained(2, 0.5)[0].save_state("state")
    assert torch.equal(trained(2, 0.5, "state")[1], expected)


RANK = """
import accelerate, torch, pumice.torch
accelerator = accelerate.Accelerator()
model = accelerator.prepare(torch.nn.Linear(1, 1))
x = torch.full([1, 1], accelerator.process_index + 1.0, device=accelerator.device)
accelerator.backward(model(x))
assert x.is_vulkan and model.module.weight.grad.item() == 1.5
assert accelerator.gather(x).tolist() == [[1], [2]]
accelerator.wait_for_everyone()
accelerator.end_training()
"""


@pytest.mark.slow
def test_two_ranks_on_loopback(tmp_path):
    (tmp_path / "rank.py").write_text(RANK)
    launch = "-m torch.distributed.run --nproc-per-node 2 --local-addr 127.0.0.1"
    meeting = "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    subprocess.run(
        [sys.executable, *launch.split(), *meeting.split(), "rank.py"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        check=True,
        timeout=100,
    )

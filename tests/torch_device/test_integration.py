"""What PyTorch asks of a device's module, and what importing that leaves as it was."""

import copy
import pickle
import time

import pytest
import torch
import transformers
from beside_cpu import compiled
from checks import WHOLE_MODEL, assert_same
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import pumice


@pytest.mark.filterwarnings("error:a graph runs")
@pytest.mark.parametrize("way", ["eager", "reentrant", "compiled outside", "compiled inside"])
def test_a_checkpoint_draws_the_same_numbers_again(way):
    def dropped(x):
        return functional.dropout(x, 0.5) * torch.rand_like(x)

    def function(x):
        inner = compiled(dropped) if way == "compiled inside" else dropped
        return checkpoint(inner, x, use_reentrant=way == "reentrant")

    x = torch.ones(64, device="vulkan", requires_grad=True)
    y = (compiled(function) if way == "compiled outside" else function)(x)
    y.sum().backward()
    assert 0 < y.count_nonzero() < 64
    assert_same(x.grad.cpu(), y.detach().cpu())


def test_gpt2_has_the_same_gradients_with_checkpoints():
    config = transformers.GPT2Config(n_layer=2, n_embd=16, n_head=2, vocab_size=32, use_cache=False)
    model, ids = transformers.GPT2LMHeadModel(config).vulkan(), torch.randint(32, (2, 8)).vulkan()

    def gradients():
        torch.manual_seed(1)
        found = torch.autograd.grad(model(ids, labels=ids).loss, list(model.parameters()))
        return torch.cat([gradient.flatten() for gradient in found]).cpu()

    expected = gradients()
    model.gradient_checkpointing_enable({"use_reentrant": False})
    assert_same(gradients(), expected)


def test_fork_rng_restores_the_generator():
    with torch.random.fork_rng(device_type="vulkan"):
        first = torch.rand(4, device="vulkan")
    assert torch.equal(torch.rand(4, device="vulkan"), first)


def poll(work):
    while not work.query():
        time.sleep(0.001)


def recorded():
    event = torch.Event("vulkan")
    event.record()
    return event


@pytest.mark.parametrize(
    "wait",
    [
        lambda: torch.accelerator.synchronize(),
        lambda: torch.accelerator.current_stream().synchronize(),
        lambda: torch.vulkan.current_stream().synchronize(),
        lambda: torch.Stream("vulkan").synchronize(),
        lambda: poll(torch.accelerator.current_stream()),
        lambda: torch.accelerator.current_stream().record_event().synchronize(),
        lambda: recorded().synchronize(),
        lambda: poll(recorded()),
    ],
)
def test_a_wait_waits(wait):
    """An index is found to be out of range only when its kernel has run."""
    torch.ones(3, device="vulkan")[torch.tensor([7], device="vulkan")]
    with pytest.raises(pumice.Error, match="out of"):
        wait()


def test_the_accelerator_is_this_device():
    x = torch.ones(1000, device="vulkan")
    torch.accelerator.empty_host_cache()
    assert torch.accelerator.memory.memory_allocated() >= x.nbytes
    with pytest.raises(pumice.Error, match="there is no vulkan:1"):
        torch.accelerator.set_device_index(1)


class Labelled(torch.Generator):
    def __init__(self):
        self.label = "mine"


def test_generators_of_the_cpu_are_unchanged():
    assert (type(Labelled()), Labelled().label) == (Labelled, "mine")
    assert type(torch.Generator()) is type(torch.default_generator) is torch.Generator
    assert type(pickle.loads(pickle.dumps(torch.Generator()))) is torch.Generator
    ours = torch.Generator("vulkan")
    assert isinstance(ours, torch.Generator)
    assert copy.deepcopy(ours).device == torch.device("vulkan")


@torch.no_grad()
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("padded", [False, True])
def test_the_fast_path_of_transformers_stays_on(padded):
    assert torch.backends.mha.get_fastpath_enabled()
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    x = torch.randn(2, 5, 8)
    padding = torch.arange(5) >= torch.tensor([[5], [3]]) if padded else None
    expected = model(x, src_key_padding_mask=padding)
    assert expected[1, 3:].any() != padded
    moved = padding.vulkan() if padded else None
    assert_same(model.vulkan()(x.vulkan(), src_key_padding_mask=moved).cpu(), expected, WHOLE_MODEL)

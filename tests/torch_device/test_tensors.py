"""Tensors on "vulkan" behave as they do on CUDA."""

import copy
import gc
import io
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from checks import assert_same
from torch import nn

import pumice

VULKAN = torch.device("vulkan", 0)


def both(function, *shapes):
    """Compares the results, and the inputs afterwards."""
    inputs = [torch.randn(shape) for shape in shapes]
    moved = [x.vulkan() for x in inputs]
    result = function(*moved)
    assert result.device == VULKAN
    assert_same([result.cpu(), *(x.cpu() for x in moved)], [function(*inputs), *inputs])


@pytest.mark.parametrize(
    "make",
    [
        lambda device: torch.zeros(2, 3, device=device),
        lambda device: torch.full((5,), 7, dtype=torch.int8, device=device),
        lambda device: torch.arange(2, 9, 3, device=device),
        lambda device: torch.linspace(0, 1, 5, device=device),
        lambda device: torch.eye(3, device=device, dtype=torch.bfloat16),
        lambda device: torch.tensor([[True], [False]], device=device),
        lambda device: torch.ones(0, 4, device=device),
    ],
)
def test_factories(make):
    made = make("vulkan")
    assert (made.device, made.is_vulkan) == (VULKAN, True)
    assert_same(made.cpu(), make("cpu"))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.int64, torch.complex64])
def test_copies_keep_strides_and_values(dtype):
    x = (torch.rand(2, 3, 4, 5) * 99).to(dtype).contiguous(memory_format=torch.channels_last)
    moved = x.to("vulkan", non_blocking=True)
    assert (
        moved.stride()
        == moved.clone().stride()
        == moved.to("cpu", non_blocking=True).stride()
        == x.stride()
    )
    moved[1, :, 1::2] = x[0, :, ::2]
    x[1, :, 1::2] = x[0, :, ::2]
    assert torch.equal(moved.cpu(), x)
    assert torch.equal(moved[:, 1:, 3].conj().cpu(), x[:, 1:, 3].conj())


def test_printing_and_numbers():
    x = torch.tensor([1.5, -2.0], device="vulkan")
    assert str(x) == "tensor([ 1.5000, -2.0000], device='vulkan:0')"
    assert (x[1].item(), x.tolist(), bool(x.any()), torch.equal(x, x + 0)) == (
        -2,
        [1.5, -2],
        True,
        True,
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x[1:, ::2] * y.T[1:, 1::2],
        lambda x, y: x[torch.tensor([2, 0]), 1:] + y[x[0] > 0].sum(),
        lambda x, y: x.T.add_(y),
        lambda x, y: x[1:3, 1].mul_(y[0, :2]),
        lambda x, y: x.diagonal().zero_(),
        lambda x, y: x.view(-1)[3:].masked_fill_(y.view(-1)[3:] > 0, 9),
        lambda x, y: x[:3].add_(x[3:]),
        lambda x, y: x.index_put_((torch.tensor([1, 4]),), y[:2]),
        lambda x, y: x.expand(2, 6, 6) * torch.tensor(3.0),
        lambda x, y: torch.add(x, y, alpha=2, out=y.T.clone()),
        lambda x, y: torch.mm(x[:2], x, out=y[2:4]),
        lambda x, y: torch.max(x, 1, out=(y.new_empty(0), y.new_empty(0, dtype=torch.int64)))[1],
        lambda x, y: torch.cat([x, y], out=x.new_empty(0)),
        lambda x, y: x.clone().resize_(50)[:36],
        lambda x, y: (x * 9).long() % 5,
    ],
)
def test_views_writes_and_out(function):
    both(function, (6, 6), (6, 6))


def test_tied_weights_deepcopy_and_files():
    model = nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 7))
    model[1].weight = model[0].weight
    ids = torch.tensor([1, 5])
    expected = model(ids)
    model.vulkan()
    file = io.BytesIO()
    torch.save(model, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for other in (model, copy.deepcopy(model), loaded, pickle.loads(pickle.dumps(model))):
        assert other[0].weight is other[1].weight
        assert_same(other(ids.vulkan()).cpu(), expected)
    file = io.BytesIO()
    torch.save({"row": model[0].weight.data[2], "all": model[0].weight.data}, file)
    state = torch.load(io.BytesIO(file.getvalue()))
    state["all"].zero_()
    assert (state["row"].device, state["row"].any().item()) == (VULKAN, False)
    assert_same(torch.load(io.BytesIO(file.getvalue()), "cpu")["all"], model.cpu()[0].weight)


def test_seeding():
    def draw():
        return torch.cat(
            [torch.randn(9, device="vulkan"), torch.dropout(torch.ones(9).vulkan(), 0.5, True)]
        ).cpu()

    torch.manual_seed(3)
    first, state, second = draw(), torch.vulkan.get_rng_state(), draw()
    assert not torch.equal(first, second)
    torch.manual_seed(3)
    torch.rand(5)
    assert torch.equal(draw(), first)
    torch.vulkan.set_rng_state(state)
    assert torch.equal(draw(), second)
    own = [
        torch.rand(4, device="vulkan", generator=torch.Generator(device).manual_seed(1))
        for device in ("cpu", "vulkan")
    ]
    assert torch.equal(*own)
    generator = copy.deepcopy(torch.Generator("vulkan").manual_seed(1))
    assert isinstance(generator, torch.Generator)
    assert generator.device.type == "vulkan"
    assert torch.equal(torch.rand(4, device="vulkan", generator=generator), own[0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(dtype):
    layer, x = nn.Linear(8, 4), torch.randn(3, 8)
    expected = layer(x)
    layer.vulkan()
    with torch.autocast("vulkan", dtype):
        y = layer(x.vulkan())
        scores = y.softmax(1)
    scores[:, 0].sum().backward()
    assert (y.dtype, scores.dtype, layer.weight.grad.dtype) == (dtype, torch.float32, torch.float32)
    assert_same(y.float().cpu(), expected, 2e-2)


def test_memory_is_counted_and_given_back():
    gc.collect()
    torch.vulkan.empty_cache()
    before = torch.vulkan.memory_allocated()
    x = torch.empty(2**24, device="vulkan")
    assert torch.vulkan.memory_allocated() - before == x.nbytes
    del x
    reserved = torch.vulkan.memory_reserved()
    torch.vulkan.empty_cache()
    assert torch.vulkan.memory_allocated() == before
    assert torch.vulkan.memory_reserved() <= reserved - 2**26


def test_running_out_of_memory():
    column = torch.ones(2**20, 1, device="vulkan")
    for too_much in (lambda: torch.empty(2**37, device="vulkan"), lambda: column + column.T):
        with pytest.raises(torch.OutOfMemoryError):
            too_much()
    assert column.sum().item() == 2**20


def test_errors_are_exceptions():
    x = torch.ones(3, device="vulkan", requires_grad=True)
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(3)
    with pytest.raises(RuntimeError, match=r"size of tensor a \(3\) must match"):
        x + torch.ones(4, device="vulkan")
    with pytest.raises(RuntimeError, match="can't be cast"):
        x.long().add_(0.5)
    with pytest.raises(RuntimeError, match="more than one element of the written-to"):
        x.detach()[:1].expand(3).add_(1)
    with pytest.raises(RuntimeError, match="no vulkan:1"):
        x.to("vulkan:1")
    with pytest.raises(RuntimeError, match="out of range"):
        x[torch.tensor([3])].cpu()
    y = x * 2
    y.register_hook(lambda gradient: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        y.sum().backward()
    (x * 2).sum().backward()
    assert x.grad.tolist() == [2, 2, 2]


def test_the_cpu_helps_with_one_warning(monkeypatch):
    x = torch.randn(4, 4)
    with pytest.raises(pumice.UnsupportedError, match=r"linalg_svd.* PUMICE_STRICT"):
        torch.linalg.svdvals(x.vulkan())
    monkeypatch.delenv("PUMICE_STRICT")
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        for _ in range(2):
            assert_same(torch.linalg.svdvals(x.vulkan()).cpu(), torch.linalg.svdvals(x))
    assert sum("linalg_svd" in str(warning.message) for warning in seen) == 1


def test_data_loaders_may_pin():
    batches = torch.utils.data.DataLoader(torch.arange(6), batch_size=3, pin_memory=True)
    assert [batch.vulkan().sum().item() for batch in batches] == [3, 12]


def test_other_threads_run_while_an_operator_waits():
    """The kernel is called directly, since PyTorch's dispatcher releases the lock on its own."""
    script = """
import sys, threading, torch, pumice.torch
nonzero = pumice._core.Kernel("aten.nonzero.default", "T", -1, print)
x, go, ran = torch.ones(100, device="vulkan"), threading.Event(), threading.Event()
sys.setswitchinterval(1000)
threading.Thread(target=lambda: (go.wait(), ran.set())).start()
go.set()
kept = [nonzero(x) for _ in range(200)]  # Freeing a tensor would release the lock too.
assert ran.is_set()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_threads_share_the_device():
    def chain(x):
        for _ in range(20):
            x = (x @ x.T).softmax(1) + x
        return x[x > 0]

    inputs = [torch.rand(n, n) + 1 for n in (3, 5, 8, 9) * 4]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: chain(x.vulkan() / 20).cpu(), inputs))
    assert_same(results, [chain(x / 20) for x in inputs])


def test_importing_pumice_changes_nothing_and_exits_are_clean():
    script = """
import pumice, torch
assert not hasattr(torch, "vulkan") and torch._C._get_privateuse1_backend_name() == "privateuseone"
assert torch.compile(lambda x: x * 2, backend="pumice")(torch.ones(2)).tolist() == [2, 2]
assert not hasattr(torch, "vulkan")
import pumice.torch
x = torch.randn(200, 200, device="vulkan", requires_grad=True)
(x @ x).sum().backward()
kept = [x @ x for _ in range(5)]
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

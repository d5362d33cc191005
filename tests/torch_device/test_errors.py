"""What PyTorch rejects is rejected, and what leaves the device is announced."""

import io

import pytest
import torch
from checks import assert_same
from torch.nn import functional

import pumice
from pumice.torch import _errors


@pytest.mark.parametrize(
    "call",
    [
        lambda x: torch.multinomial(x * 0, 1),
        lambda x: torch.multinomial(-x, 1),
        lambda x: torch.multinomial(x * torch.nan, 2, replacement=True),
        lambda x: torch.multinomial(x, 4),
        lambda x: torch.normal(x, -x),
        lambda x: torch.bernoulli(x * 2),
        lambda x: x.uniform_(2, 1),
        lambda x: functional.binary_cross_entropy(x * 2, x),
        lambda x: functional.one_hot(x.long() * 5, 3),
        lambda x: x.long() // x.long().mul(0),
        lambda x: x.long() ** -1,
        lambda x: x.bool() - x.bool(),
        lambda x: x.to(torch.int8).fill_(300),
        lambda x: x.half().masked_fill(x > 0, -1e9),
        lambda x: x.masked_fill(x, 0),
        lambda x: x.long().add_(x),
        lambda x: x[1:].add_(x[:2]),
        lambda x: x @ x.double(),
        lambda x: x[:0].max(),
        lambda x: x.sum(3),
        lambda x: torch.bincount(-x.long()),
    ],
)
def test_what_the_cpu_rejects(call):
    with pytest.raises((RuntimeError, IndexError, ValueError)) as expected:
        call(torch.ones(3))
    with pytest.raises((expected.type, pumice.Error)):
        call(torch.ones(3, device="vulkan")).cpu()
    torch.vulkan.synchronize()


def test_an_error_has_the_type_and_the_words_of_the_cpu():
    with pytest.raises(IndexError, match="Dimension out of range") as raised:
        torch.ones(3, device="vulkan").cumsum(2)
    assert isinstance(raised.value, pumice.Error)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.to(torch.float8_e4m3fnuz),
        lambda x: x.view(torch.float8_e8m0fnu).float(),
        lambda x: x.to(torch.uint64),
        lambda x: x.view(2, *[1] * 8, 2).transpose(0, -1).exp(),
    ],
)
def test_work_on_the_host_is_announced(call, monkeypatch):
    x = torch.tensor([1.0, 2.0, 3.0, 4.0])
    with pytest.raises(pumice.UnsupportedError, match="PUMICE_STRICT"):
        call(x.vulkan())
    monkeypatch.delenv("PUMICE_STRICT")
    monkeypatch.setattr(_errors, "warned", set())
    with pytest.warns(UserWarning, match="runs on the CPU"):
        result = call(x.vulkan())
    torch.testing.assert_close(result.cpu(), call(x), rtol=0, atol=0)


def test_bytes_are_swapped_and_written():
    x = torch.randn(5)
    moved = x.vulkan()
    for one in (x, moved):
        one.untyped_storage().byteswap(torch.float32)
    assert torch.equal(moved.cpu().view(torch.int32), x.view(torch.int32))

    file = io.BytesIO()
    writer = torch._C.PyTorchFileWriter(file)
    writer.write_record("data", moved.untyped_storage(), x.nbytes)
    writer.write_end_of_file()
    assert x.numpy().tobytes() in file.getvalue()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.untyped_storage().tolist(),
        lambda x: x.untyped_storage()[1],
        lambda x: x.untyped_storage()[4:8].tolist(),
        lambda x: x.untyped_storage().fill_(1).tolist(),
        lambda x: x.untyped_storage().clone().tolist(),
        lambda x: x.untyped_storage().share_memory_().tolist(),
        lambda x: x.untyped_storage().resize_(4).tolist(),
        lambda x: x.numpy(),
        lambda x: x.apply_(abs),
        lambda x: x.share_memory_(),
        lambda x: torch.from_dlpack(x),
        lambda x: torch.empty(0).set_(x.untyped_storage()),
        lambda x: torch.tensor_split(x, x.long()[:1]),
        lambda x: torch.nn.utils.rnn.pack_padded_sequence(x[:, None], x.long()[1:2]).data,
        lambda x: x.to_sparse().to_dense(),
        lambda x: torch.quantize_per_tensor(x, 0.5, 0, torch.qint8).dequantize(),
    ],
)
def test_code_for_the_cpu_gives_a_result_or_an_exception(call):
    def plain(result):
        return torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, result)

    x = torch.tensor([1.0, 2.0, 3.0])
    try:
        result = plain(call(x.vulkan()))
    except (RuntimeError, TypeError, ValueError, BufferError):
        result = None
    if result is not None:
        assert_same(result, call(x.clone()))
    assert_same((x.vulkan() + 1).cpu(), x + 1)

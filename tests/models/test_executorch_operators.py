"""ExecuTorch's operators and ways of exporting. Its exporter is too slow for tests/python."""

import copy
import math

import executorch.backends.vulkan.custom_ops_lib
import executorch.extension.llm.custom_ops.custom_ops
import executorch.kernels.quantized  # noqa: F401
import pytest
import torch
from checks import assert_same, check
from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch import nn
from torch.export import Dim, export
from torch.nn import functional

import pumice
from bench.executorch_files import quantize_pt2e, write_pte
from pumice._export import as_module

et_vk, llama, quantized = torch.ops.et_vk, torch.ops.llama, torch.ops.quantized_decomposed
both_ways = pytest.mark.parametrize("vulkan", [False, True], ids=["portable", "vulkan"])


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


def load(folder, model, *args, shapes=None, **how):
    exported = export(as_module(model), copy.deepcopy(args), dynamic_shapes=shapes)
    return pumice.load(write_pte(exported, folder / "model.pte", **how))


def irregular(x, n):
    """Operators whose out= form has a name or arguments of its own."""
    image = x.view(1, 2, 3, 4)
    return (
        (x + x, x - 2 * x, x / (x + 9), torch.div(n, n + 1, rounding_mode="floor"), n + 1.0),
        ((x > 2).any(), (x > 1).any(1), torch.arange(2, 9, 3) + n[0], n.double().half()),
        (x.max(), x.min(), *x.max(1), *x.min(0), *x.topk(2), x.argmax(1), x.amin(0)),
        (x.mean(), x.mean(0), x.prod(), x.prod(1), x.sum(1), (x > 0).sum(0), n.cumsum(0)),
        (x.var(1), torch.full_like(n, 3) * n, torch.zeros(3, dtype=torch.bool) | (n > 1)),
        (*x.split([1, 3]), *x.unbind(1), torch.cat([x, x], 1), x[n], x[:, n], x.flip(0)),
        (x.index_put((n[:1],), x[0]), x.gather(1, n[None]), x.clamp(x[0], x[1] + 9), x**2),
        (x.as_strided((2, 2), (5, 2), 1), x.t().contiguous().view(-1), x.where(x > 0, 1)),
        (*functional.max_pool2d(image, 2, return_indices=True), functional.group_norm(image, 2)),
        (functional.interpolate(image, scale_factor=2.0), functional.gelu(x, approximate="tanh")),
        (image.to(memory_format=torch.channels_last) + 1, functional.pad(x, (1, 2), value=3.0)),
    )


@both_ways
def test_irregular_operators(tmp_path, vulkan):
    args = torch.randn(4, 6), torch.tensor([3, 0, 2])
    assert_same(load(tmp_path, irregular, *args, vulkan=vulkan)(*args), irregular(*args))


def test_a_blob_in_float16(tmp_path):
    model, x = nn.Sequential(nn.Linear(16, 24), nn.GELU(), nn.Linear(24, 8)), torch.randn(3, 16)
    program = load(tmp_path, model, x, vulkan={"force_fp16": True})
    assert_same(program(x), model(x), 2e-3)
    assert program.stats.weight_bytes < sum(weight.nbytes for weight in model.parameters())


def test_xnnpack_is_refused_by_name(tmp_path):
    exported = export(nn.Sigmoid(), (torch.randn(4),))
    edge = exir.to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
    (tmp_path / "model.pte").write_bytes(edge.to_executorch().buffer)
    with pytest.raises(pumice.UnsupportedError, match=r"XnnpackBackend.*VulkanPartitioner"):
        pumice.load(tmp_path / "model.pte")


class Remembers(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = nn.Buffer(torch.randn(4, 3))

    def forward(self, x, position):
        self.rows.index_put_((position,), x)
        return self.rows.tanh()


@both_ways
@pytest.mark.parametrize("in_place", [False, True], ids=["copied", "in place"])
def test_state_with_initial_contents(tmp_path, in_place, vulkan):
    model, calls = Remembers(), [(torch.randn(1, 3), torch.tensor([i])) for i in (2, 0, 2)]
    how = {"passes": [InitializedMutableBufferPass(["rows"])], "vulkan": vulkan}
    program = load(tmp_path, model, *calls[0], run_reinplace_pass=in_place, **how)
    for args in calls:
        assert_same(program(*args), model(*args))


class Feedback(nn.Module):
    def __init__(self, gains):
        super().__init__()
        self.last, self.gains = nn.Buffer(torch.randn(3)), nn.Parameter(torch.randn(gains))

    def forward(self, x):
        y = (x * self.gains + self.last).tanh()
        self.last.copy_(y * 2)
        return y + 1


def test_state_within_a_blob(tmp_path):
    model, x = Feedback(gains=1), torch.randn(3)
    program = load(tmp_path, model, x, vulkan=True)
    for _ in range(3):
        assert_same(program(x), model(x))
    with pytest.raises(pumice.UnsupportedError, match="does not record which"):
        load(tmp_path, Feedback(gains=3), x, vulkan=True)


@both_ways
def test_branches(tmp_path, vulkan):
    def inner(x, y):
        return torch.cond(y.sum() > 0, lambda: x.sin().view(2, 2) + 1, lambda: x.view(2, 2) * y), -y

    def model(x, y):
        a, b = torch.cond(x.sum() > 0, inner, lambda x, y: (x.view(2, 2).exp(), y + 1), (x, y))
        return a.view(4) + x, b

    x, y = torch.rand(4), torch.rand(2)
    program = load(tmp_path, model, x, y, vulkan=vulkan)
    for args in ((x, y), (x, -y), (-x, y)):
        assert_same(program(*args), model(*args))


def test_a_loop_is_refused(tmp_path):
    from torch._higher_order_ops.map import map as map_rows

    with pytest.raises(pumice.UnsupportedError, match="has a loop"):
        load(tmp_path, lambda x: map_rows(lambda row: row.sin(), x), torch.randn(3, 2))


def test_sizes_that_derive_from_others_or_must_be_fixed(tmp_path):
    def model(x, y):
        first, second = x.unbind(1)
        return torch.cat([first, second]) * y, x.shape[0] // 2, math.ceil(x.shape[0] / 5)

    rows = Dim("rows", min=1, max=12)
    args = torch.randn(4, 2), torch.randn(8)
    program = load(tmp_path, model, *args, shapes=({0: rows}, {0: 2 * rows}))
    for length in (12, 5):
        args = torch.randn(length, 2), torch.randn(2 * length)
        assert_same(program(*args), model(*args))


class Int8Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, (3, 2), padding=1)
        self.depthwise = nn.Conv2d(8, 8, (3, 5), padding=(1, 2), groups=8)
        self.grouped = nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=2)
        self.up = nn.ConvTranspose2d(8, 6, (3, 2), stride=2)
        self.pointwise = nn.Conv2d(6, 12, 1)
        self.rows, self.head = nn.Linear(32, 10), nn.Linear(10 * 90, 7)

    def forward(self, x):
        x = self.stem(x).relu()
        x = self.up(self.depthwise(x) + self.grouped(x))
        x = functional.pixel_shuffle(self.pointwise(x), 2)
        return self.head(self.rows(x[0].flatten(0, 1)).relu().view(1, -1))


@both_ways
def test_static_int8_layers(tmp_path, vulkan):
    x = torch.randn(1, 3, 7, 7)
    model = quantize_pt2e(Int8Layers().eval(), [(x,)])
    program = load(tmp_path, model, x, vulkan=vulkan)
    assert_same(program(x), model(x))
    kinds = ("conv2d.", "conv2d_dw", "conv2d_pw", "conv2d_transposed", "add", "linear.")
    assert [kind for kind in kinds if f"et_vk.q8ta_{kind}" in program.describe()] == [
        kind for kind in kinds if vulkan
    ]


def codes(*shape, dtype=torch.int8):
    return torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1, shape, dtype=dtype)


def test_the_delegates_other_operators():
    def model(x, angles, image):
        return (
            et_vk.apply_rotary_emb_interleaved(x[0], angles),
            et_vk.sdpa(x, x * 2, x + 1, x[..., :5], 0.3),
            et_vk.rms_norm(x, angles[0], 1e-5),
            et_vk.grid_priors(x, 4, 0.5),
            et_vk.q8ta_relu(image, 0.25, 3, 0.125, -100),
            et_vk.q8ta_pixel_shuffle(image, 0.25, 3, 2.0, -7, 2),
        )

    check(model, torch.randn(1, 2, 5, 8), torch.randn(5, 8), codes(1, 8, 3, 2))


def test_quantized_embeddings(tmp_path):
    class Tables(nn.Module):
        def __init__(self):
            super().__init__()
            self.bytes, self.packed = nn.Buffer(codes(9, 32)), nn.Buffer(codes(9, 16).byte())
            self.scales = nn.Buffer(torch.rand(9, 2))
            self.zeros = nn.Buffer(torch.randint(-2, 2, (9, 2)).float())

        def forward(self, rows):
            return (
                quantized.embedding_byte(self.bytes, self.scales, self.zeros, -128, 127, rows),
                quantized.embedding_4bit(self.packed, self.scales, None, -8, 7, rows),
                quantized.embedding_2bit(self.packed, self.scales, self.zeros, -2, 1, rows),
            )

    model, rows = Tables(), torch.tensor([8, 0, 3])
    assert_same(load(tmp_path, model, rows)(rows), model(rows))


def test_attention_over_a_cache_with_a_mask_or_none():
    def model(query, fresh, cache, rows, mask):
        llama.update_cache_with_indices(fresh, cache, 0, rows)
        return (
            llama.custom_sdpa(query, cache, cache * 2, 0, mask, 0.0, False, 0.4),
            llama.custom_sdpa(query, cache, cache * 2, 2, None, 0.0, False),
        )

    tensors = torch.randn(1, 2, 4, 8), torch.randn(1, 2, 2, 8), torch.randn(1, 6, 2, 8)
    check(model, *tensors, torch.tensor([[4, 1]]), torch.randn(2, 6))

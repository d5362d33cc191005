"""With precision="fp16", what overflows float16 is an error that names the layer."""

import contextlib
import random

import pytest
import torch
import torch.nn.functional as F
from checks import assert_same
from decoders import decoder, prompt, true_logits
from torch import nn

import pumice
import pumice.llm

# Rounding the operands and the results of two layers costs a few times 2^-11.
HALF = 4e-3


def overflow_in(layer):
    return pytest.raises(pumice.Error, match=f'{layer}.*overflows float16.*precision="native"')


class TwoLayers(nn.Module):
    def __init__(self, between=lambda h: h):
        super().__init__()
        self.first, self.second, self.between = nn.Linear(32, 32), nn.Linear(32, 8), between
        with torch.no_grad():
            self.first.weight.uniform_(4, 6)

    def forward(self, x):
        return self.second(self.between(self.first(x)))


def expected(model, *args):
    with torch.no_grad():
        return model(*args)


def check_overflow(model, small, large, layer, **options):
    """The large input fails, and the small one is right afterwards."""
    assert expected(model, large).isfinite().all()
    program = pumice.compile(model, (small,), precision="fp16", **options)
    with overflow_in(layer):
        program(large)
    assert_same(program(small), expected(model, small), HALF)
    return program


@pytest.mark.parametrize("rows", [1, 37])
def test_160000_between_two_layers(caps, rows):
    large = torch.randn(rows, 32)
    large[-1] = 1000
    check_overflow(TwoLayers(), torch.randn(rows, 32), large, "at first")


@pytest.mark.parametrize("storage", ["buffer", "texture"])
def test_an_overflow_that_a_later_layer_hides(storage):
    model = nn.Sequential(nn.Conv2d(4, 8, 1), nn.Conv2d(8, 8, 1), nn.ReLU())
    with torch.no_grad():
        model[0].weight.uniform_(4, 6)
        model[1].weight.uniform_(0.1, 0.2)
    large = torch.randn(1, 4, 6, 6)
    large[0, :, 2, 3] = -10000
    check_overflow(model, torch.randn(1, 4, 6, 6), large, "at 0", storage=storage)


def test_the_limit_is_where_rounding_gives_infinity():
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 3))
    with torch.no_grad():
        model[0].weight.copy_(torch.tensor([[1.0, 1], [-1, -1]]))
    check_overflow(model, torch.tensor([[65504, 15.5]]), torch.tensor([[65504, 16.0]]), "at 0")


def test_infinities_and_nans_that_pytorch_has_too_pass(caps):
    model, x = TwoLayers(), torch.randn(37, 32)
    x[3, 1], x[5, 2], x[36, 31] = torch.inf, torch.nan, -torch.inf
    program = pumice.compile(model, (x,), precision="fp16")
    assert_same(program(x), expected(model, x), HALF)
    x[4] = 1000
    with overflow_in("at first"):
        program(x)


def test_what_an_epilogue_brings_back_into_range_passes():
    model, x = TwoLayers(lambda h: h.clamp(-6, 6)), torch.full((37, 32), 1000.0)
    assert_same(pumice.compile(model, (x,), precision="fp16")(x), expected(model, x), HALF)


@pytest.mark.parametrize("queries", [1, 20])
def test_operands_are_right_or_reported(caps, queries):
    """Only some kernels round their operands."""

    def both(x, w, q, k, v):
        return (x @ w).sigmoid(), F.scaled_dot_product_attention(q, k, v)

    shapes = (24, 32), (32, 16), (1, 2, queries, 16), (1, 2, 20, 16), (1, 2, 20, 16)
    inputs = [torch.randn(shape) for shape in shapes]
    program = pumice.compile(both, tuple(inputs), precision="fp16")
    for position in range(5):
        given = [x.clone() for x in inputs]
        given[position].view(-1)[-1] = 1e5
        try:
            assert_same(program(*given), both(*given), HALF)
        except pumice.Error:
            with overflow_in("matmul" if position < 2 else "attention"):
                program(*given)


def test_a_tensor_on_the_device_fails_when_it_is_read():
    model, x = TwoLayers(), torch.full((4, 32), 1000.0)
    result = pumice.compile(model, (x,), precision="fp16")(pumice.asarray(x))
    with overflow_in("at first"):
        result.numpy()


def test_each_call_has_its_own_verdict():
    """Calls of several sizes share an arena, and are read at once or after later ones."""
    model, draw = TwoLayers(), random.Random(0)
    sizes = {"x": {0: torch.export.Dim("rows", max=256)}}
    program = pumice.compile(model, (torch.randn(4, 32),), dynamic_shapes=sizes, precision="fp16")
    unread = []
    for _ in range(80):
        fails = draw.random() < 0.3
        x = torch.randn(draw.choice([4, 4, 4, 5, 200]), 32) + 1000 * fails
        unread.append((program(pumice.asarray(x)), x, fails))
        while unread and draw.random() < 0.7:
            result, x, fails = unread.pop()
            with overflow_in("at first") if fails else contextlib.nullcontext():
                assert_same(torch.from_numpy(result.numpy()), expected(model, x), HALF)
    for result, _, fails in unread:
        with overflow_in("at first") if fails else contextlib.nullcontext():
            result.numpy()


def test_a_float16_model_overflows_as_in_pytorch():
    model, x = TwoLayers().half(), torch.full((20, 32), 1000.0).half()
    for precision in ("native", "fp16"):
        result = pumice.compile(model, (x,), precision=precision)(x)
        assert not result.isfinite().any()
        assert_same(result, expected(model, x))


def test_a_failed_call_leaves_state_alone():
    class Summing(TwoLayers):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(4, 8))

        def forward(self, x):
            return self.total.add_(super().forward(x)).clone()

    model, x = Summing(), torch.randn(4, 32)
    program = pumice.compile(model, (x,), precision="fp16")
    assert_same(program(x), expected(model, x), HALF)
    with overflow_in("at first"):
        program(x + 1000)
    assert_same(program(x), expected(model, x), HALF)


def test_4_bit_weights_take_inputs_of_any_size():
    model, x = nn.Linear(64, 16, bias=False), torch.randn(1, 64)
    with torch.no_grad():
        model.weight.copy_(torch.randint(0, 16, (16, 64)) / 16)
    program = pumice.compile(model, (x,), precision="fp16", weights="int4")
    for scale in (2.0**14, 2.0**20):
        assert_same(program(x.abs() * scale), program(x.abs()) * scale, HALF)


@pytest.mark.parametrize("projection", ["self_attn.v_proj", "mlp.up_proj"])
def test_a_language_model_reports_and_stays_usable(projection):
    model = decoder(num_hidden_layers=1)
    with torch.no_grad():
        # Only this token has the first channel, which the projection amplifies.
        table = model.get_input_embeddings().weight
        table[:, 0] = 0
        table[299, 0] = 100
        layer = model.model.layers[0]
        layer.self_attn.o_proj.weight[0] = 0
        layer.get_submodule(projection).weight[:, 0] = 30000
    lm = pumice.llm.LanguageModel(model, max_length=32, precision="fp16")
    ids = [min(token, 298) for token in prompt(6)]
    for bad in ([*ids, 299], [*ids[:2], 299, *ids]):
        assert true_logits(model, bad).isfinite().all()
        lm.logits(ids)
        with overflow_in("layers.0"):
            lm.logits(bad)
        assert_same(torch.as_tensor(lm.logits(ids)), true_logits(model, ids), 2 * HALF)

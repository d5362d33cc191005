"""Models that come quantized: by torchao's PT2E flow, or with quantized weights alone."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed
from checks import assert_same, check
from torch import nn

import pumice
from bench.executorch_files import quantize_to_4_bits

ops = torch.ops.quantized_decomposed


def limits(dtype):
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max, dtype


def through(x, scale, zero, dtype=torch.int8):
    codes = ops.quantize_per_tensor(x, scale, zero, *limits(dtype))
    return ops.dequantize_per_tensor(codes, scale, zero, *limits(dtype))


class Weight(nn.Module):
    """Its scales are powers of two, so all sums are exact and no rounding can go the other way."""

    def __init__(self, *shape, dtype=torch.int8, shifted=False, axis=0):
        super().__init__()
        low, high, _ = limits(dtype)
        self.axis, channels, middle = axis, shape[axis], (low + high + 1) // 2
        self.codes = nn.Buffer(torch.randint(low, high + 1, shape, dtype=dtype))
        self.scales = nn.Buffer(2.0 ** -torch.randint(9, 12, (channels,)))
        self.zeros = nn.Buffer(middle + shifted * torch.randint(-20, 20, (channels,)))

    def forward(self):
        how = self.axis, *limits(self.codes.dtype)
        return ops.dequantize_per_channel(self.codes, self.scales, self.zeros, *how)


class Residual(nn.Module):
    def __init__(self, dtype, shifted):
        super().__init__()
        self.dtype, self.middle = dtype, 128 * (dtype == torch.uint8)
        self.first = Weight(32, 8, 3, 3, dtype=dtype, shifted=shifted)
        self.second = Weight(32, 16, 3, 3, dtype=dtype)
        self.last = Weight(32, 6, 2, 2, axis=1)
        self.bias = nn.Buffer(torch.randint(-64, 64, (32,)) / 64)

    def forward(self, x):
        conv = nn.functional.conv2d
        x = through(x, 2**-5, self.middle + 9, self.dtype)
        x = conv(x, self.first(), self.bias, padding=1).relu()
        x = through(x, 2**-5, self.middle - 128, self.dtype)
        y = through(conv(x, self.second(), padding=1, groups=2), 2**-4, self.middle - 3, self.dtype)
        x = through(x + y, 2**-4, self.middle + 5, self.dtype)
        return nn.functional.conv_transpose2d(x, self.last(), stride=2)


@pytest.mark.parametrize(("dtype", "shifted"), [(torch.int8, False), (torch.uint8, True)])
def test_pairs_fold_into_int8_matmuls(dtype, shifted):
    model = Residual(dtype, shifted)
    program = check(model, torch.randn(1, 8, 16, 16))
    codes = sum(buffer.numel() for buffer in model.buffers() if buffer.dim() == 4)
    assert program.stats.weight_bytes < 1.5 * codes
    # The input is quantized apart, and so are the sums that zero points of weights call for.
    assert program.describe().count("matmul ") == 3
    assert program.stats.dispatches <= 5 + shifted
    # Beside the input and the output there is no room for an activation in float32.
    assert program.stats.peak_live_bytes < 4 * (8 * 16 * 16 + 6 * 32 * 32 + 32 * 16 * 16)


class Dynamic(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = Weight(24, 40)

    def forward(self, x):
        how = limits(torch.int8)
        by_row = ops.choose_qparams_per_token_asymmetric(x, torch.int8)
        codes = ops.quantize_per_token(x, *by_row, *how)
        rows = ops.dequantize_per_token(codes, *by_row, *how, torch.float32)
        in_all = ops.choose_qparams.tensor(x, -128, 127, 1e-6, torch.int8)
        codes = ops.quantize_per_tensor.tensor(x, *in_all, *how)
        whole = ops.dequantize_per_tensor.tensor(codes, *in_all, *how)
        return nn.functional.linear(rows, self.weight()), nn.functional.linear(whole, self.weight())


def test_activations_with_scales_from_each_call():
    check(Dynamic(), torch.randn(5, 40) + 0.5)


def int8_weights(model):
    from torchao import quantization as ao

    ao.quantize_(model, ao.Int8WeightOnlyConfig())
    by_row = ao.IntxWeightOnlyConfig(granularity=ao.PerAxis(0))
    ao.quantize_(model, by_row, lambda module, _: isinstance(module, nn.Embedding))
    return model


def int4_with_zero_points(model):
    from torchao import quantization as ao

    config = ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(64), ao.MappingType.ASYMMETRIC)
    ao.quantize_(model, config, lambda module, _: isinstance(module, nn.Embedding | nn.Linear))
    return model


@pytest.mark.parametrize(
    ("quantize", "bits"),
    [
        (int8_weights, 9),
        (int4_with_zero_points, 5.5),
        (lambda model: quantize_to_4_bits(model, activations=True), 5.5),
    ],
    ids=["int8", "int4", "int4 with int8 activations"],
)
def test_the_weights_of_torchao_stay_packed(quantize, bits):
    model = quantize(nn.Sequential(nn.Embedding(96, 128), nn.Linear(128, 72)).eval())
    tokens = torch.randint(96, (3,))
    program = pumice.compile(model, (tokens,))
    assert_same(program(tokens), model(tokens).detach())
    assert program.stats.weight_bytes < (96 + 72) * 128 * bits / 8

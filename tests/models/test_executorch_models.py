"""Whole models as ExecuTorch exports them, portable and lowered for Vulkan."""

import pytest
import skimage.data
import timm
import torch
import torchvision
import transformers
from checks import WHOLE_MODEL, assert_same
from PIL import Image
from torch import nn
from torch.export import Dim, export

import pumice
from bench.executorch_files import (
    Llama,
    export_decoder,
    quantize_pt2e,
    quantize_to_4_bits,
    write_pte,
)
from bench.models import calibrated

both_ways = pytest.mark.parametrize("vulkan", [False, True], ids=["portable", "vulkan"])
VARYING = {"require_dynamic_shapes": True}


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


def check_pte(folder, model, calls, vulkan, shapes=None, tolerance=WHOLE_MODEL, exporter=export):
    """Also checks that it takes about as many dispatches as the .pt2, and no more weights."""
    exported = exporter(model, calls[0], dynamic_shapes=shapes)
    options = VARYING if vulkan and shapes else vulkan
    program = pumice.load(write_pte(exported, folder / "model.pte", options))
    twin = pumice.compile(model, calls[0], dynamic_shapes=shapes)
    for arguments in calls:
        expected = model(*arguments)
        assert_same(program(*arguments), expected, tolerance)
        assert_same(twin(*arguments), expected, tolerance)
        assert program.stats.dispatches <= 1.1 * twin.stats.dispatches
    assert program.stats.weight_bytes <= 1.1 * twin.stats.weight_bytes
    return program


@both_ways
@pytest.mark.parametrize("name", ["mobilenet_v2", "resnet18"])
def test_convolutional(tmp_path, name, vulkan):
    model = calibrated(torchvision.models.get_model(name), 3, 224, 224)
    check_pte(tmp_path, model, [(torch.randn(1, 3, 224, 224),)], vulkan)


class Bert(nn.Module):
    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 128, "num_attention_heads": 4, "intermediate_size": 256}
        config = transformers.BertConfig(
            vocab_size=500, num_hidden_layers=2, use_cache=False, initializer_range=0.1, **sizes
        )
        self.model = transformers.BertModel(config).eval()

    def forward(self, tokens, mask):
        return self.model(tokens, attention_mask=mask).to_tuple()


@both_ways
@pytest.mark.parametrize("varies", [False, True], ids=["fixed", "varying"])
def test_bert(tmp_path, varies, vulkan):
    def inputs(batch, length):
        mask = torch.ones(batch, length, dtype=torch.int64)
        mask[0, -3:] = 0
        return torch.randint(500, (batch, length)), mask

    sizes = {0: Dim("batch", min=1, max=4), 1: Dim("length", max=64)}
    calls = [inputs(2, 20), inputs(4, 64), inputs(1, 9)] if varies else [inputs(2, 20)]
    check_pte(tmp_path, Bert(), calls, vulkan, (sizes, sizes) if varies else None)


def llama(**changes):
    sizes = {"dim": 64, "n_layers": 2, "n_heads": 4, "n_kv_heads": 2, "hidden_dim": 128}
    return Llama(vocab_size=128, max_seq_len=32, max_context_len=32, **sizes, **changes)


def steps(*lengths):
    starts = [sum(lengths[:i]) for i in range(len(lengths))]
    pairs = zip(lengths, starts, strict=True)
    return [(torch.randint(128, (1, length)), torch.tensor([start])) for length, start in pairs]


def check_prefill_and_decode(folder, model, vulkan, tolerance=WHOLE_MODEL):
    shapes = ({1: Dim("length", min=1, max=31)}, None)
    return check_pte(folder, model, steps(5, 1, 1, 7), vulkan, shapes, tolerance, export_decoder)


@both_ways
def test_llama_with_a_cache_of_plain_operators(tmp_path, vulkan):
    check_pte(tmp_path, llama(), steps(1, 1, 1, 1), vulkan, exporter=export_decoder)


@both_ways
@pytest.mark.parametrize("halves", [False, True], ids=["pairs", "halves"])
def test_llama_with_executorchs_attention(tmp_path, halves, vulkan):
    model = llama(custom_operators=True, enable_dynamic_shape=True, use_hf_rope=halves)
    program = check_prefill_and_decode(tmp_path, model, vulkan)
    with pytest.raises(pumice.Error):
        program(torch.randint(128, (1, 4)), torch.tensor([30]))


@pytest.mark.parametrize("activations", [False, True], ids=["4w", "8da4w"])
def test_llama_with_groups_of_4_bits(tmp_path, activations):
    """ExecuTorch has no portable kernels for these."""
    model = llama(custom_operators=True, enable_dynamic_shape=True)
    quantize_to_4_bits(model, 32, activations)
    # An activation near the middle between two codes may take the other, which is 1/255 away.
    program = check_prefill_and_decode(
        tmp_path, model, True, 4 / 255 if activations else WHOLE_MODEL
    )
    assert "q4gsw" in program.describe()


@both_ways
@pytest.mark.parametrize("bits", [4, 8])
def test_llama_with_a_scale_for_each_channel(tmp_path, bits, vulkan):
    from executorch.backends.vulkan.quantizer import vulkan_quantizer

    config = vulkan_quantizer.get_symmetric_quantization_config(weight_bits=bits)
    quantizer = vulkan_quantizer.VulkanQuantizer().set_global(config)
    # It would turn the epsilon of a norm into a tensor, on which the delegate's exporter fails.
    quantizer.transform_for_annotation = lambda module: module
    model = quantize_pt2e(llama(), steps(1), quantizer)
    for cache in (buffer for buffer in model.buffers() if buffer.dim() == 4):
        cache.zero_()
    check_pte(tmp_path, model, steps(1, 1, 1), vulkan, exporter=export_decoder)


@pytest.fixture(scope="module")
def int8_resnet():
    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    names = ("chelsea", "coffee", "rocket", "astronaut", "camera", "coins")
    images = [Image.fromarray(getattr(skimage.data, name)()).convert("RGB") for name in names]
    photographs = [(prepare(image)[None],) for image in images]
    float_bytes = sum(weight.nbytes for weight in model.parameters())
    return quantize_pt2e(model, photographs), photographs, float_bytes


@pytest.mark.parametrize("form", ["pt2", "portable", "vulkan"])
def test_pretrained_int8_resnet_on_photographs(tmp_path, int8_resnet, form):
    model, photographs, float_bytes = int8_resnet
    if form == "pt2":
        program = pumice.compile(model, photographs[0])
    else:
        exported = export(model, photographs[0])
        program = pumice.load(write_pte(exported, tmp_path / "model.pte", form == "vulkan"))
    for arguments in photographs:
        scores, expected = program(*arguments), model(*arguments)
        print(form, int(expected.argmax()), float((scores - expected).abs().max()))
        # Scores in int8 tie, on either side.
        assert ((scores == scores.max()) & (expected == expected.max())).any()
    assert program.stats.weight_bytes < 0.26 * float_bytes

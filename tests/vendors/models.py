"""The models that are compiled: real layers at their real sizes, but fewer of them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from .mesa import FOLDER

_FP16 = {"precision": "fp16"}


@dataclass(frozen=True)
class Model:
    file: str
    write: Callable  # takes the path
    options: dict = field(default_factory=dict)

    def path(self):
        path = FOLDER / "models" / self.file
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            self.write(path)
        return path


def _export(model, path, *inputs):
    import pumice

    pumice.export(model, inputs, path)


def _torchvision(name, path):
    import torch
    import torchvision

    _export(torchvision.models.get_model(name).eval(), path, torch.randn(1, 3, 224, 224))


def _bert(path):
    import torch
    import transformers

    from bench.models import Calling

    model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=2, vocab_size=2000))
    _export(Calling(model), path, torch.randint(2000, (1, 128)))


def _unet(path):
    """The two outer levels of Stable Diffusion 1.5."""
    import diffusers
    import torch

    from bench.models import Calling

    model = diffusers.UNet2DConditionModel(
        down_block_types=["CrossAttnDownBlock2D"] * 2,
        up_block_types=["CrossAttnUpBlock2D"] * 2,
        block_out_channels=[320, 640],
        layers_per_block=1,
        cross_attention_dim=768,
    )
    inputs = torch.randn(2, 4, 64, 64), torch.full((2,), 500.0), torch.randn(2, 77, 768)
    _export(Calling(model.half()), path, *(x.half() for x in inputs))


def _vae(path):
    import torch

    from bench.models import MODELS

    model, inputs = MODELS["sd_vae"]().converted(torch.float16, "cpu")
    _export(model, path, *inputs)


def _llama(path):
    """A layer of Llama-3.2-3B."""
    import torch
    import transformers

    from pumice.llm import LanguageModel

    config = transformers.LlamaConfig(
        vocab_size=8192,
        hidden_size=3072,
        intermediate_size=8192,
        num_hidden_layers=1,
        num_attention_heads=24,
        num_key_value_heads=8,
    )
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16)
    LanguageModel(model.eval(), weights="int4").save(path)


def _gguf(shape, layers, keys, path):
    import tempfile
    from dataclasses import replace
    from unittest import mock

    from bench import gguf_files
    from pumice.llm import LanguageModel

    whole = gguf_files.SHAPES[shape]
    small = replace(whole, vocabulary=8192, keys=whole.keys | keys)
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(gguf_files.SHAPES, small=small):
        gguf_files.write("small", "Q4_K_M", f"{folder}/model.gguf", layers)
        LanguageModel.from_pretrained(f"{folder}/model.gguf", max_length=8192).save(path)


def _matmul(dtype, path):
    import torch

    a, b = torch.randn(2, 2048, 2048).to(getattr(torch, dtype))
    _export(lambda a, b: a @ b, path, a.clone(), b.clone())


def _int8_matmul(path):
    import torch

    a, b = torch.randint(-128, 128, (2, 2048, 2048), dtype=torch.int8)
    _export(lambda a, b: a.float() @ b.float().T, path, a.clone(), b.clone())


def _attention(head, dtype, path, queries=1024, query_heads=8, causal=False):
    import torch

    shapes = [(1, query_heads, queries, head), (1, 8, 1024, head), (1, 8, 1024, head)]
    attend = torch.nn.functional.scaled_dot_product_attention
    _export(
        lambda q, k, v: attend(q, k, v, is_causal=causal, enable_gqa=query_heads != 8),
        path,
        *(torch.randn(shape).to(getattr(torch, dtype)) for shape in shapes),
    )


def _attention_gradients(head, dtype, path):
    import torch

    import pumice._fused  # noqa: F401

    def both_passes(gradient, *inputs):
        how = *inputs[:3], None, inputs[3], 0.1, True, None, False
        saved = torch.ops.pumice.attention(*how, False)
        return torch.ops.pumice.attention_backward(gradient, *how, *saved, [True] * 3)

    inputs = [torch.randn(1, 8, 1024, head).to(getattr(torch, dtype)) for _ in range(4)]
    _export(both_passes, path, *inputs, torch.ones(2, dtype=torch.int32))


def _rows(path):
    import torch

    normalize = torch.nn.functional.layer_norm
    _export(
        lambda x: (x.softmax(-1), normalize(x, (4096,)), x.cumsum(-1), *x.sort(-1)),
        path,
        torch.randn(64, 4096),
    )


def _spectra(path):
    import torch
    from torchvision import ops

    def everything(x, image, boxes):
        spectra = torch.fft.rfft(x[:, :400]), torch.fft.fft(x), torch.fft.fft2(image)
        regions = ops.roi_align(x.view(1, 64, 64, 64), [boxes], 7, sampling_ratio=2)
        return *spectra, regions, ops.nms(boxes, x[0, :1000], 0.5)

    _export(everything, path, torch.randn(64, 4096), torch.randn(1024, 1024), torch.rand(1000, 4))


def _single(name, write, *arguments, **keywords):
    return {name: Model(f"{name}.pt2", partial(write, *arguments, **keywords))}


MODELS = {
    "resnet18_fp32": Model("resnet18.pt2", partial(_torchvision, "resnet18")),
    "resnet50": Model("resnet50.pt2", partial(_torchvision, "resnet50"), _FP16),
    "efficientnet": Model("efficientnet.pt2", partial(_torchvision, "efficientnet_b0"), _FP16),
    "bert": Model("bert.pt2", _bert, _FP16),
    "bert_fp32": Model("bert.pt2", _bert),
    "llama_int4": Model("llama", _llama),
    "llama_batch": Model("llama", _llama, {"max_batch": 16}),
    "experts": Model("experts", partial(_gguf, "qwen3-30b-a3b", 1, {"expert_count": 16})),
    "hybrid": Model("hybrid", partial(_gguf, "qwen3.5-4b", 2, {"full_attention_interval": 2})),
    **_single("unet", _unet),
    **_single("vae", _vae),
    **_single("matmul", _matmul, "float16"),
    **_single("matmul_bf16", _matmul, "bfloat16"),
    **_single("matmul_fp32", _matmul, "float32"),
    **_single("matmul_int8", _int8_matmul),
    **_single("gradients64", _attention_gradients, 64, "float16"),
    **_single("gradients128", _attention_gradients, 128, "bfloat16"),
    **_single("gradients_fp32", _attention_gradients, 64, "float32"),
    **_single("attention64", _attention, 64, "float16"),
    **_single("attention128", _attention, 128, "float16"),
    **_single("attention256", _attention, 256, "float16"),
    **_single("attention256_fp32", _attention, 256, "float32"),
    **_single("causal128_bf16", _attention, 128, "bfloat16", causal=True),
    **_single("decode128", _attention, 128, "float16", queries=1, query_heads=32),
    **_single("decode256", _attention, 256, "float16", queries=1, query_heads=16),
    **_single("rows", _rows),
    **_single("spectra", _spectra),
}

"""Ordinary scripts. Each takes "vulkan" or "cuda", and returns a step that gives a tensor."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import torch

Step = Callable[[], Any]

SCRIPTS: dict[str, Callable[[str], Step]] = {}


def _script(build: Callable[[str], Step]) -> Callable[[str], Step]:
    SCRIPTS[build.__name__] = build
    return build


def _decoder(kind: str, dtype: Any, **sizes: Any) -> Any:
    import transformers

    config = transformers.AutoConfig.for_model(kind, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)


def _training(model: Any, loss: Step, device: str, dtype: Any = None) -> Step:
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-5)

    def step() -> Any:
        with torch.enable_grad():
            with torch.autocast(device, dtype, enabled=dtype is not None):
                value = loss()
            value.backward()
        optimizer.step()
        optimizer.zero_grad()
        return value.detach()

    return step


@_script
def generate_32_tokens(device: str) -> Step:
    """Each call has a prompt of a new length, as in a chat. cuDNN would plan anew for each."""
    torch.backends.cuda.enable_cudnn_sdp(False)
    sizes = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28}
    heads = {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128}
    model = _decoder("qwen3", torch.bfloat16, tie_word_embeddings=True, **sizes, **heads)
    model.to(device).eval()
    lengths = itertools.count(40, 37)

    def step() -> Any:
        prompt = torch.randint(1000, (1, next(lengths))).to(device)
        return model.generate(prompt, max_new_tokens=32, min_new_tokens=32, do_sample=False)[0, -1:]

    return step


@_script
def embed_new_lengths(device: str) -> Step:
    import transformers

    config = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    model = transformers.BertModel(config).to(device).eval()
    lengths = itertools.cycle(range(65, 256))
    return lambda: model(torch.randint(1000, (32, next(lengths))).to(device))[0][:, 0]


@_script
def sd_unet_fp16(device: str) -> Step:
    import diffusers

    unet = diffusers.UNet2DConditionModel(sample_size=64, cross_attention_dim=768)
    unet.half().to(device).eval()
    x, text = (torch.randn(size).half().to(device) for size in ((2, 4, 64, 64), (2, 77, 768)))
    time = torch.tensor(500).to(device)
    return lambda: unet(x, time, text)[0]


@_script
def flux_blocks_bf16(device: str) -> Step:
    import diffusers

    model = diffusers.FluxTransformer2DModel(num_layers=1, num_single_layers=2)
    model.bfloat16().to(device).eval()
    given = [torch.randn(size) for size in ((1, 4096, 64), (1, 512, 4096), (1, 768))]
    given += [torch.tensor([0.5]), torch.randint(64, (4096, 3)), torch.zeros(512, 3)]
    inputs = [x.bfloat16().to(device) for x in given]
    return lambda: model(*inputs)[0]


@_script
def lora_step_bf16(device: str) -> Step:
    import peft

    sizes = {"vocab_size": 32000, "hidden_size": 2048, "intermediate_size": 8192}
    base = _decoder(
        "llama",
        torch.bfloat16,
        num_hidden_layers=8,
        num_key_value_heads=8,
        use_cache=False,
        **sizes,
    )
    model = peft.get_peft_model(base, peft.LoraConfig(r=16, target_modules="all-linear"))
    model.to(device).train()
    ids = torch.randint(1000, (1, 2048)).to(device)
    return _training(model, lambda: model(ids, labels=ids).loss, device)


def _gpt2_step(device: str, compiles: bool) -> Step:
    model = _decoder("gpt2", torch.float32, use_cache=False, attn_pdrop=0.0).to(device).train()
    ids = torch.randint(1000, (8, 1024)).to(device)
    fast = torch.compile(model, backend="pumice") if compiles else model
    return _training(model, lambda: fast(ids, labels=ids).loss, device, torch.float16)


@_script
def gpt2_step_fp16(device: str) -> Step:
    return _gpt2_step(device, compiles=False)


@_script
def gpt2_step_compiled(device: str) -> Step:
    """Beside CUDA eager."""
    return _gpt2_step(device, compiles=device == "vulkan")


@_script
def resnet50_step_fp16(device: str) -> Step:
    import torchvision

    model = torchvision.models.resnet50().to(device).train()
    x, y = torch.randn(64, 3, 224, 224).to(device), torch.randint(1000, (64,)).to(device)
    return _training(
        model, lambda: torch.nn.functional.cross_entropy(model(x), y), device, torch.float16
    )


@_script
def lstm_step_fp32(device: str) -> Step:
    model = torch.nn.LSTM(256, 512, 2, batch_first=True).to(device)
    x = torch.randn(32, 200, 256).to(device)
    return _training(model, lambda: model(x)[0].square().mean(), device)


@_script
def mask_rcnn_fp32(device: str) -> Step:
    import torchvision

    model = torchvision.models.detection.maskrcnn_resnet50_fpn(weights_backbone=None)
    model.to(device).eval()
    return lambda: model([torch.rand(3, 800, 800).to(device)])[0]["scores"]


@_script
def qwen_image_blocks_bf16(device: str) -> Step:
    """Two blocks, for 4,096 tokens of an image and 128 of text."""
    import diffusers

    model = diffusers.QwenImageTransformer2DModel(num_layers=2).bfloat16().to(device).eval()
    inputs = {
        "hidden_states": torch.randn(1, 4096, 64).bfloat16().to(device),
        "encoder_hidden_states": torch.randn(1, 128, 3584).bfloat16().to(device),
        "timestep": torch.tensor([0.5]).bfloat16().to(device),
    }
    return lambda: model(**inputs, img_shapes=[[(1, 64, 64)]])[0]


def _add_transforms(name: str, *sizes: int) -> None:
    """Ten of a batch of 2^24 points, complex or real."""

    def build(transform: str, dtype: Any, device: str) -> Step:
        x = torch.randn(2**24 // math.prod(sizes), *sizes, dtype=dtype).to(device)
        function = getattr(torch.fft, transform + "2" * (len(sizes) == 2))

        def step() -> Any:
            for _ in range(9):
                function(x)
            return function(x)[0].real

        return step

    SCRIPTS[f"fft_{name}"] = functools.partial(build, "fft", torch.complex64)
    SCRIPTS[f"rfft_{name}"] = functools.partial(build, "rfft", torch.float32)


_add_transforms("400", 400)
_add_transforms("4096", 4096)
_add_transforms("1024x1024", 1024, 1024)


@_script
def to_device_and_back_256mb(device: str) -> Step:
    x = torch.randn(64 << 20)
    return lambda: x.to(device).cpu()[:1]

"""The models that are timed. Their weights are random, but their outputs depend on their inputs."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch


@dataclass(frozen=True)
class Workload:
    model: Any  # float32; it returns one tensor
    inputs: tuple[Any, ...]
    convolutional: bool = False
    dtype: Any = torch.float16  # that it is timed in
    narrowed: bool = False  # Pumice gets it in float32, with precision="fp16"

    def converted(self, dtype: Any, device: str) -> tuple[Any, tuple[Any, ...]]:
        """A copy of the model, and the inputs."""
        inputs = (x.to(device, dtype if x.is_floating_point() else x.dtype) for x in self.inputs)
        return copy.deepcopy(self.model).to(device, dtype), tuple(inputs)


def calibrated(model: Any, *shape: int) -> Any:
    """The model with real statistics and scales in its batch norms, for inputs of this shape.

    With the initial ones, activations vanish or overflow float16 within a few layers.
    """
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.uniform_(module.weight, 0.3, 0.7)
            torch.nn.init.normal_(module.bias, 0.3, 0.2)
    with torch.no_grad():
        model.train()(torch.randn(8, *shape))
    return model.eval()


class Calling(torch.nn.Module):
    """A model that is called through a function, which takes it and the inputs."""

    def __init__(self, model: Any, call: Callable[..., Any] = lambda m, *x: m(*x)[0]) -> None:
        super().__init__()
        self.model, self.call = model.eval(), call

    def forward(self, *inputs: Any) -> Any:
        return self.call(self.model, *inputs)


def _convolutional(name: str, batch: int = 1) -> Workload:
    import torchvision

    model = calibrated(torchvision.models.get_model(name), 3, 224, 224)
    return Workload(model, (torch.randn(batch, 3, 224, 224),), convolutional=True, narrowed=True)


def _deeplab() -> Workload:
    import torchvision

    model = torchvision.models.get_model("deeplabv3_resnet50", weights_backbone=None)
    model = Calling(calibrated(model, 3, 520, 520), lambda m, x: m(x)["out"])
    return Workload(model, (torch.randn(1, 3, 520, 520),), convolutional=True)


def _vit() -> Workload:
    import torchvision

    model = torchvision.models.vit_b_16()
    model.heads.head.reset_parameters()  # It starts as zeros.
    return Workload(model.eval(), (torch.randn(1, 3, 224, 224),), narrowed=True)


def _bert(batch: int) -> Workload:
    import transformers

    config = transformers.BertConfig(use_cache=False)
    model = Calling(transformers.BertModel(config, add_pooling_layer=False))
    return Workload(model, (torch.randint(config.vocab_size, (batch, 128)),), narrowed=batch == 1)


def _dinov2() -> Workload:
    import transformers

    model = transformers.Dinov2Model(transformers.Dinov2Config(image_size=518))
    return Workload(Calling(model), (torch.randn(1, 3, 518, 518),))


def _whisper_small() -> Workload:
    import transformers

    config = transformers.WhisperConfig(
        d_model=768, encoder_layers=12, encoder_attention_heads=12, encoder_ffn_dim=3072
    )
    config.decoder_layers, config.decoder_attention_heads = 0, 12
    model = Calling(transformers.WhisperModel(config).encoder)
    return Workload(model, (torch.randn(1, config.num_mel_bins, 3000),))


def _lstm() -> Workload:
    model = torch.nn.LSTM(256, 512, 2, batch_first=True)
    return Workload(Calling(model), (torch.randn(1, 100, 256),))


def _sd_unet() -> Workload:
    """A step of Stable Diffusion 1.5 at 512 x 512 pixels, with guidance."""
    import diffusers

    model = diffusers.UNet2DConditionModel(sample_size=64, cross_attention_dim=768)
    inputs = torch.randn(2, 4, 64, 64), torch.full((2,), 500.0), torch.randn(2, 77, 768)
    return Workload(Calling(model), inputs)


def _sd_vae() -> Workload:
    import diffusers

    model = diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[128, 256, 512, 512],
        layers_per_block=2,
    )
    return Workload(model.decoder.eval(), (torch.randn(1, 4, 64, 64),))


def _flux_blocks() -> Workload:
    """Three of the 57 blocks of FLUX.1, at 1024 x 1024 pixels."""
    import diffusers

    model = diffusers.FluxTransformer2DModel(num_layers=1, num_single_layers=2)
    image, text, pooled = torch.randn(1, 4096, 64), torch.randn(1, 512, 4096), torch.randn(1, 768)
    positions = torch.randint(64, (4096, 3)).float(), torch.zeros(512, 3)
    return Workload(Calling(model), (image, text, pooled, torch.tensor([0.5]), *positions))


def _in(dtype: Any, build: Callable[[], Workload]) -> Workload:
    return replace(build(), dtype=dtype)


MODELS: dict[str, Callable[[], Workload]] = {
    "resnet18": partial(_convolutional, "resnet18"),
    "resnet50": partial(_convolutional, "resnet50"),
    "mobilenet_v2": partial(_convolutional, "mobilenet_v2"),
    "efficientnet_b0": partial(_convolutional, "efficientnet_b0"),
    "bert": partial(_bert, 1),
    "vit_b_16": _vit,
    "lstm": _lstm,
    "resnet50_batch32": partial(_convolutional, "resnet50", batch=32),
    "bert_batch32": partial(_bert, 32),
    "deeplabv3": _deeplab,
    "dinov2_518": _dinov2,
    "whisper_small": _whisper_small,
    "whisper_small_fp32": partial(_in, torch.float32, _whisper_small),
    "sd_unet": _sd_unet,
    "sd_vae": _sd_vae,
    "flux_blocks": _flux_blocks,
    "flux_blocks_bf16": partial(_in, torch.bfloat16, _flux_blocks),
    "flux_blocks_fp32": partial(_in, torch.float32, _flux_blocks),
}
CONVOLUTIONAL = list(MODELS)[:4]

"""The models that are timed. Their weights are random, but their outputs depend on their inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch


@dataclass(frozen=True)
class Workload:
    model: Any  # float32, on the CPU; it takes one tensor and returns one
    input: Any
    convolutional: bool = False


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


def _convolutional(name: str, batch: int = 1) -> Workload:
    import torchvision

    model = calibrated(torchvision.models.get_model(name), 3, 224, 224)
    return Workload(model, torch.randn(batch, 3, 224, 224), convolutional=True)


def _vit() -> Workload:
    import torchvision

    model = torchvision.models.vit_b_16()
    model.heads.head.reset_parameters()  # It starts as zeros.
    return Workload(model.eval(), torch.randn(1, 3, 224, 224))


class _Encoder(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Any) -> Any:
        return self.model(x).last_hidden_state


def _bert() -> Workload:
    import transformers

    config = transformers.BertConfig(use_cache=False)
    model = _Encoder(transformers.BertModel(config, add_pooling_layer=False))
    return Workload(model.eval(), torch.randint(config.vocab_size, (1, 128)))


def _whisper() -> Workload:
    import transformers

    config = transformers.WhisperConfig(
        d_model=512, encoder_layers=6, encoder_attention_heads=8, encoder_ffn_dim=2048
    )
    config.decoder_layers, config.decoder_attention_heads = 0, 8
    model = _Encoder(transformers.WhisperModel(config).encoder)
    return Workload(model.eval(), torch.randn(1, config.num_mel_bins, 3000))


MODELS: dict[str, Callable[[], Workload]] = {
    "resnet18": partial(_convolutional, "resnet18"),
    "resnet50": partial(_convolutional, "resnet50"),
    "mobilenet_v2": partial(_convolutional, "mobilenet_v2"),
    "efficientnet_b0": partial(_convolutional, "efficientnet_b0"),
    "bert-base": _bert,
    "vit_b_16": _vit,
    "whisper-base": _whisper,
    "resnet50-batch32": partial(_convolutional, "resnet50", batch=32),
}
CONVOLUTIONAL = list(MODELS)[:4]

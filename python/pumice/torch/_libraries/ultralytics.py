"""Ultralytics takes the name "vulkan" for ncnn, and knows CUDA's scaler alone."""

import contextvars
import inspect
from types import ModuleType
from typing import Any

import torch

from .._devices import index_of
from .._private import NAME
from .patching import around, default_device, is_ours

MAJOR_VERSIONS = ("8",)

# What it would have chosen itself, for models in the formats of other engines.
_own_choice: contextvars.ContextVar[Any] = contextvars.ContextVar("own_choice", default=None)


def adapt_devices(module: ModuleType) -> None:
    @around(module, "select_device")
    def _(usual: Any, device: Any = "", *args: Any, **kwargs: Any) -> Any:
        text = "" if device is None else str(device)
        is_index = text.isdigit() and not torch.cuda.is_available()
        if not (is_ours(text) or is_index or text == ""):
            return usual(device, *args, **kwargs)
        chosen = (
            torch.device(NAME, index_of(int(text) if is_index else text))
            if text
            else default_device()
        )
        _own_choice.set(usual(text if is_ours(text) else "", verbose=False))
        return chosen

    @around(module, "autocast")
    def _(usual: Any, enabled: Any, device: str = "cuda") -> Any:
        if device == NAME and isinstance(enabled, torch.dtype):
            return torch.autocast(NAME, enabled)
        return usual(enabled, device)


def adapt_back_ends(module: ModuleType) -> None:
    @around(module.AutoBackend, "__init__")
    def _(usual: Any, *args: Any, **kwargs: Any) -> None:
        call = inspect.signature(usual).bind(*args, **kwargs)
        model = call.arguments.get("model", ".pt")
        is_pytorchs = isinstance(model, torch.nn.Module) or str(model).endswith(
            (".pt", ".torchscript")
        )
        if (
            not is_pytorchs
            and isinstance(device := call.arguments.get("device"), torch.device)
            and is_ours(device)
        ):
            call.arguments["device"] = _own_choice.get()
        usual(*call.args, **call.kwargs)


def adapt_trainer(module: ModuleType) -> None:
    def keep(trainer: Any, scaler: Any) -> None:
        if is_ours(trainer.device):
            scaler = torch.amp.GradScaler(
                NAME, enabled=bool(trainer.amp) and trainer.args.amp != "bf16"
            )
        vars(trainer)["scaler"] = scaler

    module.BaseTrainer.scaler = property(lambda trainer: vars(trainer).get("scaler"), keep)

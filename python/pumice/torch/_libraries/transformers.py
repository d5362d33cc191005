"""Trainer, pipelines and loading in transformers."""

import contextvars
import inspect
from types import ModuleType
from typing import Any

import torch

from .._devices import index_of
from .._private import NAME
from .patching import around, default_device, is_ours, load_generator, save_generator

MAJOR_VERSIONS = ("5",)

_has_device_map = contextvars.ContextVar("has_device_map", default=False)


def adapt_arguments(module: ModuleType) -> None:
    around(module, "is_torch_bf16_gpu_available")(lambda _: True)

    @around(module.TrainingArguments, "_setup_devices")
    def _(usual: Any, self: Any) -> Any:
        device = usual(self)
        # Accelerate has heeded use_cpu and the variables that choose a device.
        chosen = self.distributed_state.device
        if not is_ours(chosen):
            return device
        self._n_gpu = 1
        return torch.device(NAME, index_of(chosen))


def adapt_trainer(module: ModuleType) -> None:
    @around(module.Trainer, "_save_rng_state")
    def _(usual: Any, self: Any, output_dir: Any) -> None:
        usual(self, output_dir)
        if is_ours(self.args.device):
            save_generator(output_dir, self.args.process_index, self.args.device)

    @around(module.Trainer, "_load_rng_state")
    def _(usual: Any, self: Any, checkpoint: Any) -> None:
        usual(self, checkpoint)
        if checkpoint is not None and is_ours(self.args.device):
            load_generator(checkpoint, self.args.process_index, self.args.device)


def adapt_pipelines(module: ModuleType) -> None:
    @around(module, "pipeline")
    def _(usual: Any, *args: Any, **kwargs: Any) -> Any:
        given = (kwargs.get("model_kwargs") or {}) | kwargs
        token = _has_device_map.set(given.get("device_map") is not None)
        try:
            return usual(*args, **kwargs)
        finally:
            _has_device_map.reset(token)

    @around(module.Pipeline, "__init__")
    def _(usual: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        call = inspect.signature(usual).bind(self, *args, **kwargs)
        model, device = call.arguments["model"], call.arguments.get("device")
        places = getattr(model, "hf_device_map", None)
        if type(device) is int and device >= 0:
            call.arguments["device"] = torch.device(NAME, device)
        elif device is None and places is None:
            is_placed = _has_device_map.get() or model.device.type != "cpu"
            call.arguments["device"] = model.device if is_placed else default_device()
        usual(*call.args, **call.kwargs)
        if places and type(first := next(iter(places.values()))) is int:
            self.device = torch.device(NAME, first)


def adapt_loading(module: ModuleType) -> None:
    @around(module, "caching_allocator_warmup")
    def _(usual: Any, model: Any, places: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        # It would take one buffer for the whole model, which no tensor could then use.
        others = {
            name: place
            for name, place in places.items()
            if type(place) is not int and not is_ours(place)
        }
        usual(model, others, *args, **kwargs)

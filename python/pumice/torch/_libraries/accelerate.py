"""Accelerate's choice of a device, and its ranks, scaler, checkpoints and maps of devices."""

import contextvars
import inspect
import os
from types import ModuleType
from typing import Any

import torch

from ... import _core
from .. import vulkan
from .._private import NAME
from .patching import around, default_device, is_ours, load_generator, save_generator

MAJOR_VERSIONS = ("1",)

_is_constructing = contextvars.ContextVar("is_constructing", default=False)


def _adapt_state(module: ModuleType) -> None:
    state, kinds = module.PartialState, module.DistributedType
    around(state, "default_device")(lambda _, self: torch.device(NAME))

    @around(state, "_prepare_backend")
    def _(usual: Any, self: Any, cpu: bool = False, *args: Any, **kwargs: Any) -> Any:
        # Its ranks for the CPU use gloo, and take tensors where they are.
        if cpu or int(os.environ.get("LOCAL_RANK", -1)) < 0:
            return usual(self, cpu, *args, **kwargs)
        self.device = self.device or default_device()
        if is_ours(self.device):
            vulkan.set_device(self.device)
        return "gloo", kinds.MULTI_CPU

    @around(state, "wait_for_everyone")
    def _(usual: Any, self: Any) -> None:
        # It may name a GPU by the rank, though ranks may share one.
        shares = is_ours(self.device) and self.num_processes > 1
        torch.distributed.barrier() if shares else usual(self)


def _adapt_scaler(kind: type) -> None:
    """Before 1.16 the constructor refuses fp16 on a device that it does not list, but the CPU."""

    @around(kind, "device")
    def _(usual: Any, self: Any) -> Any:
        device = usual(self)
        return torch.device("cpu") if _is_constructing.get() and is_ours(device) else device

    @around(kind, "__init__")
    def _(usual: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        token = _is_constructing.set(True)
        try:
            usual(self, *args, **kwargs)
        finally:
            _is_constructing.reset(token)
        if is_ours(self.device) and self.state.mixed_precision == "fp16":
            options = self.scaler_handler.to_kwargs() if self.scaler_handler else {}
            self.native_amp, self.scaler = True, torch.amp.GradScaler(NAME, **options)


def _adapt_checkpoints(checkpointing: ModuleType) -> None:
    def then(finish: Any) -> Any:
        def both(usual: Any, *args: Any, **kwargs: Any) -> Any:
            result = usual(*args, **kwargs)
            call = inspect.signature(usual).bind(*args, **kwargs)
            finish(call.args[0], call.arguments["process_index"])
            return result

        return both

    around(checkpointing, "save_accelerator_state")(then(save_generator))
    around(checkpointing, "load_accelerator_state")(then(load_generator))


def _adapt_memory(modeling: ModuleType) -> None:
    @around(modeling, "get_max_memory")
    def _(usual: Any, max_memory: Any = None) -> Any:
        if max_memory is not None:
            return usual(max_memory)
        import psutil

        # An integrated GPU beside a discrete one would only hold that back.
        kinds = [info.kind for info in _core.torch_devices()]
        alike = [index for index, kind in enumerate(kinds) if kind == kinds[0]]
        room: dict[Any, int] = {index: vulkan.mem_get_info(index)[0] for index in alike}
        shared = 0 if kinds[0] == "discrete" else sum(room.values())
        return room | {"cpu": max(psutil.virtual_memory().available - shared, 0)}


def adapt(module: ModuleType) -> None:
    _adapt_state(module)
    _adapt_scaler(module.Accelerator)
    _adapt_checkpoints(module.checkpointing)
    _adapt_memory(module.utils.modeling)

"""Accelerate's choice of a device, its ranks, and its maps of devices."""

import os
from types import ModuleType
from typing import Any

import torch

from ... import _core
from .. import vulkan
from .._private import NAME
from .patching import around, default_device, is_ours

MAJOR_VERSIONS = ("1",)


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
    _adapt_memory(module.utils.modeling)

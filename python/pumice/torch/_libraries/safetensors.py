"""safetensors reads to the devices that its Rust code lists, so these tensors go by the CPU."""

import functools
from types import ModuleType
from typing import Any, Self

import torch

from .. import vulkan
from .patching import is_ours, rebind

MAJOR_VERSIONS = ("0",)


class _Moving:
    """An open file, or a slice of one of its tensors."""

    def __init__(self, inner: Any, device: Any) -> None:
        self._inner, self._device = inner, device

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def __enter__(self) -> Self:
        self._inner.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._inner.__exit__(*error)

    def __getitem__(self, index: Any) -> Any:
        return self._inner[index].to(self._device)

    def get_tensor(self, name: str) -> Any:
        return self._inner.get_tensor(name).to(self._device)

    def get_tensors(self) -> dict[str, Any]:
        return {name: self.get_tensor(name) for name in self._inner.offset_keys()}

    def get_slice(self, name: str) -> "_Moving":
        return _Moving(self._inner.get_slice(name), self._device)


def adapt(module: ModuleType) -> None:
    usual = module.safe_open

    @functools.wraps(usual, updated=())
    def safe_open(filename: Any, framework: str, device: Any = "cpu", **options: Any) -> Any:
        # An index alone means the accelerator, as it does to PyTorch.
        is_index = (
            type(device) is int
            and framework in ("pt", "torch", "pytorch")
            and vulkan.is_available()
        )
        if not (is_index or is_ours(device)):
            return usual(filename, framework, device, **options)
        return _Moving(usual(filename, framework, "cpu", **options), torch.device(device))

    rebind("safe_open", usual, safe_open)

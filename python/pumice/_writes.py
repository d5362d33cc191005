"""NumPy arrays and torch tensors that a model writes to.

The core sees row-major copies, so what PyTorch does about a write is done here.
"""

import functools
import sys
import types
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core, _host
from ._core import Error


class Writes:
    """The inputs that one program writes to."""

    def __init__(self, core: _core.Program) -> None:
        self._core = core
        self._names = [info.name for info in core.inputs]
        self._tracked = {
            i: core.tracks_write(i) for i, info in enumerate(core.inputs) if info.mutated
        }
        self.positions = self._tracked.keys()

    def check(self, inputs: Sequence[Any]) -> None:
        """Comes before the call, so that a refusal changes neither an input nor the state."""
        for i, tracked in self._tracked.items():
            if fault := _why_not_writable(inputs[i], tracked):
                raise Error(f"the model writes to {self._names[i]}, {fault}")
        places = [(_bounds(x), i) for i, x in enumerate(inputs) if _has_elements(x)]
        reaching: list[tuple[int, int]] = []
        for (begin, end), i in sorted(places):
            reaching = [(far, other) for far, other in reaching if far > begin]
            for _, other in reaching:
                if i in self._tracked or other in self._tracked:
                    self._check_overlap(inputs, other, i)
            reaching.append((end, i))

    def _check_overlap(self, inputs: Sequence[Any], first: int, second: int) -> None:
        a, b = inputs[first], inputs[second]
        if str(getattr(a, "device", "cpu")) != str(getattr(b, "device", "cpu")):
            return
        if np.shares_memory(_footprint(a), _footprint(b)):
            self._core.check_overlap(first, second, _place(a) == _place(b))

    def finish(self, inputs: Sequence[Any], arrays: Sequence[_host.HostInput]) -> None:
        """The core wrote to `arrays`, which may be copies."""
        for i in self._tracked:
            if _host.is_torch(inputs[i]):
                inputs[i].detach().copy_(_host.to_torch(*arrays[i]))
            else:
                inputs[i][...] = arrays[i][0]
        self.note(inputs)

    def note(self, inputs: Sequence[Any]) -> None:
        """Tells autograd of the writes."""
        for i, tracked in self._tracked.items():
            if not _host.is_torch(inputs[i]):
                continue
            torch = sys.modules["torch"]
            if not inputs[i].is_cpu:
                torch.autograd.graph.increment_version(inputs[i])
            if tracked and inputs[i].requires_grad and torch.is_grad_enabled():
                _without_gradient().apply(inputs[i])


def _why_not_writable(value: Any, tracked: bool) -> str | None:
    if type(value) is _core.Tensor:
        return None
    if _host.is_torch(value):
        torch = sys.modules["torch"]
        if value.is_inference() and not torch.is_inference_mode_enabled():
            return "which is an inference tensor, outside of inference mode"
        is_leaf = value.is_leaf or (value._base is not None and value._base.is_leaf)
        if is_leaf and tracked and value.requires_grad and torch.is_grad_enabled():
            return (
                "but a leaf Variable that requires grad, or a view of one, cannot be used in an "
                "in-place operation"
            )
        contiguous = value.is_contiguous()
    elif isinstance(value, np.ndarray):
        if not value.flags.writeable:
            return "which is read-only"
        contiguous = value.flags.c_contiguous
    else:
        return f"which must be a tensor or a NumPy array, not a {type(value).__name__}"
    if not contiguous and _overlaps_itself(value):
        return "in which more than one element refers to a single memory location; pass a copy"
    return None


def _has_elements(value: Any) -> bool:
    return (isinstance(value, np.ndarray) or _host.is_torch(value)) and 0 not in value.shape


def _place(value: Any) -> tuple[int, int, tuple[int, ...], tuple[int, ...]]:
    """The address, the size of an element, the shape, and the strides in bytes."""
    if isinstance(value, np.ndarray):
        return value.ctypes.data, value.itemsize, value.shape, value.strides
    width = value.element_size()
    return value.data_ptr(), width, tuple(value.shape), tuple(s * width for s in value.stride())


def _bounds(value: Any) -> tuple[int, int]:
    if not isinstance(value, np.ndarray) and value.is_contiguous():
        return value.data_ptr(), value.data_ptr() + value.nbytes
    address, width, shape, strides = _place(value)
    spans = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    below, above = sum(s for s in spans if s < 0), sum(s for s in spans if s > 0)
    return address + below, address + above + width


def _footprint(value: Any) -> NDArray[Any]:
    """An array at the same addresses. They may be a device's, so it must not be read."""
    address, width, shape, strides = _place(value)
    interface = {
        "data": (address, True),
        "typestr": f"V{width}",
        "shape": shape,
        "strides": strides,
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface | {"version": 3}))


def _overlaps_itself(value: Any) -> bool:
    """Two elements that meet differ in some first axis, and one can be moved to its start."""
    array = _footprint(value)
    while array.ndim > 0:
        if np.shares_memory(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False


@functools.cache
def _without_gradient() -> Any:
    import torch

    class WriteOfProgram(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, tensor: Any) -> Any:
            ctx.mark_dirty(tensor)
            return tensor

        @staticmethod
        def backward(ctx: Any, *gradients: Any) -> Any:
            raise Error(
                "a program wrote to this tensor, and programs have no gradients; to train, use "
                'torch.compile(backend="pumice")'
            )

    return WriteOfProgram

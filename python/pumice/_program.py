"""Calling a compiled model the way the model itself is called."""

import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

from . import _core, _host
from ._core import Error, Tensor
from ._loading import Loaded
from ._profile import Dispatch, Profile
from ._progress import if_slow
from ._trees import Tree
from ._untraced import untraced
from ._writes import Writes

_CONSTANTS = ("constant", "float")
_ROW_MAJOR = _core.Arrangement([])


def _constant(leaf: dict[str, Any]) -> Any:
    return float(leaf["value"]) if leaf["kind"] == "float" else leaf["value"]


def _is_same_constant(value: Any, fixed: Any) -> bool:
    """NaN is the same as itself here."""
    return not hasattr(value, "shape") and (value == fixed or repr(value) == repr(fixed))


class Program:
    """A model on the GPU. It answers in kind: torch on its device, NumPy or `pumice.Tensor`.

    It pickles as its source and options: the path and a hash for `load`, and the whole file for
    `compile`. A deep copy shares the weights, and has its own copy of the buffers as they are now.
    """

    def __init__(self, loaded: Loaded, method: str = "") -> None:
        self._loaded, self._method = loaded, method
        self._core = core = loaded.cores[method]
        self._first_call = True
        untraced(Program.__call__)  # Here, since torch may be imported after Pumice.
        call = json.loads(core.calling_convention)
        arguments = Tree.parse(call["in_spec"], call["namedtuples"])
        if len(arguments.children) != 2:
            raise Error("the model's signature is damaged: it has no args and kwargs")
        positional, named = arguments.children
        self._result = Tree.parse(call["out_spec"], call["namedtuples"])
        self._parameters = positional.children + named.children
        names = (call["argument_names"] or [])[: len(positional.children)]
        names += [f"args[{i}]" for i in range(len(names), len(positional.children))]
        self._names: list[str] = names + (named.keys or [])
        self._inputs: list[dict[str, Any]] = call["inputs"]
        self._outputs: list[dict[str, Any]] = call["outputs"]
        self._writes = Writes(core)
        self._reads_strides = core.reads_strides
        self._dtypes = [info.dtype for info in core.outputs]
        self._flat = all(tree.type is None for tree in self._parameters) and all(
            leaf["kind"] == "tensor" for leaf in self._inputs
        )
        self._only_tensors = all(leaf["kind"] == "tensor" for leaf in self._outputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self._loaded, self._method)

    @property
    def stats(self) -> _core.Stats:
        """Figures for the plan that ran last."""
        return self._core.stats()

    @property
    def device(self) -> _core.DeviceInfo:
        return self._core.device

    def describe(self) -> str:
        """Inputs, outputs, operators, plan and memory, as `pumice inspect` prints them."""
        return self._core.describe()

    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        """The median GPU time of each dispatch for these arguments, or else for zeros.

        The model runs several times, so one that keeps state moves on.
        """
        if args or kwargs:
            inputs = self._flatten(args, kwargs)
            arrays = [_host.to_host(x.numpy() if type(x) is Tensor else x) for x in inputs]
        else:
            arrays = [_host.zeros(info.sizes, info.dtype) for info in self._core.inputs]
        return Profile(
            Dispatch(*(getattr(one, field) for field in Dispatch._fields))
            for one in self._core.profile(arrays)
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._first_call:  # With dynamic shapes, this one compiles the shaders.
            self._first_call = False
            with if_slow("running for the first time"):
                return self(*args, **kwargs)
        plain = self._flat and not kwargs and len(args) == len(self._parameters)
        inputs = list(args) if plain else self._flatten(args, kwargs)
        strides = [_host.strides_of(value) for value in inputs] if self._reads_strides else []
        outputs: list[Any]
        if any(type(value) is Tensor or _host.on_vulkan(value) for value in inputs):
            outputs = self._run_on_device(inputs, strides)
        else:
            outputs = self._run_on_host(inputs, strides)
        return self._result.unflatten(iter(outputs) if self._only_tensors else self._mix(outputs))

    def _flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        rest = self._names[len(args) :]
        if len(args) > len(self._names) or set(kwargs) != set(rest):
            raise Error(
                f"the model takes ({', '.join(self._names)}), but got {len(args)} positional "
                f"arguments and the keywords {list(kwargs)}"
            )
        leaves: list[Any] = []
        values = [*args, *(kwargs[name] for name in rest)]
        for name, tree, value in zip(self._names, self._parameters, values, strict=True):
            tree.flatten(value, leaves, name)
        inputs = []
        for leaf, value in zip(self._inputs, leaves, strict=True):
            if leaf["kind"] not in _CONSTANTS:
                inputs.append(value)
            elif not _is_same_constant(value, _constant(leaf)):
                raise Error(
                    f"an argument was fixed at {_constant(leaf)!r} when the model was "
                    f"exported, but is now {value!r}"
                )
        return inputs

    def _on_device(self, position: int, value: Any) -> Any:
        if type(value) is Tensor:
            return value
        if _host.on_vulkan(value):
            if position in self._writes.positions and (value.is_conj() or value.is_neg()):
                raise Error("an input that the model writes to must not be a conjugated view")
            return value.resolve_conj().resolve_neg()
        if position in self._writes.positions:
            raise Error("an input that the model writes to must be on the GPU like the rest")
        return self._core.upload(_host.to_host(value))

    def _run_on_device(self, inputs: list[Any], strides: list[Any]) -> list[Any]:
        tensors = [self._on_device(*entry) for entry in enumerate(inputs)]
        if self._writes.positions:
            self._writes.check(tensors)
        outputs = _core.run_in_place(self._core, tensors, strides)
        if self._writes.positions:
            self._writes.note(tensors)
        if any(type(value) is Tensor for value in inputs):
            return outputs
        return [_core.to_torch(output, _ROW_MAJOR) for output in outputs]

    def _run_on_host(self, inputs: list[Any], strides: list[Any]) -> list[Any]:
        arrays = [_host.to_host(value) for value in inputs]
        if self._writes.positions:
            self._writes.check(inputs)
        outputs = self._core.run_on_host(arrays, strides)
        if self._writes.positions:
            self._writes.finish(inputs, arrays)
        wants_torch = any(_host.is_torch(value) for value in inputs)
        convert = _host.to_torch if wants_torch else _host.to_numpy
        return [convert(*entry) for entry in zip(outputs, self._dtypes, strict=True)]

    def _mix(self, outputs: list[Any]) -> Iterator[Any]:
        """Puts the results that are not tensors among those that are."""
        computed = iter(outputs)
        for leaf in self._outputs:
            if leaf["kind"] in _CONSTANTS:
                yield _constant(leaf)
            elif leaf["kind"] == "tensor":
                yield next(computed)
            else:
                number = next(computed)
                yield (number.numpy() if type(number) is Tensor else number).item()


def load(path: str | os.PathLike[str], **options: Any) -> Program:
    """Loads a .pt2 or .pte file.

    The options are `device`, `precision`, `weights`, `storage` and `tune`. For a .pte, `method`
    chooses one of its methods, and `data` names its .ptd file.
    """
    return Program(Loaded.from_file(path, options))


def load_methods(
    path: str | os.PathLike[str], names: Iterable[str] | None = None, **options: Any
) -> dict[str, Program]:
    """Loads the methods `names` of a .pte file, or else all of them, with the options of `load`.

    They share their weights, and the state that the file has them share, such as a KV cache.
    """
    wanted = [names] if isinstance(names, str) else list(names or ())
    loaded = Loaded.from_file(path, options, wanted)
    return {name: Program(loaded, name) for name in loaded.cores}

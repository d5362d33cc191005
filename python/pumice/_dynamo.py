"""torch.compile(backend="pumice"). Weights are inputs of each call, so none is ever stale."""

import collections
import functools
import operator
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import _aot, _core, _fx, _host
from ._loading import settings_from

aten = torch.ops.aten

_MOST_PROGRAMS = 16  # of one graph
_ALIGNMENT = 256  # Every device can bind memory that starts at a multiple of this.


def _on_vulkan(tensor: Any) -> bool:
    return bool(tensor.device.type == "vulkan")


def _upload(tensor: Any, settings: dict[str, str]) -> Any:
    return (
        tensor.resolve_conj().resolve_neg()
        if _on_vulkan(tensor)
        else _host.asarray(tensor, settings.get("device"))
    )


def _arrangement(traced: Any, is_last: bool) -> _core.Arrangement:
    if is_last:
        return _core.Arrangement([0, 2, 3, 1])
    is_fixed = all(isinstance(step, int) for step in traced.stride())
    return _core.Arrangement(_fx.memory_order(traced), traced.stride() if is_fixed else ())


def _fetch(result: _core.Tensor, traced: Any, arrangement: _core.Arrangement) -> Any:
    if _on_vulkan(traced):
        return _core.to_torch(result, arrangement)
    stored = torch.from_numpy(result.numpy()).to(traced.device, traced.dtype)
    sizes = [stored.shape[place] for place in _fx.inverse(arrangement.order)]
    return stored.as_strided(sizes, arrangement.strides_for(sizes)).detach()


def _has_gaps(traced: Any, arrangement: _core.Arrangement) -> bool:
    """Or overlaps, either of which only `empty_strided` can ask for."""
    sizes, strides = ([_fx.hint_of(n) for n in part] for part in (traced.shape, traced.stride()))
    example = torch.empty_strided(sizes, strides, device="meta")
    return 0 not in sizes and not _fx.has_strides(example, arrangement.strides_for(sizes))


def _spread(dense: Any, strides: Sequence[int]) -> Any:
    result = dense.new_empty_strided(dense.shape, strides)
    once = tuple(slice(None if step else 1) for step in strides)
    result[once] = dense[once]
    return result


def _is_view(node: Any) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return bool(getattr(node.target, "is_view", False))


def _better_channels_last(nodes: list[Any]) -> set[Any]:
    """The images whose strides no user sees, since they are only saved for the backward pass."""
    if all(node.target is not aten.convolution.default for node in nodes):
        return set()
    outputs = nodes[-1].args[0]
    roles = zip(outputs, nodes[-1].meta.get("desc") or [None] * len(outputs), strict=True)
    hidden = set(outputs) - {node for node, role in roles if "SavedFor" not in type(role).__name__}
    traced = {node: node.meta.get("val") for node in hidden if isinstance(node, torch.fx.Node)}
    return {
        node
        for node, value in traced.items()
        if torch.is_tensor(value) and value.dim() == 4 and not any(map(_is_view, node.users))
    }


def _on_the_host(nodes: list[Any]) -> set[Any]:
    """In a graph on vulkan, the nodes that need only the CPU, such as a count of steps."""
    tensors = {node: node.meta["val"] for node in nodes if torch.is_tensor(node.meta.get("val"))}
    found: set[Any] = set()
    if not any(map(_on_vulkan, tensors.values())):
        return found
    for node in nodes:
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        is_apart = node not in tensors or tensors[node].is_cpu
        if is_apart and not is_random and found.issuperset(node.all_input_nodes):
            found.add(node)
    return found


def _give_up(error: Exception, args: Sequence[Any]) -> None:
    on_gpu = any(torch.is_tensor(value) and _on_vulkan(value) for value in args)
    if not on_gpu and os.environ.get("PUMICE_STRICT", "0") not in ("", "0"):
        raise error
    warnings.warn(f"a graph runs in PyTorch, operator by operator: {error}", stacklevel=2)


class _Compiled:
    """One forward or backward graph.

    Autograd expects outputs to alias as they were traced. So the program computes only those that
    own their memory, and PyTorch makes the views of them, and the numbers. It also writes to the
    inputs that are on the CPU.
    """

    def __init__(self, module: Any, settings: dict[str, str]) -> None:
        self._boxed_call = True  # It takes one list.
        self._module = module
        nodes = list(module.graph.nodes)
        self._settings = settings | _host.device_option(node.meta.get("val") for node in nodes)
        self._inputs = [node for node in nodes if node.op in ("placeholder", "get_attr")]
        self._constants = [
            operator.attrgetter(n.target)(module) for n in nodes if n.op == "get_attr"
        ]
        self._computed: list[Any] = []
        self._writes = [n for n in nodes if _fx.is_write(n) and _on_vulkan(n.args[0].meta["val"])]
        # A write to another input might lie in the gaps of one.
        self._in_any_layout = set() if self._writes else set(filter(_has_fixed_sizes, self._inputs))
        self._finish = self._views_and_numbers(nodes)
        last = _better_channels_last(nodes)
        self._arrangements = {
            node: _arrangement(node.meta["val"], node in last) for node in self._computed
        }
        self._with_gaps = {
            place: node.meta["val"].stride()
            for place, (node, found) in enumerate(self._arrangements.items())
            if node not in last and _has_gaps(node.meta["val"], found)
        }
        self._orders = {node: found.order for node, found in self._arrangements.items()}
        self._programs: collections.OrderedDict[Any, Any] = collections.OrderedDict()
        self._fixed = False
        self._eager = not (self._computed or self._writes)

    def _views_and_numbers(self, nodes: list[Any]) -> Any:
        on_host = _on_the_host(nodes)
        graph = torch.fx.Graph()
        given, results = graph.placeholder("given"), graph.placeholder("results")

        @functools.cache
        def copy(node: Any) -> Any:
            if node in self._inputs:
                return graph.call_function(operator.getitem, (given, self._inputs.index(node)))
            if _fx.is_write(node):
                return copy(node.args[0])
            if _is_view(node) or node in on_host or not torch.is_tensor(node.meta.get("val")):
                torch.fx.node.map_arg((node.args, node.kwargs), copy)
                return graph.node_copy(node, copy)
            self._computed.append(node)
            return graph.call_function(operator.getitem, (results, len(self._computed) - 1))

        outputs = torch.fx.node.map_arg(nodes[-1].args[0], copy)
        writes = [node for node in nodes if _fx.is_write(node) and node not in self._writes]
        values = [copy(node.args[1]) for node in writes]
        # What is written may be the old contents of another input, or a view of them.
        values = [
            graph.call_function(torch.clone, (value,))
            if _is_view(n.args[1]) or n.args[1].op == "placeholder"
            else value
            for n, value in zip(writes, values, strict=True)
        ]
        for node, value in zip(writes, values, strict=True):
            graph.call_function(node.target, (copy(node.args[0]), value))
        graph.output(outputs)
        return torch.fx.GraphModule({}, graph).forward

    def _translate(self, args: Sequence[Any], orders: Sequence[Any]) -> tuple[Any, _core.Program]:
        try:
            translation = _fx.Translation(
                self._module, self._orders, self._writes, args, orders, self._fixed
            )
            return translation, translation.compile(self._settings)
        except (_fx.NeedsFixedSizesError, _core.Error):
            if self._fixed:
                raise
        self._fixed = True
        return self._translate(args, orders)

    def _key(self, args: Sequence[Any], orders: Sequence[Any]) -> Any:
        sizes = [getattr(value, "shape", value) for value in args] if self._fixed else []
        return tuple(orders), tuple(sizes)

    def _program(self, args: Sequence[Any], orders: Sequence[Any]) -> Any:
        found = self._programs.get(self._key(args, orders))
        if found is None:
            found = self._translate(args, orders)
            self._programs[self._key(args, orders)] = found
            if len(self._programs) > _MOST_PROGRAMS:
                self._programs.popitem(last=False)
        return found

    def __call__(self, args: list[Any]) -> Any:
        try:
            return self._run(args)
        except _core.Error as error:
            if errors := sys.modules.get("pumice.torch._errors"):
                errors.check_memory(error)
            raise
        finally:
            args.clear()

    def _run(self, given: list[Any]) -> Any:
        if self._eager:
            return self._module(*given)
        args = [*given, *self._constants]
        orders = [
            _order_of(value, node in self._in_any_layout)
            for node, value in zip(self._inputs, args, strict=True)
        ]
        try:
            translation, program = self._program(args, orders)
        except _core.UnsupportedError as error:
            _give_up(error, args)
            self._eager = True
            return self._module(*given)
        tensors = [
            value if value.is_contiguous() else _as_stored(value, order)
            for value, order in zip(args, orders, strict=True)
            if order is not None
        ]
        tensors += [
            torch.empty(args[i], 0, dtype=torch.uint8, device="cpu") for i in translation.lengths
        ]
        if translation.draws:
            here = next(filter(_on_vulkan, tensors), None)
            generator = None if here is None else torch.vulkan.default_generators[here.get_device()]
            tensors.append(
                torch.randint(2**31 - 1, (2,), generator=generator, dtype=torch.int32, device="cpu")
            )
        outputs = _core.run_in_place(
            program, [_upload(tensor, self._settings) for tensor in tensors], []
        )
        results = [
            _fetch(output, node.meta["val"], arrangement)
            for output, (node, arrangement) in zip(outputs, self._arrangements.items(), strict=True)
        ]
        for place, strides in self._with_gaps.items():
            results[place] = _spread(results[place], [self._value_of(n, args) for n in strides])
        return self._finish(args, results)

    def _value_of(self, number: Any, args: Sequence[Any]) -> int:
        if isinstance(number, int):
            return number
        traced = (node.meta.get("val") for node in self._inputs)
        pairs = zip(traced, args, strict=True)
        known = [(n.node.expr, value) for n, value in pairs if isinstance(n, torch.SymInt)]
        return int(number.node.expr.subs(known))


@functools.cache
def _row_major(rank: int) -> tuple[int, ...]:
    return tuple(range(rank))


def _has_fixed_sizes(node: Any) -> bool:
    traced = node.meta.get("val")
    return torch.is_tensor(traced) and all(isinstance(size, int) for size in traced.shape)


def _order_of(value: Any, may_have_gaps: bool) -> tuple[int, ...] | _fx.Stretch | None:
    if not isinstance(value, torch.Tensor):
        return None
    if value.is_contiguous():
        return _row_major(value.dim())
    if may_have_gaps and _on_vulkan(value) and value.data_ptr() % _ALIGNMENT == 0:
        length = _fx.span(value.shape, value.stride())
        if length != value.numel() and length < 2**31:
            return _fx.Stretch(length, value.stride())
    return tuple(_fx.memory_order(value))


def _as_stored(value: Any, order: Any) -> Any:
    return (
        value.as_strided([order.length], [1])
        if isinstance(order, _fx.Stretch)
        else value.permute(order)
    )


def backend(
    module: Any,
    example_inputs: Sequence[Any],
    options: dict[str, Any] | None = None,
    mode: Any = None,
) -> Callable[..., Any]:
    """`options` are those of `pumice.load`."""
    settings = settings_from(options or {})
    _core.check_options(settings)
    if settings.get("weights", "none") != "none":
        raise _core.UnsupportedError("weights= needs weights that are fixed; use pumice.compile")

    try:
        return _aot.trace(module, example_inputs, lambda graph, _: _Compiled(graph, settings))
    except _core.UnsupportedError as error:
        _give_up(error, example_inputs)
        return module.forward  # type: ignore[no-any-return]

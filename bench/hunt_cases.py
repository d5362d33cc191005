"""The operators of the hunt, each with a way to draw its sizes."""

import math
from collections.abc import Callable
from random import Random
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional

from .models import Calling

_MOST_ELEMENTS = 3e7
_MOST_FLOPS = 4e10


class Case(NamedTuple):
    name: str
    function: Callable[..., Any]  # a module, if there are weights
    inputs: Callable[[], tuple[Any, ...]]
    elements: float  # of the largest tensor
    flops: float = 0

    def is_sensible(self) -> bool:
        """Whether it gives a GPU something to do, and not too much."""
        large = self.elements >= 1e6 or self.flops >= 1e9
        return large and self.elements <= _MOST_ELEMENTS and self.flops <= _MOST_FLOPS

    def module(self) -> Any:
        if isinstance(self.function, nn.Module):
            return self.function
        return Calling(nn.Identity(), lambda _, *inputs: self.function(*inputs))


def _size(r: Random, low: int, high: int) -> int:
    """Even on a logarithmic scale. Most sizes in models are round, and so are two in three here."""
    size = int(math.exp(r.uniform(math.log(low), math.log(high + 1))))
    unit = r.choice([1, 8, 64])
    return size if size < unit else size // unit * unit


def _normal(*shapes: tuple[int, ...]) -> Callable[[], tuple[Any, ...]]:
    return lambda: tuple(torch.randn(shape) for shape in shapes)


def _shape(r: Random) -> tuple[int, ...]:
    rank = r.randint(1, 4)
    return tuple(_size(r, 2, (30_000_000, 1_000_000, 8192, 512)[rank - 1]) for _ in range(rank))


def _linear(r: Random) -> Case:
    m, n, k = _size(r, 1, 100_000), _size(r, 1, 60_000), _size(r, 8, 30_000)
    layer = nn.Linear(k, n, device="meta")
    return Case(
        f"linear {m}x{n}x{k}", layer, _normal((m, k)), max(m * k, n * k, m * n), 2 * m * n * k
    )


def _matmul(r: Random) -> Case:
    batch = r.choice([1, _size(r, 2, 4096)])
    m, n, k = _size(r, 1, 8192), _size(r, 1, 8192), _size(r, 4, 100_000)
    left, right = r.random() < 0.3, r.random() < 0.5
    return Case(
        f"{'a.mT' if left else 'a'} @ {'b.mT' if right else 'b'}, {batch} of {m}x{n}x{k}",
        lambda a, b: (a.mT if left else a) @ (b.mT if right else b),
        _normal(
            (batch, k, m) if left else (batch, m, k), (batch, n, k) if right else (batch, k, n)
        ),
        batch * max(m * k, n * k, m * n),
        2 * batch * m * n * k,
    )


def _convolution(r: Random, transposed: bool = False, grouped: bool = False) -> Case:
    rank = r.choice([1, 2, 2, 2, 3])
    kernel = r.choice([(1, 3, 5, 7, 16, 31), (1, 3, 3, 3, 4, 5, 7), (1, 3, 3)][rank - 1])
    stride = min(kernel, r.choice([2, 2, 4, 1] if transposed else [1, 1, 2]))
    dilation = r.choice([1, 1, 1, 2]) if stride == 1 else 1
    ins, outs, groups = _size(r, 3, 1024), _size(r, 3, 1024), 1
    if grouped:
        each = r.choice([1, 1, 4, 8, 32])
        groups = _size(r, 2, 1024 // each)
        ins = outs = groups * each
    batch, side = _size(r, 1, 32), _size(r, 7, (100_000, 512, 64)[rank - 1])
    name = f"Conv{'Transpose' if transposed else ''}{rank}d"
    padding = (kernel - 1) // 2 * dilation
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    layer = getattr(nn, name)(ins, outs, kernel, **options, device="meta")
    points = batch * side**rank
    results = points * stride ** (rank if transposed else -rank)
    shape = (batch, ins, *[side] * rank)
    return Case(
        f"{layer} on {shape}",
        layer,
        _normal(shape),
        max(points * ins, results * outs, layer.weight.numel()),
        2 * min(points, results) * layer.weight.numel(),
    )


def _attention(r: Random) -> Case:
    batch, heads = _size(r, 1, 64), r.choice([1, 8, 12, 16, 32])
    head = r.choice([32, 40, 64, 64, 80, 96, 128, 128, 160, 256, 512])
    keys = _size(r, 49, 16384)
    queries = r.choice([keys, keys, 1, _size(r, 2, 4096)])
    mask = r.choice(["none", "causal", "window", "bias"]) if queries == keys else "none"

    def inputs() -> tuple[Any, ...]:
        operands = _normal(*((batch, heads, n, head) for n in (queries, keys, keys)))()
        if mask == "window":
            places = torch.arange(keys)
            return *operands, (places[:, None] - places).abs() <= keys // 16
        return (*operands, torch.randn(heads, keys, keys)) if mask == "bias" else operands

    return Case(
        f"attention, {batch}x{heads} of {queries}x{keys}x{head}, mask {mask}",
        lambda q, k, v, given=None: functional.scaled_dot_product_attention(
            q, k, v, given, is_causal=mask == "causal"
        ),
        inputs,
        heads * max(batch * max(queries, keys) * head, keys * keys * (mask == "bias")),
        4 * batch * heads * queries * keys * head,
    )


def _along_an_axis(r: Random, functions: dict[str, Callable[[Any, int], Any]]) -> Case:
    shape, name = _shape(r), r.choice(list(functions))
    axis = r.choice([len(shape) - 1, r.randrange(len(shape))])
    function = functions[name]
    name = f"{name} of {shape} along {axis}"
    return Case(name, lambda x: function(x, axis), _normal(shape), math.prod(shape))


def _norm(r: Random) -> Case:
    if r.random() < 0.5:
        return _along_an_axis(
            r,
            {
                "softmax": torch.softmax,
                "log_softmax": torch.log_softmax,
                "layer_norm": lambda x, axis: functional.layer_norm(x, x.shape[max(axis, 1) - 1 :]),
                "rms_norm": lambda x, _: functional.rms_norm(x, x.shape[-1:]),
            },
        )
    groups, side = r.choice([1, 8, 32]), _size(r, 7, 1024)
    shape = (_size(r, 1, 64), groups * _size(r, 1, 64), side, side)
    name, function = r.choice(
        [
            (f"group_norm in {groups}", lambda x: functional.group_norm(x, groups)),
            ("instance_norm", functional.instance_norm),
            ("batch_norm", lambda x: functional.batch_norm(x, None, None, training=True)),
        ]
    )
    return Case(f"{name} of {shape}", function, _normal(shape), math.prod(shape))


def _reduction(r: Random) -> Case:
    def others(x: Any, axis: int) -> list[int]:
        return [other for other in range(x.dim()) if other != axis] or [0]

    return _along_an_axis(
        r,
        {
            "sum": torch.sum,
            "amax": torch.amax,
            "var": torch.var,
            "argmax": torch.argmax,
            "logsumexp": torch.logsumexp,
            "mean of all other axes": lambda x, axis: x.mean(others(x, axis)),
            "norm of all": lambda x, _: x.norm(),
        },
    )


def _scan(r: Random) -> Case:
    return _along_an_axis(r, {"cumsum": torch.cumsum, "cummax": lambda x, i: x.cummax(i).values})


def _sort(r: Random) -> Case:
    k = r.choice([1, 8, 50, 1000])
    return _along_an_axis(
        r,
        {
            "sort": lambda x, axis: x.sort(axis).values,
            f"top {k}": lambda x, axis: x.topk(min(k, x.shape[axis]), axis).values,
        },
    )


def _indexing(r: Random, functions: dict[str, Callable[..., Any]]) -> Case:
    """The functions take a table, an axis, positions along it, and values for those."""
    length, width, count = _size(r, 8, 1_000_000), _size(r, 1, 4096), _size(r, 64, 4_000_000)
    name, axis = r.choice(list(functions)), r.choice([0, 0, 1])
    function, order = functions[name], -1 if axis else 1
    table, picked = (length, width)[::order], (count, width)[::order]
    places = (count,) if name.startswith("index") else picked
    return Case(
        f"{name}, {picked} in {table}",
        lambda x, index, values: function(x, axis, index, values),
        lambda: (torch.randn(table), torch.randint(length, places), torch.randn(picked)),
        max(length, count) * width,
    )


def _gather(r: Random) -> Case:
    return _indexing(
        r,
        {
            "index_select": lambda x, axis, index, _: x.index_select(axis, index),
            "gather": lambda x, axis, index, _: x.gather(axis, index),
        },
    )


def _scatter(r: Random) -> Case:
    return _indexing(
        r,
        {
            "index_add": torch.index_add,
            "scatter_add": torch.scatter_add,
            "scatter_reduce": lambda *x: torch.scatter_reduce(*x, "amax"),
            "scatter": lambda x, axis, index, _: x.scatter(axis, index, 1.0),
        },
    )


KINDS: list[Callable[[Random], Case]] = [
    _linear,
    _matmul,
    _convolution,
    lambda r: _convolution(r, grouped=True),
    lambda r: _convolution(r, transposed=True),
    _attention,
    _norm,
    _reduction,
    _scan,
    _sort,
    _gather,
    _scatter,
]


def draw(seed: int) -> Case:
    r = Random(seed)
    while not (case := KINDS[seed % len(KINDS)](r)).is_sensible():
        pass
    return case

"""Ways to get a parameter of a `transformers` model from the tensors of a GGUF file.

They undo what llama.cpp's converter does. The tensors may have no data yet, and a quantized matrix
stays quantized only through views and concatenation, so matrices get nothing else.
"""

from collections.abc import Callable
from typing import Any, Protocol

Shape = tuple[int, ...]


class MissingTensorError(Exception):
    pass


class Source(Protocol):
    """The file, as one parameter sees it. Names within a layer go without their "blk.N."."""

    config: Any
    parameter: str

    def standard_name(self) -> str: ...

    def take(self, name: str, shape: Shape) -> Any:
        """The whole of a tensor."""

    def take_rows(self, name: str, start: int, shape: Shape) -> Any:
        """Some of the first dimension of a tensor. A negative `start` counts from its end."""


Layout = Callable[[Source, Shape], Any]


def _cat(tensors: list[Any], dim: int) -> Any:
    import torch

    return torch.cat(tensors, dim=dim)


def _halved(shape: Shape, dim: int) -> Shape:
    return (*shape[:dim], shape[dim] // 2, *shape[dim + 1 :])


def _in_float32(tensor: Any) -> Any:
    return tensor if tensor.element_size() == 4 else tensor.float()


def standard(source: Source, shape: Shape) -> Any:
    return source.take(source.standard_name(), shape)


def named(name: str) -> Layout:
    return lambda source, shape: source.take(name, shape)


def first_rows(name: str) -> Layout:
    return lambda source, shape: source.take_rows(name, 0, shape)


def last_rows(name: str) -> Layout:
    return lambda source, shape: source.take_rows(name, -shape[0], shape)


def stacked(name: str) -> Layout:
    """For the weights of a list of modules, of which the file has one tensor."""

    def layout(source: Source, shape: Shape) -> Any:
        index = int(source.parameter.split(".")[-2])
        return source.take_rows(name, index, (1, *shape)).reshape(shape)

    return layout


def either(usual: Layout, other: Layout) -> Layout:
    def layout(source: Source, shape: Shape) -> Any:
        try:
            return usual(source, shape)
        except MissingTensorError as missing:
            try:
                return other(source, shape)
            except MissingTensorError:
                raise missing from None

    return layout


def transposed(inner: Layout = standard) -> Layout:
    return lambda source, shape: inner(source, (*shape[:-2], shape[-1], shape[-2])).transpose(
        len(shape) - 2, len(shape) - 1
    )


def concatenated(first: str, second: str) -> Layout:
    """The rows of one matrix, or of each expert's, and then those of another."""

    def layout(source: Source, shape: Shape) -> Any:
        dim = len(shape) - 2
        return _cat([source.take(name, _halved(shape, dim)) for name in (first, second)], dim)

    return layout


def interleaved(first: str, second: str) -> Layout:
    """For each expert, the rows of two tensors in turn."""

    def layout(source: Source, shape: Shape) -> Any:
        import torch

        halves = [source.take(name, _halved(shape, 1)) for name in (first, second)]
        return torch.stack(halves, dim=2).flatten(1, 2)

    return layout


def minus_one(source: Source, shape: Shape) -> Any:
    """For a norm that multiplies by 1 + weight. The file has that sum."""
    return _in_float32(standard(source, shape)) - 1


def log_of_negated(name: str) -> Layout:
    return lambda source, shape: (-_in_float32(source.take(name, shape))).log()


def _swapped(tensor: Any, dim: int, outer: int, inner: int, rest: int) -> Any:
    """Reorders a dimension that is [outer, inner, rest] to [inner, outer, rest]."""
    shape = tuple(tensor.shape)
    split = (*shape[:dim], outer, inner, *([rest] if rest > 1 else []), *shape[dim + 1 :])
    return tensor.reshape(split).transpose(dim, dim + 1).reshape(shape)


def rotary_halves(source: Source, shape: Shape) -> Any:
    """RoPE pairs the halves of a head in `transformers`, and neighbouring rows in the file."""
    size = source.config.head_dim
    pairs = standard(source, shape).reshape(shape[0] // size, size // 2, 2, *shape[1:])
    return pairs.transpose(1, 2).reshape(shape)


def grouped_values(inner: Layout, dim: int = 0, after_keys: bool = False) -> Layout:
    """Puts the value heads of each key head together. The file has the first of each, and so on.

    With `after_keys`, the rows of the queries and keys come first and stay as they are.
    """

    def layout(source: Source, shape: Shape) -> Any:
        config, tensor = source.config, inner(source, shape)
        groups, heads = config.linear_num_key_heads, config.linear_num_value_heads
        if groups in (1, heads):
            return tensor
        if not after_keys:
            return _swapped(tensor, dim, heads // groups, groups, shape[dim] // heads)
        start = 2 * groups * config.linear_key_head_dim
        values = tensor.narrow(0, start, shape[0] - start)
        values = _swapped(values, 0, heads // groups, groups, config.linear_value_head_dim)
        return _cat([tensor.narrow(0, 0, start), values], 0)

    return layout


def by_key_head(mixed: str, gate: str) -> Layout:
    """The queries, keys, values and gates of the first key head, then those of the second..."""

    def layout(source: Source, shape: Shape) -> Any:
        config, width = source.config, shape[1]
        groups = config.linear_num_key_heads
        keys = groups * config.linear_key_head_dim
        values = config.linear_num_value_heads * config.linear_value_head_dim
        qkv = source.take(mixed, (2 * keys + values, width))
        parts = [qkv.narrow(0, *span) for span in ((0, keys), (keys, keys), (2 * keys, values))]
        parts.append(source.take(gate, (values, width)))
        by_head = [part.reshape(groups, part.shape[0] // groups, width) for part in parts]
        return _cat(by_head, 1).reshape(shape)

    return layout


def latent_up_projection(keys: str, values: str) -> Layout:
    """Latent attention's keys and values for each head. The file has the keys' transposed."""

    def layout(source: Source, shape: Shape) -> Any:
        config, rank = source.config, shape[1]
        heads = config.num_attention_heads
        for_keys = source.take(keys, (heads, rank, config.qk_nope_head_dim)).transpose(1, 2)
        for_values = source.take(values, (heads, config.v_head_dim, rank))
        return _cat([for_keys, for_values], 1).reshape(shape)

    return layout

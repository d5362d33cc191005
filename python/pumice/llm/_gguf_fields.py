"""Ways to get a field of a `transformers` configuration from the keys of a GGUF file."""

import math
from collections.abc import Callable
from typing import Any

from ._gguf_keys import REQUIRED, Keys

Field = Callable[[Keys], Any]


def value_of(field: Any, keys: Keys) -> Any:
    """A field is a function of the keys, or a constant."""
    return field(keys) if callable(field) else field


def count(key: str, default: Any = REQUIRED, least: int = 1) -> Field:
    return lambda keys: (
        value_of(default, keys)
        if keys.get(key) is None and default is not REQUIRED
        else keys.count(key, least=least)
    )


def number(key: str, default: Any = REQUIRED) -> Field:
    return lambda keys: keys.number(key, value_of(default, keys))


def flag(key: str, default: bool) -> Field:
    return lambda keys: keys.flag(key, default)


def quotient(dividend: Field, divisor: Field) -> Field:
    return lambda keys: max(dividend(keys) // divisor(keys), 1)


def has_tensor(suffix: str) -> Field:
    return lambda keys: any(name.endswith(suffix) for name in keys.file.tensors)


def rows_of(tensor: str) -> Field:
    return lambda keys: keys.shape(tensor, 2)[0]


def window(default: int = 0) -> Field:
    """The sliding window, or None if there is none or if it covers the whole context."""

    def field(keys: Keys) -> int | None:
        size = keys.count("attention.sliding_window", default, least=0)
        return size if 0 < size < keys.count("context_length") else None

    return field


def _all_but_every(period: int, keys: Keys) -> list[bool]:
    return [period == 0 or (i + 1) % period != 0 for i in range(keys.layers)]


def pattern(key: str, period: Field) -> Field:
    """A flag for each layer: those that `key` lists, or else true for all but every `period`th."""
    return lambda keys: (
        [bool(one) for one in keys.for_layers(key)]
        if isinstance(keys.get(key), list)
        else _all_but_every(period(keys), keys)
    )


def layer_types(kind: str, flags: Field) -> Field:
    return lambda keys: [kind if one else "full_attention" for one in flags(keys)]


def sliding_layers(period: int, size: Field) -> Field:
    key = "attention.sliding_window_pattern"
    flags = pattern(key, count(key, period, least=0))
    return layer_types(
        "sliding_attention", lambda keys: flags(keys) if size(keys) else [False] * keys.layers
    )


def layers_without_kv_heads(kind: str) -> Field:
    return layer_types(
        kind, lambda keys: [heads == 0 for heads in keys.for_layers("attention.head_count_kv")]
    )


def query_scalar(layers_of_exception: int) -> Field:
    """Files do not store it. It is the head size, but for one size of model in each family."""
    return lambda keys: (
        keys.count("embedding_length") // keys.count("attention.head_count")
        if keys.layers == layers_of_exception
        else keys.head_size
    )


def normal_cdf(key: str) -> Field:
    return lambda keys: [round(math.erfc(-x / math.sqrt(2)) / 2, 6) for x in keys.for_layers(key)]

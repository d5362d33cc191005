"""The keys of a GGUF file's architecture, read with their types and ranges checked."""

import math
from typing import Any

import numpy as np

from .._core import Error
from ._gguf import GgufFile, quoted

REQUIRED: Any = object()
_MAX_COUNT = 2**24
_MAX_LAYERS = 1024


class Keys:
    """Keys are named without the architecture: "block_count" for "llama.block_count"."""

    def __init__(self, file: GgufFile, architecture: str) -> None:
        self.file, self._prefix = file, f"{architecture}."

    def get(self, key: str, default: Any = None) -> Any:
        value = self.file.metadata.get(self._prefix + key, default)
        if value is REQUIRED:
            raise self.file.error(f"it lacks the key {self._prefix}{key}")
        return value

    def invalid(self, key: str, expected: str) -> Error:
        return self.file.error(f"{self._prefix}{key} is {quoted(self.get(key))}, not {expected}")

    def unsupported(self, key: str) -> Error:
        value = quoted(self.get(key))
        return self.file.unsupported(f"{self._prefix}{key} = {value} is not supported")

    def count(
        self, key: str, default: Any = REQUIRED, least: int = 1, most: int = _MAX_COUNT
    ) -> Any:
        """An integer. A list with one for each layer is taken if all but the zeros are equal."""
        if (value := self.get(key)) is None:
            return self.get(key, default)
        if isinstance(value, list):
            values = [one for one in self.for_layers(key) if one != 0] or [0]
            if any(one != values[0] for one in values):
                raise self.unsupported(key)
            value = values[0]
        if type(value) not in (int, float) or not least <= value <= most or value % 1:
            raise self.invalid(key, f"an integer from {least} to {most}")
        return int(value)

    def number(self, key: str, default: Any = REQUIRED) -> Any:
        """A positive number. As in llama.cpp, an optional one is absent if it is 0."""
        value = self.get(key)
        if value is None or (value == 0 and default is not REQUIRED):
            return self.get(key, default) if value is None else default
        if type(value) not in (int, float) or not 1e-30 < value < 1e30:
            raise self.invalid(key, "a positive number")
        # The shortest decimal that rounds to this float32 is what the checkpoint had.
        return float(str(np.float32(value)))

    def flag(self, key: str, default: bool) -> bool:
        if not isinstance(value := self.get(key, default), bool):
            raise self.invalid(key, "true or false")
        return value

    def for_layers(self, key: str) -> list[Any]:
        """A number for each layer, from a list of them or from one for all."""
        value = self.get(key, REQUIRED)
        values = value if isinstance(value, list) else [value] * self.layers
        if len(values) not in (self.layers, self.blocks) or not all(
            isinstance(one, int | float) and not math.isnan(one) for one in values
        ):
            raise self.invalid(key, f"a number for each of {self.layers} layers")
        return values[: self.layers]

    def shape(self, tensor: str, rank: int) -> tuple[int, ...]:
        if tensor not in self.file.tensors:
            raise self.file.error(f"it lacks the tensor {tensor}")
        if len(shape := self.file.tensors[tensor].shape) != rank:
            raise self.file.error(f"the tensor {tensor} has {len(shape)} dimensions, not {rank}")
        return shape

    def _scalar(self, key: str, default: Any, least: int, most: int) -> int:
        if isinstance(self.get(key), list):
            raise self.invalid(key, "an integer")
        return int(self.count(key, default, least, most))

    @property
    def blocks(self) -> int:
        return self._scalar("block_count", REQUIRED, 1, _MAX_LAYERS)

    @property
    def layers(self) -> int:
        """The blocks but for the last ones, which predict further tokens (MTP)."""
        return self.blocks - self._scalar("nextn_predict_layers", 0, 0, self.blocks - 1)

    @property
    def head_size(self) -> int:
        even_share = self.count("embedding_length") // self.count("attention.head_count")
        return max(int(self.count("attention.key_length", even_share)), 1)

    @property
    def rotary_size(self) -> int:
        return int(self.count("rope.dimension_count", self.head_size, most=self.head_size))

"""Nested arguments and results, as PyTorch's serialized tree specs describe them."""

import collections
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ._core import Error

_NAMEDTUPLE = "collections.namedtuple"
_SEQUENCES: dict[str, Callable[[list[Any]], Any]] = {
    "builtins.tuple": tuple,
    "builtins.list": list,
    "collections.deque": collections.deque,
}
_MAPPINGS = {"builtins.dict": dict, "collections.OrderedDict": collections.OrderedDict}


class Tree:
    """One node of a spec. Nothing that the file names is ever imported."""

    def __init__(self, spec: dict[str, Any], namedtuples: dict[str, Any]) -> None:
        self.type: str | None = spec["type"]
        self.children = [Tree(child, namedtuples) for child in spec["children_spec"]]
        self.keys: list[Any] | None = None
        self._context = spec["context"]
        self._tuple: Any = None
        if self.type == _NAMEDTUPLE and self._context in namedtuples:
            fields = namedtuples[self._context]["field_names"]
            self._tuple = collections.namedtuple("Result", fields, rename=True)  # type: ignore[misc]
        elif self.type not in (None, _NAMEDTUPLE, *_SEQUENCES):
            self.keys = _keys_in(self._context, len(self.children))

    @classmethod
    def parse(cls, text: str, namedtuples: dict[str, Any]) -> "Tree":
        try:
            return cls(json.loads(text)[1], namedtuples)
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise Error(f"the model's signature is damaged: {error!r}") from None

    def flatten(self, value: Any, leaves: list[Any], where: str) -> None:
        if self.type is None:
            leaves.append(value)
            return
        for child, (label, part) in zip(self.children, self._parts(value, where), strict=True):
            child.flatten(part, leaves, f"{where}[{label!r}]")

    def _parts(self, value: Any, where: str) -> list[tuple[Any, Any]]:
        if self.keys is None:
            if not isinstance(value, Sequence) or len(value) != len(self.children):
                raise Error(f"{where} must be a sequence of {len(self.children)}")
            return list(enumerate(value))
        if isinstance(value, Mapping):
            if set(value) == set(self.keys):
                return [(key, value[key]) for key in self.keys]
        elif all(hasattr(value, str(key)) for key in self.keys):
            return [(key, getattr(value, key)) for key in self.keys]
        raise Error(f"{where} must have the entries {self.keys}")

    def unflatten(self, leaves: Iterator[Any]) -> Any:
        if self.type is None:
            return next(leaves)
        parts = [child.unflatten(leaves) for child in self.children]
        if self.type in _SEQUENCES:
            return _SEQUENCES[self.type](parts)
        if self.type not in _MAPPINGS and (own := self._own_type(parts)) is not None:
            return own
        if self.keys is None:
            return self._tuple(*parts) if self._tuple else tuple(parts)
        return _MAPPINGS.get(self.type, dict)(zip(self.keys, parts, strict=True))

    def _own_type(self, parts: list[Any]) -> Any:
        """The model's own result class, if this process has registered it with PyTorch."""
        pytree = sys.modules.get("torch.utils._pytree")
        if pytree is None or self.type == "collections.defaultdict":
            return None
        known = pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE
        if self.type == _NAMEDTUPLE:
            return known[self._context](*parts) if self._context in known else None
        if self.type not in known:
            return None
        decode = pytree.SUPPORTED_SERIALIZED_TYPES[known[self.type]].from_dumpable_context
        context = (decode or json.loads)(self._context)
        return pytree.SUPPORTED_NODES[known[self.type]].unflatten_fn(parts, context)


def _keys_in(context: Any, length: int) -> list[Any] | None:
    """The keys of a dict, a defaultdict, a transformers output or a dataclass."""
    keys = json.loads(context) if isinstance(context, str) and context[:1] == "[" else context
    if isinstance(keys, dict):
        keys = keys.get("dict_context")
    if isinstance(keys, list) and keys and isinstance(keys[0], list):
        keys = keys[0]
    return keys if isinstance(keys, list) and len(keys) == length else None

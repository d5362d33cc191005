"""Any decoder of `transformers` as one exported step, with its caches as inputs."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers import Cache

from .._core import Error, UnsupportedError
from .._export import save_exported
from ._kinds import check_model

_MOST_TOKENS = 512  # in one step
_LONGEST_REHEARSAL = 2048
_MOST_ELEMENTS = 2**31 - 1

RowsOf = Callable[[int, Any], Any]


class _RowCache(Cache):
    """Each layer has one matrix, with a position's keys and values side by side in a row."""

    is_compileable = True

    def __init__(self, rows_of: RowsOf, position: Any, length: int) -> None:
        super().__init__(layers=[])
        self._rows_of = rows_of
        self._position = position
        self._length = length

    def update(self, keys: Any, values: Any, layer_idx: int, *_: Any, **__: Any) -> tuple[Any, Any]:
        parts = [part[0].transpose(0, 1) for part in (keys, values)]
        new = torch.cat([part.flatten(1) for part in parts], 1)
        rows = self._rows_of(layer_idx, new)
        rows.index_copy_(0, torch.arange(new.shape[0], device=new.device) + self._position, new)
        halves = rows.split([part.shape[1:].numel() for part in parts], 1)
        keys, values = (
            half.unflatten(1, part.shape[1:]).transpose(0, 1)[None]
            for half, part in zip(halves, parts, strict=True)
        )
        return keys, values

    def get_seq_length(self, layer_idx: int = 0) -> Any:
        return self._position

    def get_mask_sizes(self, *_: Any, **__: Any) -> tuple[int, int]:
        return self._length, 0

    def get_max_length(self, *_: Any, **__: Any) -> int:
        return self._length


def _last_logits(model: Any, ids: Any, position: Any, cache: _RowCache) -> Any:
    positions = (torch.arange(ids.shape[1], device=ids.device) + position)[None]
    wishes = {"position_ids": positions, "logits_to_keep": 1}
    accepted = inspect.signature(model.forward).parameters
    extras = {name: value for name, value in wishes.items() if name in accepted}
    output = model(input_ids=ids, past_key_values=cache, use_cache=True, return_dict=True, **extras)
    return output.logits[0, -1].float()


class _Step(torch.nn.Module):
    def __init__(self, model: Any, layers: list[int]) -> None:
        super().__init__()
        self.model = model
        self.layers = layers

    def forward(self, ids: Any, position: Any, caches: list[Any]) -> Any:
        def rows_of(layer: int, _: Any) -> Any:
            return caches[self.layers.index(layer)]

        cache = _RowCache(rows_of, position.long(), caches[0].shape[0])
        return _last_logits(self.model, ids, position.long(), cache)


def _rehearse(model: Any, length: int) -> dict[int, Any]:
    """Checks a few tokens in steps against the model's own way, and returns the caches."""
    # A model that takes its position from the length of the keys fails only with a long cache.
    length = min(max(length, 8), _LONGEST_REHEARSAL)
    size = model.get_input_embeddings().num_embeddings
    ids = (torch.arange(1, 7, device=model.device) * 37 % size)[None]
    caches: dict[int, Any] = {}

    def rows_of(layer: int, new: Any) -> Any:
        return caches.setdefault(layer, new.new_zeros(length, new.shape[1]))

    for start, end in ((0, 3), (3, 5), (5, 6)):
        position = torch.tensor(start, device=model.device)
        stepped = _last_logits(
            model, ids[:, start:end], position, _RowCache(rows_of, position, length)
        )
    whole = model(input_ids=ids, use_cache=False, return_dict=True).logits[0, -1].float()
    allowed = 1e-3 if model.dtype == torch.float32 else 0.1
    if not caches or (stepped - whole).norm() > allowed * whole.norm():
        raise ValueError("it gives other logits with a cache than without")
    return caches


def _reachable_length(model: Any, wanted: int) -> int:
    """A table of positions ends where the configuration says. Rotary ones go on."""
    config = model.config.get_text_config()
    limit = getattr(config, "max_position_embeddings", None) or wanted
    if wanted <= limit:
        return wanted
    tables = [m.num_embeddings for m in model.modules() if isinstance(m, torch.nn.Embedding)]
    tables.remove(model.get_input_embeddings().num_embeddings)
    rotary = getattr(config, "rope_parameters", None) is not None
    return wanted if rotary and limit not in tables else int(limit)


@contextmanager
def _for_inference(model: Any) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            yield
    except (Error, MemoryError):
        raise
    except Exception as cause:
        reason = str(cause).strip().partition("\n")[0]
        raise UnsupportedError(
            f"{type(model).__name__} cannot run as a decoder with a fixed cache: {reason}"
        ) from cause
    finally:
        for module, training in modes:
            module.training = training


def _example_cache(like: Any, length: int) -> Any:
    if length * like.shape[1] > _MOST_ELEMENTS:
        raise Error(
            f"max_length is {length}, so a layer's cache would not fit: it would have "
            f"{length * like.shape[1]} elements ({length * like[0].nbytes / 1e6:.0f} MB), "
            f"and the limit is {_MOST_ELEMENTS}"
        )
    return like.new_empty(length, like.shape[1])  # Its pages are never touched.


def export_step(model: Any, max_length: int, path: Path) -> None:
    check_model(model)
    with _for_inference(model):
        length = _reachable_length(model, max_length)
        caches = _rehearse(model, length)
        ids = torch.zeros(1, 2, dtype=torch.int64, device=model.device)
        position = torch.zeros((), dtype=torch.int32, device=model.device)
        examples = [_example_cache(cache, length) for cache in caches.values()]
        tokens = torch.export.Dim("tokens", min=1, max=min(_MOST_TOKENS, length - 1))
        exported = torch.export.export(
            _Step(model, list(caches)),
            (ids, position, examples),
            dynamic_shapes=({1: tokens}, None, [None] * len(examples)),
        )
    save_exported(exported, path, bare=True)

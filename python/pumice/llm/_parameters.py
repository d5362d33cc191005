"""The lazy tensors of a model as parameters of its export, one for each source."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch._subclasses import FakeTensorMode

from ._weights import Lazy, Recipe, Source, replay, sources_of

Slot = tuple[Any, str]  # a module, and the name of one of its parameters or buffers


def tensors_in(model: Any) -> dict[Slot, Any]:
    return {
        (module, name): tensor
        for module in model.modules()
        for name, tensor in (module._parameters | module._buffers).items()
        if tensor is not None
    }


@contextmanager
def holding(tensors: dict[Slot, Any]) -> Iterator[None]:
    """Gives modules other tensors for a while. A name that is new becomes a parameter's."""
    with ExitStack() as stack:
        for (module, name), tensor in tensors.items():
            table = module._buffers if name in module._buffers else module._parameters
            stack.enter_context(mock.patch.dict(table, {name: tensor}))
        yield


class Parameters:
    def __init__(self, model: Any) -> None:
        tensors = tensors_in(model).items()
        self._recipes = {slot: x.recipe for slot, x in tensors if isinstance(x, Lazy)}
        self._slots: dict[Source, Slot] = {}
        for (module, name), recipe in self._recipes.items():
            is_plain = isinstance(recipe, Source) and name in module._parameters
            for i, source in enumerate(sources_of(recipe)):
                self._slots.setdefault(source, (module, name if is_plain else f"{name}_part{i}"))
        with FakeTensorMode():
            self._fakes = {
                source: torch.nn.Parameter(torch.empty(source.shape, dtype=source.dtype), False)
                for source in self._slots
            }

    def registered(self) -> Any:
        """A context in which the model has the sources, as fake tensors, and nothing lazy."""
        fakes = {slot: self._fakes[source] for source, slot in self._slots.items()}
        return holding(dict.fromkeys(self._recipes) | fakes)

    def in_use(self) -> Any:
        """A context within that one, in which the model has its weights again, made from them."""
        return holding({slot: self.replayed(recipe) for slot, recipe in self._recipes.items()})

    def recipe(self, module: Any, name: str) -> Recipe | None:
        return self._recipes.get((module, name))

    def replayed(self, recipe: Recipe) -> Any:
        return replay(recipe, lambda source: getattr(*self._slots[source]))

    def sources_among(self, state_dict: dict[str, Any]) -> dict[str, Source]:
        sources = {id(fake): source for source, fake in self._fakes.items()}
        return {name: sources[id(x)] for name, x in state_dict.items() if id(x) in sources}

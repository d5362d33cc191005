"""Making `transformers` call the operators of a step, for as long as a context lasts."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any
from unittest import mock

import torch
from transformers import masking_utils
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from ._experts import experts_forward, is_experts
from ._parameters import Parameters
from ._recurrences import REPLACEMENTS


def _shared_functions(model: Any) -> Iterator[tuple[Any, str]]:
    for name in {type(module).__module__ for module in model.modules()}:
        file = sys.modules.get(name)
        yield from ((file, function) for function in REPLACEMENTS if hasattr(file, function))


@contextmanager
def _experts_by(model: Any, implementation: str) -> Iterator[None]:
    configs = {id(module.config): module.config for module in model.modules() if is_experts(module)}
    with ExitStack() as stack:
        for config in configs.values():
            setting = "_experts_implementation_internal"
            stack.enter_context(mock.patch.object(config, setting, implementation, create=True))
        yield


@contextmanager
def _attention_with_sinks(operators: Any) -> Iterator[None]:
    masks = masking_utils.ALL_MASK_ATTENTION_FUNCTIONS
    eager_mask, get_interface = masks["eager"], ALL_ATTENTION_FUNCTIONS.get_interface
    boolean_forms: dict[Any, Callable[[], Any]] = {}

    def additive_mask(*args: Any, **kwargs: Any) -> Any:
        mask = eager_mask(*args, **kwargs)
        unskipped = kwargs | {"allow_is_causal_skip": False}
        boolean_forms[mask] = cache(partial(masking_utils.sdpa_mask, *args, **unskipped))
        return mask

    def with_sinks(
        _: Any, query: Any, key: Any, value: Any, attention_mask: Any, **kwargs: Any
    ) -> tuple[Any, None]:
        mask = boolean_forms.get(attention_mask, lambda: attention_mask)()
        scale = kwargs.get("scaling") or query.shape[-1] ** -0.5
        result = operators.sink_attention(query, key, value, mask, kwargs["s_aux"], scale)
        return result.transpose(1, 2).contiguous(), None

    def interface(*choice: Any, **named: Any) -> Callable[..., Any]:
        own = get_interface(*choice, **named)
        return lambda *args, **kwargs: (own if kwargs.get("s_aux") is None else with_sinks)(
            *args, **kwargs
        )

    with (
        mock.patch.dict(masks._local_mapping, eager=additive_mask),
        mock.patch.object(ALL_ATTENTION_FUNCTIONS, "get_interface", interface),
    ):
        yield


@contextmanager
def calling(operators: Any, model: Any, parameters: Parameters | None = None) -> Iterator[None]:
    experts = partial(experts_forward, operators, parameters)
    with ExitStack() as stack:
        for file, name in _shared_functions(model):
            replacement = partial(REPLACEMENTS[name], operators)
            stack.enter_context(mock.patch.object(file, name, replacement))
        stack.enter_context(mock.patch.dict(ALL_EXPERTS_FUNCTIONS._local_mapping, pumice=experts))
        stack.enter_context(_experts_by(model, "pumice"))
        stack.enter_context(_attention_with_sinks(operators))
        # Checking a distribution's arguments branches on data.
        distribution = torch.distributions.Distribution
        stack.enter_context(mock.patch.object(distribution, "_validate_args", False))
        yield


@contextmanager
def in_plain_torch(model: Any, tokens: int) -> Iterator[None]:
    """The model's own code, without optional kernels and without padding to a large chunk."""

    def in_one_chunk(function: Any, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs | {"chunk_size": tokens})

    with ExitStack() as stack:
        for file, name in _shared_functions(model):
            function = inspect.unwrap(getattr(file, name))
            if "chunk_size" in inspect.signature(function).parameters:
                function = partial(in_one_chunk, function)
            stack.enter_context(mock.patch.object(file, name, function))
        stack.enter_context(_experts_by(model, "eager"))
        yield

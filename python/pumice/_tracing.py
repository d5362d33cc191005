"""What a model's Python code asks about sizes and strides while it is exported.

Export assumes that no dynamic size is 0 or 1, and that strides are always the example's. It takes
such branches without a guard, and so its graph alone does not show them.
"""

import contextlib
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ._recurrent import of_any_length

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_LAYOUT_METHODS = ("stride", "storage_offset", "is_contiguous")

# The classes of PyTorch are patched for one export at a time.
patching = threading.RLock()


@dataclass
class Questions:
    comparisons: list[tuple[Callable[[Any, Any], Any], Any, Any]] = field(default_factory=list)
    layout: set[str] = field(default_factory=set)  # the methods that were called


def _is_model_code(frame: Any) -> bool:
    while frame.f_globals.get("__name__") == "torch":  # As in SymInt.__bool__, which compares.
        frame = frame.f_back
    module: str = frame.f_globals.get("__name__", "")
    return module.startswith("torch.nn.") or not module.startswith(("torch.", "sympy."))


def pooling_any_size() -> contextlib.AbstractContextManager[Any]:
    """For a pooling's size, torch 2.11 branches on a remainder in vain, and that leaves a guard."""
    from unittest import mock

    return mock.patch("torch._meta_registrations.div_rtn", operator.floordiv, create=True)


@contextlib.contextmanager
def noting_questions() -> Iterator[Questions]:
    """It also keeps contiguous() in the graph, which export drops if the example needs none."""
    from unittest import mock

    import torch
    import torch._dynamo  # It lists the methods of tensors when it is imported.

    questions = Questions()
    thread = threading.get_ident()

    def watched(owner: Any, name: str, after: Callable[..., Any]) -> Any:
        original = getattr(owner, name)

        def method(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if torch.compiler.is_dynamo_compiling() or threading.get_ident() != thread:
                return result
            return (
                after(name, result, *args, **kwargs) if _is_model_code(sys._getframe(1)) else result
            )

        method.__name__ = name
        return mock.patch.object(owner, name, method)

    def compared(name: str, result: Any, a: Any, b: Any) -> Any:
        if isinstance(result, (bool, torch.SymBool)):
            questions.comparisons.append((getattr(operator, name), a, b))
        return result

    def asked(name: str, result: Any, *_: Any, **__: Any) -> Any:
        questions.layout.add(name)
        return result

    def kept(_: str, result: Any, tensor: Any, **how: Any) -> Any:
        if result is not tensor or not isinstance(tensor, torch._subclasses.FakeTensor):
            return result
        # Without the alias, the graph would use the result wherever the model uses the operand.
        return torch.ops.aten.contiguous.default(torch.ops.aten.alias.default(tensor), **how)

    with patching, pooling_any_size(), of_any_length(), contextlib.ExitStack() as patches:
        for number in (torch.SymInt, torch.SymFloat):
            for name in _COMPARISONS:
                patches.enter_context(watched(number, f"__{name}__", compared))
        for name in _LAYOUT_METHODS:
            patches.enter_context(watched(torch.Tensor, name, asked))
        patches.enter_context(watched(torch.Tensor, "contiguous", kept))
        yield questions

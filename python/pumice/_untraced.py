"""Keeps `torch.compile` out of Pumice's own Python.

At a graph break an operator runs eagerly, and Dynamo would compile each frame that it then enters.
"""

import functools
import sys
from types import FunctionType
from typing import Any, TypeVar

Function = TypeVar("Function")


def untraced(function: Function) -> Function:
    """As `torch.compiler.disable`, but it neither imports Dynamo nor slows a call.

    It marks the function itself, which must be Pumice's, and acts once torch is imported.
    """
    inner: Any = function.func if isinstance(function, functools.partial) else function
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(inner, FunctionType):
        frames = torch._C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(inner.__code__, frames._FrameExecStrategy(skip, skip))
        vars(inner)["_torchdynamo_disable"] = True
    return function


def constant(function: Function) -> Function:
    """As `torch.compiler.assume_constant_result`: Dynamo calls it once, and breaks no graph."""
    vars(untraced(function))["_dynamo_marked_constant"] = True
    del vars(function)["_torchdynamo_disable"]
    return function

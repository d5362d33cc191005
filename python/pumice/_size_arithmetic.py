"""Arithmetic on sizes that PyTorch exports but cannot save, in terms of what it can."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any


def _formulas(call: Callable[..., Any]) -> dict[Any, Callable[[Any], Any]]:
    """`call(function, *arguments)` adds a node."""
    import torch

    def rounded(step: int, x: Any) -> Any:
        whole = call(math.trunc, x)
        short = call(operator.lt if step > 0 else operator.gt, whole, x)
        return call(torch.sym_ite, short, call(operator.add, whole, step), whole)

    return {
        math.ceil: functools.partial(rounded, 1),
        math.floor: functools.partial(rounded, -1),
        operator.abs: lambda x: call(torch.sym_max, x, call(operator.neg, x)),
        torch.sym_sum: functools.partial(functools.reduce, functools.partial(call, operator.add)),
    }


def make_saveable(graph: Any) -> None:
    def call(function: Any, *arguments: Any) -> Any:
        added = graph.call_function(function, arguments)
        values = [x.meta["val"] if hasattr(x, "meta") else x for x in arguments]
        added.meta = node.meta | {"val": function(*values)}
        return added

    formulas = _formulas(call)
    for node in list(graph.nodes):
        if node.target in formulas and node.op == "call_function":
            with graph.inserting_before(node):
                result = formulas[node.target](*node.args)
            # The node stays, since the signature may name it and later sizes are in its terms.
            node.target, node.args = operator.mul, (result, 1)

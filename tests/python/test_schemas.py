"""The registry's schemas are written by hand, and .pt2 files leave defaults out."""

import ast

import torch

from pumice import _core

# Defaults that are enumerators in PyTorch's schemas. For a dtype, None stands for the default.
ENUMERATORS = {"memory_format": {"contiguous_format": 0}, "dtype": {None: 4}}


def agrees(text, argument):
    name, equals, default = text.partition("=")
    if name != argument.name or bool(equals) != argument.has_default_value():
        return False
    if not equals:
        return True
    ours, theirs = ast.literal_eval(default), argument.default_value
    if isinstance(theirs, list) and theirs:
        # One entry stands for as many as there are axes.
        ours = ours if isinstance(ours, list) else [ours]
        return ours == theirs or ours * len(theirs) == theirs
    return ours == theirs or (theirs is not None and ENUMERATORS.get(name, {}).get(ours) == theirs)


def test_parameters_have_pytorchs_names_order_and_defaults():
    schemas = {name: p for name, p in _core.operators().items() if name.startswith("aten.")}
    assert len(schemas) > 300
    wrong = []
    for name, parameters in schemas.items():
        _, packet, overload = name.split(".")
        op = getattr(getattr(torch.ops.aten, packet, None), overload, None)
        if op is None:
            wrong.append(f"PyTorch has no {name}")
            continue
        arguments = op._schema.arguments
        if len(parameters) != len(arguments) or not all(map(agrees, parameters, arguments)):
            wrong.append(f"({', '.join(parameters)}) should be {op._schema}")
    assert not wrong, "\n".join(wrong)

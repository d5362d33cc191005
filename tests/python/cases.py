"""Many small comparisons with PyTorch in one graph, since exporting takes longer than running."""

import inspect
import tempfile
from pathlib import Path

import torch
from checks import assert_same

import pumice
from pumice._tracing import pooling_any_size


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(inputs)


def load_plain(model, args, dynamic_shapes=None, **options):
    """Loads a plain export, so that an operator cannot pass by being decomposed."""
    with tempfile.TemporaryDirectory() as folder, pooling_any_size():
        path = Path(folder) / "model.pt2"
        torch.export.save(torch.export.export(model, args, dynamic_shapes=dynamic_shapes), path)
        return pumice.load(path, **options)


def check_each(inputs, *cases, then=(), dynamic=None, tolerance=None, **options):
    """Each case takes the inputs that its parameters name. `then` has more inputs to run."""
    names = [[n for n in inspect.signature(case).parameters if n in inputs] for case in cases]
    model = Module(lambda given: [f(*map(given.get, n)) for f, n in zip(cases, names, strict=True)])
    shapes = dynamic and ({name: dynamic.get(name) for name in inputs},)
    program = load_plain(model, (inputs,), shapes, **options)
    failures = []
    for changes in ({}, *then):
        given = inputs | changes
        with torch.no_grad():
            expected = model(given)
        for case, got, want in zip(cases, program(given), expected, strict=True):
            try:
                assert_same(got, want, tolerance)
            except AssertionError as error:
                failures.append(f"line {case.__code__.co_firstlineno}: {error}"[:400])
    assert not failures, "\n".join(failures)
    return program


def sample(dtype, *shape):
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    return (torch.randn(shape) * (1 if dtype.is_floating_point else 20)).to(dtype)

import copy
import tempfile
from pathlib import Path

import torch
from checks import WHOLE_MODEL, assert_same

import pumice


def load_plain_export(model, args, kwargs=None, dynamic_shapes=None, **options):
    """A program from what torch.export.save writes, with no help from pumice.export."""
    exported = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)
    with tempfile.TemporaryDirectory() as folder:
        torch.export.save(exported, Path(folder) / "model.pt2")
        return pumice.load(Path(folder) / "model.pt2", **options)


def check_plain_export(model, *args, **kwargs):
    program = load_plain_export(model.eval(), args, kwargs)
    with torch.no_grad():
        expected = model(*copy.deepcopy(args), **kwargs)
    assert_same(program(*args, **kwargs), expected, WHOLE_MODEL)
    return program

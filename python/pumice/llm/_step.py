"""Any decoder of `transformers` as one exported step, whose memory is in custom operators."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from .._core import Error, UnsupportedError
from .._tracing import patching
from . import _exporting
from ._forward import Forward
from ._kinds import check_model, text_side
from ._operators import OPERATORS
from ._parameters import Parameters
from ._rehearsal import rehearse
from ._rope import unscaled_length
from ._weights import Source

_MOST_TOKENS = 512  # in one step


class _Step(torch.nn.Module):
    """The size of each span is the number of rows that attention gets, with one of `windows`."""

    def __init__(
        self, model: Any, parameters: Parameters, layer_windows: list[int], windows: list[int]
    ) -> None:
        super().__init__()
        self.model = model
        self._lazy = parameters
        self._forward = Forward(model, layer_windows, parameters)
        self._windows = windows

    def forward(self, ids: Any, position: Any, spans: list[Any]) -> Any:
        lengths = {window: x.shape[0] for window, x in zip(self._windows, spans, strict=True)}
        with self._lazy.in_use():
            return self._forward(OPERATORS, ids, position, lengths)[0]


def _longest(model: Any) -> int | None:
    """A table of positions ends where the configuration says. Rotary ones go on."""
    config = model.config.get_text_config()
    limit = getattr(config, "max_position_embeddings", None) or None
    tokens = model.get_input_embeddings()
    tables = [m for m in text_side(model) if isinstance(m, torch.nn.Embedding) and m is not tokens]
    is_rotary = getattr(config, "rope_parameters", None) is not None
    if is_rotary and all(table.num_embeddings != limit for table in tables):
        return unscaled_length(model)
    return limit


def _stop_ids(model: Any) -> list[int]:
    ids = model.generation_config.eos_token_id
    return [] if ids is None else [ids] if isinstance(ids, int) else list(ids)


def _whereabouts(sources: dict[str, Source]) -> dict[str, Any]:
    files: dict[Any, int] = {}
    weights = {
        label: {
            "format": source.format,
            "pieces": [
                [files.setdefault(os.fspath(path), len(files)), int(offset), int(size)]
                for path, offset, size in source.pieces
            ],
        }
        for label, source in sources.items()
    }
    return {"files": [os.path.abspath(path) for path in files], "weights": weights}


@contextmanager
def _for_inference(model: Any) -> Iterator[None]:
    try:
        with ExitStack() as stack, torch.no_grad():
            # Running a model and exporting it both leave traces in these.
            for module in model.modules():
                for table in (vars(module), module._buffers, module._forward_hooks):
                    stack.enter_context(mock.patch.dict(table))
            model.eval()
            yield
    except (Error, MemoryError):
        raise
    except Exception as cause:
        reason = str(cause).strip().partition("\n")[0]
        raise UnsupportedError(
            f"{type(model).__name__} cannot run as a decoder with a fixed cache: {reason}"
        ) from cause


def trace_step(model: Any) -> tuple[Any, dict[str, Source]]:
    """The exported program, and the source of each of its parameters that has no data."""
    check_model(model)
    with patching, _for_inference(model):
        layer_windows, windows = rehearse(model)
        ids = torch.zeros(1, 2, dtype=torch.int64, device=model.device)
        position = torch.zeros((), dtype=torch.int32, device=model.device)
        spans = [ids.new_zeros(11 + i, dtype=torch.uint8) for i in range(len(windows))]
        tokens = torch.export.Dim("tokens", min=1, max=_MOST_TOKENS)
        lengths = [{0: torch.export.Dim(f"span{window}", min=2)} for window in windows]
        parameters = Parameters(model)
        with parameters.registered():
            step = _Step(model, parameters, layer_windows, windows)
            exported = _exporting.export(step, (ids, position, spans), ({1: tokens}, None, lengths))
    return exported, parameters.sources_among(exported.state_dict)


def export_step(model: Any, path: Path) -> dict[str, Any]:
    """Writes the archive, and returns what else the core needs to know."""
    exported, sources = trace_step(model)
    _exporting.save(exported, path)
    return {"stop_ids": _stop_ids(model), "longest": _longest(model), **_whereabouts(sources)}

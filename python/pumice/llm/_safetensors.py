"""The tensors of safetensors files as lazy weights. Only the headers are read."""

import json
import os
from typing import Any

import torch
from safetensors import safe_open

from ._weights import BLOCKS_THEN_SCALES, NeedsDataError, Source, lazy

_DTYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "I8": torch.int8,
    "I16": torch.int16,
    "I32": torch.int32,
    "I64": torch.int64,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
}
_MXFP4_BLOCK = 32


def _sources_in(path: str) -> dict[str, Source]:
    with safe_open(path, framework="numpy"):  # It checks the offsets against shapes and the size.
        pass
    with open(path, "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    header.pop("__metadata__", None)
    sources = {}
    for name, entry in header.items():
        if entry["dtype"] not in _DTYPES:
            raise NeedsDataError(f"{name} has the type {entry['dtype']}")
        begin, end = entry["data_offsets"]
        piece = (path, start + begin, end - begin)
        sources[name] = Source((piece,), entry["shape"], _DTYPES[entry["dtype"]])
    return sources


def _mxfp4_experts(name: str, blocks: Source, scales: Source | None) -> Any:
    if (
        scales is None
        or len(scales.shape) != 3
        or blocks.shape != (*scales.shape, _MXFP4_BLOCK // 2)
        or {blocks.dtype, scales.dtype} != {torch.uint8}
    ):
        raise ValueError(f"{name}_blocks and {name}_scales are not a pair in MXFP4")
    experts, rows, count = scales.shape
    shape = (experts, rows, count * _MXFP4_BLOCK)
    source = Source(blocks.pieces + scales.pieces, shape, torch.bfloat16, BLOCKS_THEN_SCALES)
    return lazy(source).transpose(1, 2)


def lazy_state_dict(paths: list[str], is_mxfp4: bool) -> dict[str, Any]:
    sources: dict[str, Source] = {}
    for path in paths:
        sources |= _sources_in(os.path.abspath(path))
    packed = [x.removesuffix("_blocks") for x in sources if is_mxfp4 and x.endswith("_blocks")]
    experts = {
        name: _mxfp4_experts(
            name, sources.pop(f"{name}_blocks"), sources.pop(f"{name}_scales", None)
        )
        for name in packed
    }
    return {name: lazy(source) for name, source in sorted(sources.items())} | experts

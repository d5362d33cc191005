"""Reading and checking the header of a GGUF file: its metadata, and where its tensors lie."""

import itertools
import math
import mmap
import os
import re
import struct
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._core import Error, UnsupportedError

FilePath = str | os.PathLike[str]


class TensorType(NamedTuple):
    name: str
    block_length: int
    block_bytes: int


TYPES = {
    0: TensorType("F32", 1, 4),
    1: TensorType("F16", 1, 2),
    30: TensorType("BF16", 1, 2),
    8: TensorType("Q8_0", 32, 34),
    2: TensorType("Q4_0", 32, 18),
    3: TensorType("Q4_1", 32, 20),
    6: TensorType("Q5_0", 32, 22),
    7: TensorType("Q5_1", 32, 24),
    10: TensorType("Q2_K", 256, 84),
    11: TensorType("Q3_K", 256, 110),
    12: TensorType("Q4_K", 256, 144),
    13: TensorType("Q5_K", 256, 176),
    14: TensorType("Q6_K", 256, 210),
    20: TensorType("IQ4_NL", 32, 18),
    23: TensorType("IQ4_XS", 256, 136),
    39: TensorType("MXFP4", 32, 17),
}

_MAGIC = b"GGUF"
_LOOK_ALIKES = {
    (b"version https://git-lfs",): "it is a Git LFS pointer; fetch the file with `git lfs pull`",
    (b"<!doctype", b"<html"): "it is an HTML page, not the download that the page offers",
    (b"lmgg", b"fmgg", b"tjgg"): "it has the GGML format that came before GGUF",
}
_NOT_MODELS = {
    "adapter": "a LoRA adapter",
    "mmproj": "a multimodal projector (mmproj)",
    "clip": "a multimodal projector (mmproj)",
    "imatrix": "an importance matrix",
}
_PART = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5})(\.gguf)", re.IGNORECASE | re.DOTALL)

# The types of metadata: scalars by their `struct` codes, strings and arrays.
_SCALARS = {
    0: "B",
    1: "b",
    2: "H",
    3: "h",
    4: "I",
    5: "i",
    6: "f",
    7: "?",
    10: "Q",
    11: "q",
    12: "d",
}
_STRING, _ARRAY = 8, 9

# Far above any real model's, so that a damaged count in a large file costs little.
_MAX_HEADER_BYTES = 2**28
_MAX_ARRAY_ELEMENTS = 2**23
_MAX_ENTRIES = 2**16
_MAX_NESTING = 4


@dataclass(frozen=True)
class Entry:
    """A tensor: `size` bytes at `offset` in the file `path`. The shape is in PyTorch's order."""

    name: str
    path: str
    offset: int
    size: int
    shape: tuple[int, ...]
    type: str


@dataclass(frozen=True)
class GgufFile:
    metadata: dict[str, Any]
    tensors: dict[str, Entry]
    paths: list[str]

    def error(self, cause: str) -> Error:
        return Error(_message(self.paths[0], cause))

    def unsupported(self, cause: str) -> UnsupportedError:
        return UnsupportedError(_message(self.paths[0], cause))


def _message(path: str, cause: str) -> str:
    return f"cannot load {path}: {cause}"


def quoted(value: object) -> str:
    """Something from a file, fit for a message of one line."""
    text = repr(value[:100] if isinstance(value, str | list) else value)
    return text if len(text) <= 80 else f"{text[:77]}..."


class _Header:
    def __init__(self, path: str, data: mmap.mmap) -> None:
        self._path, self._data = path, data
        self._end = min(len(data), _MAX_HEADER_BYTES)
        self._elements_left = _MAX_ARRAY_ELEMENTS
        self._offset = len(_MAGIC)

    def _error(self, cause: str) -> Error:
        return Error(_message(self._path, cause))

    def _unsupported(self, cause: str) -> Error:
        return UnsupportedError(_message(self._path, cause))

    def _overrun(self) -> Error:
        return self._error("it is cut off or damaged: its header does not end within the file")

    def _skip(self, size: int) -> int:
        start, self._offset = self._offset, self._offset + size
        if self._offset > self._end:
            raise self._overrun()
        return start

    def _unpack(self, codes: str) -> tuple[Any, ...]:
        return struct.unpack_from(f"<{codes}", self._data, self._skip(struct.calcsize(f"<{codes}")))

    def _strings(self, count: int) -> list[str]:
        # A vocabulary has hundreds of thousands, so this loop calls no methods of its own.
        data, offset, end = self._data, self._offset, self._end
        length_at = struct.Struct("<Q").unpack_from
        strings = []
        for _ in range(count):
            start = offset + 8
            if start > end or (offset := start + length_at(data, offset)[0]) > end:
                raise self._overrun()
            strings.append(data[start:offset].decode("utf-8", "replace"))
        self._offset = offset
        return strings

    def _values(self, key: str, type: int, count: int, depth: int = 0) -> list[Any]:
        if type == _STRING:
            return self._strings(count)
        if type == _ARRAY:
            return [self._array(key, depth + 1) for _ in range(count)]
        if type not in _SCALARS:
            raise self._error(f"the key {quoted(key)} has the unknown value type {type}")
        return list(self._unpack(f"{count}{_SCALARS[type]}"))

    def _array(self, key: str, depth: int) -> list[Any]:
        type, count = self._unpack("IQ")
        self._elements_left -= count
        if self._elements_left < 0:
            raise self._error(f"the array {quoted(key)} claims {count} elements")
        if depth > _MAX_NESTING:
            raise self._error(f"the array {quoted(key)} is nested too deeply")
        return self._values(key, type, count, depth)

    def _metadata(self, count: int) -> dict[str, Any]:
        metadata = {}
        for _ in range(count):
            (key,) = self._strings(1)
            if key in metadata:
                raise self._error(f"it has the key {quoted(key)} twice")
            (metadata[key],) = self._values(key, self._unpack("I")[0], 1)
        for key in ("general.type", "general.architecture"):
            if isinstance(kind := metadata.get(key), str) and kind in _NOT_MODELS:
                raise self._unsupported(f"it is {_NOT_MODELS[kind]}, not a language model")
        return metadata

    def _tensor(self) -> Entry:
        """Its offset still counts from the end of the header."""
        (name,) = self._strings(1)
        (rank,) = self._unpack("I")
        if not 1 <= rank <= 4:
            raise self._error(f"the tensor {quoted(name)} has {rank} dimensions")
        shape = self._unpack(f"{rank}Q")[::-1]
        number, offset = self._unpack("IQ")
        if number not in TYPES:
            known = ", ".join(type.name for type in TYPES.values())
            raise self._unsupported(
                f"the tensor {quoted(name)} has the type {_type_name(number)}; "
                f"supported are {known}"
            )
        type = TYPES[number]
        if 0 in shape:
            raise self._error(f"the tensor {quoted(name)} is empty")
        if shape[-1] % type.block_length:
            raise self._error(
                f"the tensor {quoted(name)} has rows of {shape[-1]}, "
                f"but a block of {type.name} has {type.block_length} weights"
            )
        size = math.prod(shape) // type.block_length * type.block_bytes
        return Entry(name, self._path, offset, size, shape, type.name)

    def read(self) -> tuple[dict[str, Any], list[Entry]]:
        version, tensor_count, key_count = self._unpack("IQQ")
        if version in (2 << 24, 3 << 24):
            raise self._unsupported("it is big-endian")
        if version not in (2, 3):
            raise self._unsupported(f"it has GGUF version {version}; supported are 2 and 3")
        if max(tensor_count, key_count) > _MAX_ENTRIES:
            raise self._error(f"it claims {tensor_count} tensors and {key_count} keys")
        metadata = self._metadata(key_count)
        alignment = metadata.get("general.alignment", 32)
        if type(alignment) is not int or alignment < 1 or alignment.bit_count() != 1:
            raise self._error(f"its alignment is {quoted(alignment)}, not a power of two")
        tensors = [self._tensor() for _ in range(tensor_count)]
        start = self._offset + -self._offset % alignment
        entries = [replace(entry, offset=start + entry.offset) for entry in tensors]
        self._check_places(sorted(entries, key=lambda entry: entry.offset), alignment)
        return metadata, entries

    def _check_places(self, entries: list[Entry], alignment: int) -> None:
        for entry in entries:
            if entry.offset % alignment:
                raise self._error(f"the tensor {quoted(entry.name)} is not aligned to {alignment}")
        for first, second in itertools.pairwise(entries):
            if first.offset + first.size > second.offset:
                raise self._error(
                    f"the tensors {quoted(first.name)} and {quoted(second.name)} overlap"
                )
        if entries and (end := entries[-1].offset + entries[-1].size) > len(self._data):
            raise self._error(f"it is cut off: it has {len(self._data):,} bytes of {end:,}")


def _type_name(number: int) -> str:
    try:
        import gguf

        return str(gguf.GGMLQuantizationType(number).name)
    except (ImportError, ValueError):
        return f"number {number}"


def _read_part(path: str) -> tuple[dict[str, Any], list[Entry]]:
    if not os.path.isfile(path):
        raise Error(_message(path, "there is no such file"))
    try:
        with open(path, "rb") as file:
            start = file.read(64)
            if start.startswith(_MAGIC):
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                    return _Header(path, data).read()
    except OSError as cause:
        raise Error(_message(path, cause.strerror or str(cause))) from cause
    for prefixes, description in _LOOK_ALIKES.items():
        if start.lstrip().lower().startswith(prefixes):
            raise Error(_message(path, description))
    raise Error(_message(path, "it is not a GGUF file" if start else "it is empty"))


def is_gguf(path: FilePath) -> bool:
    """Whether `path` is meant as a GGUF file, by its name or by its first bytes."""
    if os.fspath(path).lower().endswith(".gguf"):
        return not os.path.isdir(path)
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return file.read(len(_MAGIC)) == _MAGIC
    except OSError:
        return False


def parts_of(path: FilePath) -> list[str]:
    """The absolute paths of all parts of a split file, going by the name of any of them."""
    absolute = os.path.abspath(path)
    match = _PART.fullmatch(absolute)
    if not match or not 1 <= int(match[2]) <= int(match[3]):
        return [absolute]
    stem, _, count, suffix = match.groups()
    return [f"{stem}-{i + 1:05}-of-{count}{suffix}" for i in range(int(count))]


def _check_part(path: str, metadata: dict[str, Any], index: int, count: int) -> None:
    # A file that was merged from parts keeps these keys, with a count of 0.
    number, claimed = metadata.get("split.no", 0), metadata.get("split.count") or 1
    if type(number) is not int or type(claimed) is not int:
        raise Error(_message(path, "its keys split.no and split.count are not integers"))
    if (number, claimed) != (index, count):
        cause = f"it is part {number + 1} of {claimed}, but its name does not end in"
        raise Error(_message(path, f"{cause} -{number + 1:05}-of-{claimed:05}.gguf"))


def read(path: FilePath) -> GgufFile:
    """Reads the header of a file, or those of all parts given any part of a split file."""
    paths = parts_of(path)
    if os.path.isfile(path) and (lost := [part for part in paths if not os.path.isfile(part)]):
        raise Error(_message(os.fspath(path), f"its part {os.path.basename(lost[0])} is missing"))
    file = GgufFile({}, {}, paths)
    for index, part in enumerate(paths):
        metadata, entries = _read_part(part)
        _check_part(part, metadata, index, len(paths))
        if index == 0:
            file.metadata.update(metadata)
        elif metadata.get("split.tensors.count") != file.metadata.get("split.tensors.count"):
            raise file.error(f"its part {os.path.basename(part)} belongs to another model")
        for entry in entries:
            if file.tensors.setdefault(entry.name, entry) is not entry:
                raise file.error(f"it has the tensor {quoted(entry.name)} twice")
    expected = file.metadata.get("split.tensors.count")
    if len(paths) > 1 and expected != len(file.tensors):
        raise file.error(f"its parts have {len(file.tensors)} tensors of {quoted(expected)}")
    return file


def read_vector(file: GgufFile, name: str, length: int) -> list[float]:
    """The values of a small tensor that belongs in the configuration."""
    entry = file.tensors.get(name)
    if entry is None or (entry.type, entry.shape) != ("F32", (length,)):
        raise file.error(f"it lacks a tensor {name} of {length} F32 values")
    return [float(x) for x in np.fromfile(entry.path, "<f4", length, offset=entry.offset)]

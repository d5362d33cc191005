"""The header of a GGUF file is read rightly, or refused in one line."""

import re
import struct
import subprocess
import sys

import gguf
import numpy as np
import pytest
from gguf_files import CONVERTED, TYPES, finish, random_blocks

import pumice
from pumice.llm import _gguf
from tests.fuzz.gguf_reader import survives


def text(value):
    return struct.pack("<Q", len(value)) + value.encode()


def key(name, type, payload):
    return text(name) + struct.pack("<I", type) + payload


def tensor(name="w", shape=(32,), type=0, offset=0):
    return text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], type, offset)


def contents(keys=(), tensors=(), version=3, data=256):
    header = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(keys))
    header += b"".join([*keys, *tensors])
    return header + bytes(-len(header) % 32 + data)


_NESTED = struct.pack("<IQ", 9, 1)
REFUSALS = {
    "it is empty": b"",
    "not a GGUF file": b"PK\x03\x04",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00",
    "HTML page": b"\n<!DOCTYPE html><html>",
    "big-endian": b"GGUF" + struct.pack(">IQQ", 3, 1, 1),
    "version 1;": contents(version=1),
    "header does not end": contents([key("a", 8, struct.pack("<Q", 2**60))]),
    "claims 1099511627776 tensors": b"GGUF" + struct.pack("<IQQ", 3, 2**40, 0),
    "'a' claims 4294967296 elements": contents([key("a", 9, struct.pack("<IQ", 0, 2**32))]),
    "nested too deeply": contents([key("a", 9, _NESTED * 2000)]),
    "unknown value type 13": contents([key("a", 13, b"")]),
    "key 'a\\nb' twice": contents([key("a\nb", 0, b"1")] * 2),
    "alignment is 0": contents([key("general.alignment", 4, bytes(4))]),
    "alignment is 48": contents([key("general.alignment", 0, bytes([48]))]),
    "a LoRA adapter": contents([key("general.type", 8, text("adapter"))]),
    "(mmproj)": contents([key("general.architecture", 8, text("clip"))]),
    "has 5 dimensions": contents(tensors=[tensor(shape=(1,) * 5)]),
    "'w' is empty": contents(tensors=[tensor(shape=(0, 32))]),
    "'w' has the type IQ2_XXS": contents(tensors=[tensor(shape=(256,), type=16)]),
    "the type number 999": contents(tensors=[tensor(type=999)]),
    "rows of 128, but a block of Q4_K has 256": contents(tensors=[tensor(shape=(2, 128), type=12)]),
    "not aligned to 32": contents(tensors=[tensor(offset=4)]),
    "'v' and 'w' overlap": contents(tensors=[tensor(offset=96), tensor("v")]),
    "tensor 'w' twice": contents(tensors=[tensor(), tensor(offset=128)]),
    "cut off: it has 191 bytes of 192": contents(tensors=[tensor()], data=127),
    "cut off: it has 352 bytes": contents(tensors=[tensor(shape=(2**63, 2**63))]),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_bad_file_is_refused_in_one_line(cause, tmp_path):
    path = tmp_path / "bad.gguf"
    path.write_bytes(REFUSALS[cause])
    with pytest.raises(pumice.Error, match=rf"\Acannot load .*bad.gguf: .*{re.escape(cause)}.*\Z"):
        _gguf.read(path)


def test_version_2_is_read(tmp_path):
    (tmp_path / "old").write_bytes(contents(tensors=[tensor()], version=2))
    assert _gguf.read(tmp_path / "old").tensors["w"].offset == 64


def write_every_type(path, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    rng = np.random.default_rng(0)
    blocks = {type: random_blocks(type, (2, 3, 256), rng) for type in TYPES}
    for type, data in blocks.items():
        writer.add_tensor(type, data, raw_dtype=gguf.GGMLQuantizationType[type])
    return writer, blocks


def assert_holds(file, blocks):
    assert list(file.tensors) == list(blocks)
    for type, entry in file.tensors.items():
        assert (entry.name, entry.type, entry.shape) == (type, type, (2, 3, 256))
        stored = np.fromfile(entry.path, np.uint8, entry.size, offset=entry.offset)
        assert stored.tobytes() == blocks[type].tobytes()


def test_every_type_of_value_and_tensor(tmp_path):
    writer, blocks = write_every_type(tmp_path / "all.gguf")
    writer.add_custom_alignment(256)
    values = {
        f"{sign}int{bits}": 7 if sign else -7 for sign in ("u", "") for bits in (8, 16, 32, 64)
    }
    values |= {"float32": 0.5, "float64": 0.1, "bool": True, "string": "né", "array": [[1], [2, 3]]}
    for name, value in values.items():
        getattr(writer, f"add_{name}")(name, value)
    finish(writer)
    file = _gguf.read(tmp_path / "all.gguf")
    assert file.metadata == {"general.architecture": "llama", "general.alignment": 256, **values}
    assert_holds(file, blocks)


@pytest.mark.parametrize("type", TYPES)
def test_random_blocks_are_like_weights(type):
    blocks = random_blocks(type, (64, 512), np.random.default_rng(0))
    values = gguf.dequantize(blocks, gguf.GGMLQuantizationType[type])
    assert abs(values.mean()) < 0.003
    assert 0.014 < values.std() < 0.028


@pytest.fixture
def split(tmp_path):
    writer, blocks = write_every_type(tmp_path / "m.gguf", split_max_tensors=6)
    finish(writer)
    return sorted(tmp_path.iterdir()), blocks


def test_any_part_opens_a_split_file(split):
    parts, blocks = split
    assert len(parts) == 3
    for part in parts:
        file = _gguf.read(part)
        assert file.paths == _gguf.parts_of(part) == [str(one) for one in parts]
        assert file.metadata["general.architecture"] == "llama"
        assert_holds(file, blocks)


def test_missing_and_mismatched_parts_are_named(split, tmp_path):
    (first, second, third), _ = split
    renamed = second.rename(tmp_path / "renamed.gguf")
    with pytest.raises(pumice.Error, match=r"its part m-00002-of-00003\.gguf is missing"):
        _gguf.read(third)
    with pytest.raises(pumice.Error, match=r"renamed\.gguf: it is part 2 of 3"):
        _gguf.read(renamed)
    second.write_bytes(third.read_bytes())
    with pytest.raises(pumice.Error, match=r"00002-of-00003\.gguf: it is part 3 of 3"):
        _gguf.read(first)
    count = b"split.tensors.count\x05\0\0\0"
    second.write_bytes(renamed.read_bytes().replace(count + b"\x10", count + b"\x11"))
    with pytest.raises(pumice.Error, match=r"00002-of-00003\.gguf belongs to another model"):
        _gguf.read(first)


def test_what_counts_as_gguf(tmp_path):
    (tmp_path / "blob").write_bytes(contents())
    (tmp_path / "other").write_bytes(b"text")
    (tmp_path / "folder.gguf").mkdir()
    names = ["blob", "absent.gguf", "other", "absent", "folder.gguf"]
    assert [name for name in names if _gguf.is_gguf(tmp_path / name)] == names[:2]
    with pytest.raises(pumice.Error, match="no such file"):
        _gguf.read(tmp_path / "absent.gguf")


def test_checking_a_file_imports_neither_torch_nor_transformers():
    script = (
        "import sys; from pumice.llm import _gguf, _gguf_config;"
        "_gguf_config.check(_gguf.read(sys.argv[1]));"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, CONVERTED / "qwen35.gguf"], check=True)


def test_damaged_files_load_or_are_refused(tmp_path):
    loaded = [survives(i, tmp_path / "damaged.gguf", whole=i % 25 == 0) for i in range(2000)]
    assert 200 < sum(loaded) < 1800

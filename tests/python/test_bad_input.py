"""What cannot run gives a pumice.Error that names the cause."""

import gzip
import io
import pickle
import struct
import zipfile
from functools import partial

import numpy as np
import pytest
import torch
from cases import load_plain
from checks import assert_same
from torch import nn

import pumice


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model = nn.Linear(4, 2)
    path = tmp_path_factory.mktemp("bad_input") / "model.pt2"
    rows = torch.export.Dim("rows", min=1, max=8)
    pumice.export(model, (torch.randn(3, 4),), path, dynamic_shapes=({0: rows},))
    return model, path


def written(save, what, **options):
    file = io.BytesIO()
    save(what, file, **options)
    return file.getvalue()


def zipped(names, file):
    with zipfile.ZipFile(file, "w") as archive:
        for name in names:
            archive.writestr(name, b"")


def safetensors(header_bytes):
    return struct.pack("<Q", header_bytes) + b"{}".ljust(header_bytes)


def test_a_missing_file_or_folder(tmp_path):
    with pytest.raises(pumice.Error, match=r"absent\.pt2.*No such file"):
        pumice.load(tmp_path / "absent.pt2")
    with pytest.raises(pumice.Error, match=tmp_path.name):
        pumice.load(tmp_path)
    with pytest.raises(pumice.Error, match="cannot write"):
        pumice.export(nn.ReLU(), (torch.ones(1),), tmp_path / "absent" / "model.pt2")


EXPORT = r".*write it with pumice\.export\("
WEIGHTS = {"weight": torch.ones(2)}
FOREIGN = [
    ("empty", lambda: b""),
    ("not a .pt2" + EXPORT, lambda: b"some text"),
    ("pickle" + EXPORT, lambda: pickle.dumps({"a": 1})),
    ("checkpoint" + EXPORT, lambda: written(torch.save, WEIGHTS)),
    (
        "checkpoint" + EXPORT,
        lambda: written(torch.save, WEIGHTS, _use_new_zipfile_serialization=False),
    ),
    (
        "TorchScript" + EXPORT,
        lambda: written(torch.jit.save, torch.jit.trace(nn.Linear(2, 2), torch.ones(2))),
    ),
    ("ONNX" + EXPORT, lambda: b"\x08\x0a\x12\x07pytorch\x1a\x062.13.0"),
    ("GGUF" + EXPORT, lambda: b"GGUF\3\0\0\0" + bytes(16)),
    # The lengths of these headers read as the signatures of ONNX, pickle and ZIP.
    *(("safetensors" + EXPORT, partial(safetensors, length)) for length in (8, 0x80, 0x4B50)),
    (
        "AOTInductor" + EXPORT,
        lambda: written(zipped, ["m/archive_format", "m/data/aotinductor/model/a.wrapper.so"]),
    ),
    ("torch 2.9 or later", lambda: written(zipped, ["serialized_exported_program.json"])),
    ("unpack it first", lambda: written(zipped, ["model.pt2"])),
    ("unpack it first", lambda: gzip.compress(b"PK")),
    ("Git LFS", lambda: b"version https://git-lfs.github.com/spec/v1\n"),
]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("message", "contents"), FOREIGN, ids=[row[0][:9] for row in FOREIGN])
def test_a_foreign_file(tmp_path, message, contents):
    path = tmp_path / "model.pt2"
    path.write_bytes(contents())
    with pytest.raises(pumice.Error, match=rf"model\.pt2: .*{message}"):
        pumice.load(path)


def test_a_file_that_is_cut_off(saved, tmp_path):
    whole, path = saved[1].read_bytes(), tmp_path / "model.pt2"
    for length in (2, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(pumice.Error, match="cut off"):
            pumice.load(path)


@pytest.mark.parametrize(
    ("member", "change", "message"),
    [
        ("model.json", lambda data: data[:-9], "JSON is damaged"),
        ("model.json", lambda data: data.replace(b'"major": 8', b'"major": 99'), "version 99"),
        ("weight_0", lambda data: data[:-4], "bytes, but the file has"),
        ("weights_config.json", lambda data: data.replace(b"false", b"true"), "pickle"),
    ],
)
def test_a_damaged_member(saved, tmp_path, member, change, message):
    path = tmp_path / "model.pt2"
    with zipfile.ZipFile(saved[1]) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            data = source.read(name)
            target.writestr(name, change(data) if name.endswith(member) else data)
    with pytest.raises(pumice.Error, match=message):
        pumice.load(path)


def test_wrong_inputs_leave_the_program_usable(saved):
    model, path = saved
    program, x = pumice.load(path), torch.randn(3, 4)
    for inputs, message in [
        ([torch.randn(3, 5)], "size 5 in dimension 1, but that must be 4"),
        ([torch.randn(9, 4)], "from 1 to 8"),
        ([torch.randn(4)], r"has the shape \[4\]"),
        ([x.double()], "is float64, but the model takes float32"),
        ([pumice.asarray(x.long())], "is int64"),
        ([np.ones((3, 4), "complex64")], "complex64"),
        (["text"], "array of numbers"),
        ([], "takes"),
        ([x, x], "takes"),
    ]:
        with pytest.raises(pumice.Error, match=message):
            program(*inputs)
    assert_same(program(x), model(x))


def define_operator(name):
    operator = torch.library.custom_op(
        f"test_bad_input::{name}", torch.clone, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    operator.register_fake(lambda x: torch.empty_like(x))

    class Layer(nn.Module):
        def forward(self, x):
            return operator(x)

    return Layer


def test_all_unsupported_operators_are_listed_with_their_places():
    first, second = define_operator("first"), define_operator("second")
    model = nn.Sequential(first(), nn.ReLU(), nn.Sequential(second(), first()))
    with pytest.raises(pumice.UnsupportedError) as caught:
        load_plain(model, (torch.randn(3),))
    lines = [line.strip() for line in str(caught.value).splitlines()]
    assert lines[1:3] == [
        "test_bad_input.first.default at 0, 2.1",
        "test_bad_input.second.default at 2.0",
    ]
    assert "pumice.export" in lines[3]
    assert isinstance(caught.value, pumice.Error)

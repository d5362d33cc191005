"""A flipped bit in an archive is an error, or changes nothing."""

import random
import shutil
import struct
import zipfile

import pytest
import torch
from checks import assert_same
from test_llm_folders import STORED
from torch import nn

import pumice
from pumice.llm import LanguageModel

pytestmark = pytest.mark.filterwarnings("ignore:No complete tensor")


class Parts(nn.Linear):
    """It has a weight of several pieces, a constant, a view of a storage's end, and a spare."""

    def __init__(self):
        super().__init__(300, 400)
        self.constant = torch.randn(400)
        self.register_buffer("view", torch.randn(1000)[600:])
        self.register_buffer("unused", torch.randn(5))

    def forward(self, x):
        return super().forward(x) * self.constant + self.view


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model, x = Parts(), torch.randn(2, 300)
    path = tmp_path_factory.mktemp("damage") / "model.pt2"
    pumice.export(model, (x,), path)
    return path, x, model(x).detach()


def spans(path):
    """Where the bytes of each member that Pumice reads lie."""
    data = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    for member in members:
        if member.filename.endswith((".json", "byteorder")) or member.filename[-1].isdigit():
            lengths = struct.unpack_from("<HH", data, member.header_offset + 26)
            start = member.header_offset + 30 + sum(lengths)
            yield member.filename, range(start, start + member.file_size)


def flipped(source, position, target, bit=0):
    data = bytearray(source.read_bytes())
    data[position] ^= 1 << bit
    target.write_bytes(data)
    return target


@pytest.mark.parametrize("options", [{}, {"precision": "fp16", "weights": "int8"}])
def test_every_member_is_checked(saved, tmp_path, options):
    members = dict(spans(saved[0]))
    assert len(members) == 9
    for name, span in members.items():
        for position in (span[0], span[-1]):
            path = flipped(saved[0], position, tmp_path / "bad.pt2", bit=6)
            with pytest.raises(pumice.Error, match=rf"bad\.pt2 is damaged: the member {name} "):
                pumice.load(path, **options)


def test_the_weights_of_a_model_in_stages_are_checked(tmp_path):
    class Positive(nn.Linear):
        def forward(self, x):
            return super().forward(x[x[:, 0] > 0])

    pumice.export(Positive(4, 3), (torch.randn(5, 4),), tmp_path / "model.pt2")
    span = next(span for name, span in spans(tmp_path / "model.pt2") if name.endswith("weight_0"))
    with pytest.raises(pumice.Error, match="damaged"):
        pumice.load(flipped(tmp_path / "model.pt2", span[3], tmp_path / "bad.pt2"))


def test_damage_in_the_directory(saved, tmp_path):
    path, x, expected = saved
    with zipfile.ZipFile(path) as archive:
        directory = range(archive.start_dir, path.stat().st_size)
    dice, refused = random.Random(0), 0
    for position in dice.sample(directory, 40):
        try:
            program = pumice.load(flipped(path, position, tmp_path / "bad.pt2", dice.randrange(7)))
        except pumice.Error:
            refused += 1
        else:
            assert_same(program(x), expected)
    assert refused > 5


def test_a_file_without_crcs_loads(saved, tmp_path):
    """PyTorch's own writer makes it."""
    path, x, expected = saved
    writer = torch._C.PyTorchFileWriter(str(tmp_path / "bare.pt2"), False, 64)
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if "/.data/" not in name:
                data = archive.read(name)
                writer.write_record(name.partition("/")[2], data, len(data))
    writer.write_end_of_file()
    with zipfile.ZipFile(tmp_path / "bare.pt2") as archive:
        assert {member.CRC for member in archive.infolist()} == {0}
    assert_same(pumice.load(tmp_path / "bare.pt2")(x), expected)


@pytest.mark.parametrize("ending", ["weight_0", "weight_2", "model.json", "codings.json"])
def test_a_language_model_is_checked(tmp_path, ending):
    archive = shutil.copytree(STORED / "int4", tmp_path / "copy") / "model.pumice"
    span = next(span for name, span in spans(archive) if name.endswith(ending))
    flipped(archive, span[-9], archive)
    with pytest.raises(pumice.Error, match=f"damaged: the member .*{ending} has the CRC"):
        LanguageModel.load(archive.parent)

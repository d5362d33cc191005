"""Files as people have them."""

import io
import os
import pickle
import zipfile

import archives
import numpy as np
import pytest
import releases
import torch
from checks import assert_same, check
from torch import nn
from torch.export.pt2_archive._package import package_pt2

import pumice


class Scaled(nn.Linear):
    def forward(self, x):
        steps = torch.arange(self.out_features, device=x.device)
        return super().forward(x).to(x.device) * steps.float()


@pytest.fixture(scope="module")
def exported():
    return torch.export.export(Scaled(4, 6), (torch.randn(3, 4),))


@pytest.fixture(scope="module")
def members(exported, tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "模型 v2.pt2"
    torch.export.save(exported, path)
    return archives.read(path)


def assert_runs(path, exported):
    x = torch.randn(3, 4)
    assert_same(pumice.load(path)(x), exported.module()(x))


@pytest.mark.parametrize(
    "name", ["my model (1).bin", "модель/نموذج", os.fsdecode(b"caf\xe9/m.pt2")]
)
def test_any_name_will_do(exported, tmp_path, name):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    with pytest.raises(pumice.Error, match="No such file"):
        pumice.load(path)
    pumice.export(exported.module(), (torch.randn(3, 4),), path)
    assert_runs(path, exported)
    assert list(path.parent.iterdir()) == [path]


RENAMINGS = {
    "the same": lambda name: name,
    "no root": lambda name: name.partition("/")[2],
    "deeper": lambda name: f"Downloads/models/{name}",
    "backslashes": lambda name: name.replace("/", "\\"),
}


@pytest.mark.parametrize("kind", RENAMINGS)
def test_zipped_again(exported, members, tmp_path, kind):
    litter = {"__MACOSX/a/models/._model.json": b"\0\5", "a/": b"", ".DS_Store": b"\0"}
    renamed = {RENAMINGS[kind](name): members[name] for name in reversed(members)}
    assert_runs(
        archives.write(tmp_path / "m.zip", litter | renamed, zipfile.ZIP_DEFLATED), exported
    )


def test_compression_that_cannot_be_read_or_is_damaged(members, tmp_path):
    with pytest.raises(pumice.UnsupportedError, match="another method than deflate"):
        pumice.load(archives.write(tmp_path / "m.pt2", members, zipfile.ZIP_BZIP2))
    path = archives.write(tmp_path / "m.pt2", members, zipfile.ZIP_DEFLATED)
    data = bytearray(path.read_bytes())
    data[data.index(b"weight_0") + 20] ^= 1
    path.write_bytes(data)
    with pytest.raises(pumice.Error, match=r"cannot unpack .*weight_0"):
        pumice.load(path)


def test_offsets_beyond_4_gib(exported, members, tmp_path):
    path = tmp_path / "m.pt2"
    with path.open("wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("first", b"")
            archive.start_dir = 5 << 30  # The hole takes no room on disk.
            for name, data in members.items():
                archive.writestr(name, data)
        assert file.tell() > 5 << 30
    assert_runs(path, exported)
    path.unlink()


def test_saved_from_cuda(exported, members, tmp_path):
    """Weights are raw bytes wherever they were, so only the devices in the JSON differ."""
    cpu, cuda = b'{"type": "cpu", "index": null}', b'{"type": "cuda", "index": 1}'
    assert b'"as_device": ' + cpu in members[archives.name_of(members, "/model.json")]
    moved = {name: data.replace(cpu, cuda) for name, data in members.items()}
    assert_runs(archives.write(tmp_path / "m.pt2", moved), exported)


def test_a_package_with_named_programs(exported, tmp_path):
    package_pt2(tmp_path / "one.pt2", exported_programs={"encoder": exported})
    assert_runs(tmp_path / "one.pt2", exported)
    package_pt2(tmp_path / "two.pt2", exported_programs={"a": exported, "b": exported})
    with pytest.raises(pumice.Error, match="has 2 programs"):
        pumice.load(tmp_path / "two.pt2")


@pytest.mark.parametrize("path", sorted(releases.FOLDER.iterdir()), ids=lambda path: path.stem)
def test_other_releases_of_torch(path):
    inputs = releases.inputs(9)
    assert_same(pumice.load(path)(*inputs), releases.Mixed()(*inputs))


def test_other_operators_must_give_the_recorded_type(members, tmp_path):
    def edit(program):
        program["graph_module"]["graph"]["tensor_values"]["linear"]["sizes"][1] = {"as_int": 7}

    with pytest.raises(pumice.Error, match=r"aten\.linear\.default.*the result"):
        pumice.load(archives.write(tmp_path / "m.pt2", archives.edited(members, edit)))


class Overlapping(nn.Module):
    def __init__(self, spans):
        super().__init__()
        memory = torch.randn(12)
        for name, span in zip(("written", "a", "b"), spans, strict=True):
            self.register_buffer(name, memory[slice(*span)])

    def forward(self, x):
        return self.written.add_(x).sum() + self.a.sum() + self.b.sum()


@pytest.mark.filterwarnings("ignore:No complete tensor")
def test_buffers_that_share_memory():
    x = torch.ones(1)
    check(Overlapping([(0, 4), (4, 12), (5, 8)]), x)
    for spans in ([(6, 8), (0, 12), (1, 2)], [(0, 4), (3, 6), (8, 12)]):
        with pytest.raises(pumice.UnsupportedError, match="written, which shares memory with a"):
            pumice.compile(Overlapping(spans), (x,))


def test_inputs_may_be_read_only_or_lie_anyhow(exported, members, tmp_path):
    program = pumice.load(archives.write(tmp_path / "m.pt2", members))
    x = torch.randn(1, 4).expand(3, 4)
    np.save(tmp_path / "x.npy", np.asfortranarray(x.numpy()))
    for array in (
        np.broadcast_to(x[0].numpy(), (3, 4)),
        np.load(tmp_path / "x.npy", mmap_mode="r"),
        np.frombuffer(b"\0" + x.numpy().tobytes(), "float32", offset=1).reshape(3, 4),
        x.flip(1).numpy()[:, ::-1],
    ):
        for result in (program(array), program(pumice.asarray(array)).numpy()):
            assert_same(torch.from_numpy(result), exported.module()(x))


class Telltale:
    """Unpickling it makes a folder."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_pickle_is_loaded(exported, members, tmp_path):
    file = io.BytesIO()
    torch.save(Telltale(tmp_path / "unpickled"), file)
    samples = {archives.name_of(members, "sample_inputs/model.pt"): file.getvalue()}
    assert_runs(archives.write(tmp_path / "m.pt2", members | samples), exported)

    def edit(listing):
        listing["config"]["weight"] |= {"use_pickle": True, "path_name": "pickled"}

    changed = archives.edited(members, edit, "weights_config.json")
    changed[archives.name_of(members, "weight_0").replace("weight_0", "pickled")] = file.getvalue()
    archives.write(tmp_path / "weight.pt2", changed)
    (tmp_path / "checkpoint.pt").write_bytes(file.getvalue())
    (tmp_path / "bare.pkl").write_bytes(pickle.dumps(Telltale(tmp_path / "unpickled")))
    for name in ("weight.pt2", "checkpoint.pt", "bare.pkl"):
        with pytest.raises(pumice.Error, match=r"pickle|checkpoint"):
            pumice.load(tmp_path / name)
    assert not (tmp_path / "unpickled").exists()

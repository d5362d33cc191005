"""A file beyond the limits of docs/limits.md is refused before it costs much memory."""

import struct
import zipfile

import archives
import pytest
import torch
from test_cli import PACKAGE, execute
from torch import nn

import pumice

MEMORY_CAP = 256 << 20


def refusal(*arguments):
    command = ["prlimit", f"--as={MEMORY_CAP}", PACKAGE / "bin" / "pumice", *arguments]
    return execute(*command, status=1).stderr


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    path = tmp_path_factory.mktemp("limits") / "model.pt2"
    pumice.export(nn.Linear(4, 2), (torch.randn(3, 4),), path)
    return archives.read(path)


def many_nodes(graph):
    graph["nodes"] = [{"target": "_operator.pos", "inputs": [], "outputs": []}] * 100_001


def high_rank(graph):
    graph["tensor_values"]["input"]["sizes"] *= 5


def nested_graphs(graph):
    for _ in range(33):
        inner = {"name": "", "arg": {"as_graph": {"graph": dict(graph)}}}
        graph["nodes"] = [graph["nodes"][0] | {"inputs": [inner]}]


def size_of(text):
    def edit(graph):
        graph["tensor_values"]["input"]["sizes"][0] = {"as_expr": {"expr_str": text}}

    return edit


GRAPHS = {
    "over 100000 nodes": many_nodes,
    "the rank is 10, and the limit is 8": high_rank,
    "model nests over 32 deep": nested_graphs,
    "expression nests over 64 deep": size_of("(" * 1000 + "s0" + ")" * 1000),
    "expression is too large": size_of("(" * 20 + "s0" + "**8)" * 20),
    "over 64 factors": size_of("s0" + "//s1" * 10_000),
    "over 65536 characters": size_of("+".join(f"s{i}" for i in range(20_000))),
}


@pytest.mark.parametrize("message", GRAPHS)
def test_a_graph(members, tmp_path, message):
    edit = GRAPHS[message]
    changed = archives.edited(members, lambda program: edit(program["graph_module"]["graph"]))
    assert message in refusal("inspect", archives.write(tmp_path / "m.pt2", changed))


@pytest.mark.parametrize("member", ["/model.json", "weights_config.json"])
@pytest.mark.parametrize(
    ("unit", "message"), [(b"[", "nests over 256 deep"), (b"{},", "over 10000000 values")]
)
def test_json(members, tmp_path, member, unit, message):
    changed = members | {archives.name_of(members, member): b"[" + unit * 5_000_001}
    assert message in refusal("inspect", archives.write(tmp_path / "m.pt2", changed))


def test_what_is_in_strings_does_not_count(members, tmp_path):
    note = '"target": [{' * 100_001 + "\\"
    changed = archives.edited(members, lambda program: program.update(a=note, b="[" * 300))
    assert pumice.load(archives.write(tmp_path / "m.pt2", changed)).stats.dispatches == 1


def claiming(members, path, sizes, field="unpacked"):
    """A compressed archive whose headers have these sizes for the members with these endings."""
    data = bytearray(archives.write(path, members, zipfile.ZIP_DEFLATED).read_bytes())
    in_header, in_directory = {"packed": (12, 26), "unpacked": (8, 22)}[field]
    for ending, size in sizes.items():
        name = archives.name_of(members, ending).encode()
        struct.pack_into("<I", data, data.index(name) - in_header, size)
        struct.pack_into("<I", data, data.rindex(name) - in_directory, size)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("claims", "message"),
    [
        ({"/model.json": 257 << 20}, "the limit is 268435456"),
        ({"weight_0": 3 << 29, "weight_1": 3 << 29}, "unpacks to over"),
        ({"/model.json": 10}, "cannot unpack"),
        ({"/model.json": 1 << 20}, "cannot unpack"),
    ],
)
def test_unpacked_size(members, tmp_path, claims, message):
    assert message in refusal("inspect", claiming(members, tmp_path / "m.pt2", claims))


@pytest.mark.parametrize("size", [0, 3])
def test_a_packed_size_that_is_too_small(members, tmp_path, size):
    path = claiming(members, tmp_path / "m.pt2", {"weight_0": size}, "packed")
    assert "damaged" in (message := refusal("inspect", path)) or "cannot unpack" in message


def test_json_is_refused_before_it_is_all_unpacked(members, tmp_path):
    """At its end, the member would turn out to be cut off."""
    changed = members | {archives.name_of(members, "/model.json"): b"[" * (4 << 20)}
    path = claiming(changed, tmp_path / "m.pt2", {"/model.json": 200 << 20})
    assert "nests over 256 deep" in refusal("inspect", path)


@pytest.mark.parametrize(
    ("shape", "message"), [("1," * 10_000, "rank is over 64"), ("1000000, 1000000", "cut off")]
)
def test_npy(tmp_path, shape, message):
    header = f"{{'descr': '<f4', 'fortran_order': True, 'shape': ({shape})}}\n".encode()
    path = tmp_path / "x.npy"
    path.write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + bytes(4))
    assert message in refusal("run", "m.pt2", "--input", path, "--output", tmp_path)

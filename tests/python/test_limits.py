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


@pytest.mark.parametrize(
    ("claims", "message"),
    [
        ({"/model.json": 257 << 20}, "the limit is 268435456"),
        ({"weight_0": 3 << 29, "weight_1": 3 << 29}, "unpacks to over"),
    ],
)
def test_unpacked_size(members, tmp_path, claims, message):
    path = archives.write(tmp_path / "m.pt2", members, zipfile.ZIP_DEFLATED)
    data = bytearray(path.read_bytes())
    for ending, size in claims.items():
        # In the central directory, the unpacked size comes 22 bytes before the name.
        name = data.rindex(archives.name_of(members, ending).encode())
        struct.pack_into("<I", data, name - 22, size)
    path.write_bytes(data)
    assert message in refusal("inspect", path)


@pytest.mark.parametrize(
    ("shape", "message"), [("1," * 10_000, "rank is over 64"), ("1000000, 1000000", "cut off")]
)
def test_npy(tmp_path, shape, message):
    header = f"{{'descr': '<f4', 'fortran_order': True, 'shape': ({shape})}}\n".encode()
    path = tmp_path / "x.npy"
    path.write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + bytes(4))
    assert message in refusal("run", "m.pt2", "--input", path, "--output", tmp_path)

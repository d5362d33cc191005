"""Measures loading at 2,000 and 20,000 nodes, and refusals beyond the limits."""

import argparse
import json
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

import pumice
from tests.python import archives

TOOL = Path(pumice._core.__file__).parent / "bin" / "pumice"
# A child's peak memory is at least its parent's, so a small process starts the tool.
_MEASURE = """
import os, sys
output = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=output)
_, status, usage = os.wait4(child, 0)
print(os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(16), nn.Linear(16, 32), nn.Linear(32, 16)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.down(self.up(self.norm(x)).relu())


class Stateful(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("total", torch.randn(4, 16))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.total.add_(x).softmax(1)


# Each is a block, and whether its copies follow one another or all give outputs.
GRAPHS: dict[str, tuple[Any, bool]] = {
    "layers": (Block(), True),
    "elementwise": (lambda x: (x * 0.5 + 1).tanh(), True),
    "views": (lambda x: x.view(2, 2, 16).transpose(0, 1).reshape(4, 16), True),
    "state": (Stateful(), True),
    "outputs": (Block(), False),
}


def repeated(members: archives.Members, nodes: int, chained: bool) -> archives.Members:
    """Copies a block until the graph has `nodes` nodes. Exporting as many would take minutes."""
    members = dict(members)
    graph_name, listing_name = (
        archives.name_of(members, ending) for ending in ("/model.json", "weights_config.json")
    )
    program, listing = json.loads(members[graph_name]), json.loads(members[listing_name])["config"]
    graph, signature = program["graph_module"]["graph"], program["graph_module"]["signature"]
    *weights, given = signature["input_specs"]
    first = previous = given["user_input"]["arg"]["as_tensor"]["name"]
    last = graph["outputs"][0]["as_tensor"]["name"]
    own = [*graph["tensor_values"].keys() - {first}, *listing]
    own += [entry["path_name"] for entry in listing.values()]
    block = json.dumps([graph["nodes"], graph["tensor_values"], weights, listing])
    copies, (output,) = nodes // len(graph["nodes"]), signature["output_specs"]
    graph["nodes"], signature["input_specs"], signature["output_specs"] = [], [given], []
    folder, payloads = listing_name.rpartition("/")[0], {}
    for i in range(copies):
        text = block.replace(f'"{first}"', f'"{previous}"')
        for name in set(own):
            text = text.replace(f'"{name}"', f'"{name}_copy{i}"')
        new_nodes, types, specs, entries = json.loads(text)
        graph["nodes"] += new_nodes
        graph["tensor_values"] |= types
        signature["input_specs"] += specs
        payloads |= entries
        for path in (f"{folder}/{entry['path_name']}" for entry in listing.values()):
            members[f"{path}_copy{i}"] = members[path]
        if chained:
            previous, signature["output_specs"] = f"{last}_copy{i}", []
        signature["output_specs"].append(
            json.loads(json.dumps(output).replace(f'"{last}"', f'"{last}_copy{i}"'))
        )
    changed = {graph_name: program, listing_name: {"config": payloads}}
    return members | {name: json.dumps(value).encode() for name, value in changed.items()}


def measure(path: Path, *under: str) -> tuple[int, str, str]:
    """The status of `pumice inspect`, its CPU time and peak memory, and its errors."""
    command = [sys.executable, "-S", "-c", _MEASURE, *under, str(TOOL), "inspect", str(path)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    status, seconds, kibibytes = done.stdout.split()
    return int(status), f"{float(seconds):.2f} s, {int(kibibytes) / 1024:.0f} MiB", done.stderr


def exported(block: Any, path: Path) -> archives.Members:
    pumice.export(block, (torch.randn(4, 16),), path)
    return archives.read(path)


def loads(name: str, path: Path) -> Iterator[str]:
    block, chained = GRAPHS[name]
    members = exported(block, path)
    for nodes in (20, 2_000, 20_000):
        archives.write(path, repeated(members, nodes, chained))
        if nodes < 20_000:
            measure(path)  # The shaders go into the cache.
        status, cost, errors = measure(path)
        if status != 0:
            print(errors, file=sys.stderr)
        yield cost if status == 0 else f"status {status}"


def refusals(path: Path) -> Iterator[tuple[str, str]]:
    members = exported(GRAPHS["elementwise"][0], path)
    graph = archives.name_of(members, "/model.json")
    many = repeated(members, 100_002, True)
    for name, changed, compression in (
        ("100,002 nodes", many, zipfile.ZIP_STORED),
        ("100,002 nodes, compressed", many, zipfile.ZIP_DEFLATED),
        ("255 MiB of nesting, compressed", {graph: b"[" * (255 << 20)}, zipfile.ZIP_DEFLATED),
        ("255 MiB of values, compressed", {graph: b"{}," * (85 << 20)}, zipfile.ZIP_DEFLATED),
        ("1 GiB of JSON, compressed", {graph: b" " * (1 << 30)}, zipfile.ZIP_DEFLATED),
    ):
        archives.write(path, members | changed, compression)
        status, cost, errors = measure(path, "prlimit", f"--as={512 << 20}")
        yield name, cost if status == 1 and "limit" in errors else f"status {status}: {errors}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[*GRAPHS, "refusals"])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.pt2")
        for name in parser.parse_args().only:
            for row in refusals(path) if name == "refusals" else [(name, *loads(name, path))]:
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()

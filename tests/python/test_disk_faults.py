"""Caches and outputs on disks that fail, in processes that die or race."""

import gc
import os
import resource
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from test_cli import PACKAGE, execute
from torch import nn

import pumice

# Root may otherwise write anywhere.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []


class Model(nn.Linear):
    def forward(self, x):
        return super().forward(x).relu(), x.repeat(1, 20)


class Runner:
    """Runs the command line on one model, whose second output is too large for a full disk."""

    def __init__(self, folder):
        model, x = Model(4, 6), torch.randn(3, 4)
        self.model, self.x = folder / "model.pt2", folder / "x.npy"
        pumice.export(model, (x,), self.model)
        np.save(self.x, x.numpy())
        self.expected = [result.detach().numpy() for result in model(x)]
        self.warm = folder / "warm"
        self.check(self.warm, folder / "first")

    def __call__(self, command, cache, *flags, under=(), **settings):
        arguments = [PACKAGE / "bin" / "pumice", command, self.model, "--input", self.x, *flags]
        variables = {"PUMICE_CACHE_DIR": str(cache), "MESA_SHADER_CACHE_DISABLE": "true"}
        return execute(*under, *arguments, **variables, **settings)

    def check(self, cache, output, **settings):
        self("run", cache, "--output", output, **settings)
        for i, expected in enumerate(self.expected):
            np.testing.assert_allclose(np.load(output / f"{i}.npy"), expected, atol=1e-5)

    def shaders_compiled(self, cache):
        code = "import pumice, sys; print(pumice.load(sys.argv[1]).stats.shaders_compiled)"
        done = execute(sys.executable, "-c", code, self.model, PUMICE_CACHE_DIR=str(cache))
        return int(done.stdout)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return Runner(tmp_path_factory.mktemp("disk_faults"))


@pytest.fixture(scope="module")
def small_disk(tmp_path_factory):
    library = tmp_path_factory.mktemp("small_disk") / "small_disk.so"
    execute("c++", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("small_disk.cpp"))
    return {"LD_PRELOAD": str(library), "DISK_BYTES": "600"}


def files(folder):
    return {path.name: path for path in sorted(folder.rglob("*")) if path.is_file()}


def parts_of_entries(cache, run):
    """The files that are not as in a warm cache. Some devices have an entry that fits any disk."""
    whole = {name: path.read_bytes() for name, path in files(run.warm).items()}
    return [name for name, path in files(cache).items() if path.read_bytes() != whole.get(name)]


def test_a_warm_cache_compiles_no_shader(run, tmp_path):
    assert run.shaders_compiled(tmp_path) > 0
    assert run.shaders_compiled(tmp_path) == 0


def test_a_cache_that_is_read_only(run, tmp_path):
    cache = shutil.copytree(run.warm, tmp_path / "cache")
    next(cache.rglob("*.spv")).unlink()
    next(cache.rglob("*.spv")).chmod(0)
    before = files(cache)
    next(cache.iterdir()).chmod(0o555)
    run.check(cache, tmp_path, under=UNPRIVILEGED)
    assert files(cache) == before


def test_a_cache_that_is_torn(run, tmp_path):
    cache = shutil.copytree(run.warm, tmp_path / "cache")
    for i, path in enumerate(files(cache).values()):
        data = path.read_bytes()
        path.write_bytes([data[: len(data) // 2], b"", b"torn" + data[4:]][i % 3])
    run.check(cache, tmp_path)
    for name, path in files(run.warm).items():
        assert not name.endswith(".spv") or files(cache)[name].read_bytes() == path.read_bytes()


def test_whole_entries_that_were_made_for_something_else(run, tmp_path):
    """The driver's cache is then not this driver's, and each shader is another."""
    cache = shutil.copytree(run.warm, tmp_path / "cache")
    paths = list(files(cache).values())
    contents = [path.read_bytes() for path in paths]
    for path, data in zip(paths, contents[1:] + contents[:1], strict=True):
        path.write_bytes(data)
    run.check(cache, tmp_path)


def test_a_cache_from_a_device_with_other_features(run, tmp_path):
    cache = shutil.copytree(run.warm, tmp_path / "cache")
    run.check(cache, tmp_path, PUMICE_CAPS="minimal")
    assert files(cache).keys() > files(run.warm).keys()


def test_eight_processes_share_a_cache(run, tmp_path):
    cache = tmp_path / "cache"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: run.check(cache, tmp_path / str(i), PUMICE_VALIDATE=""), range(8)))
    assert files(cache).keys() == files(run.warm).keys()
    assert run.shaders_compiled(cache) == 0


def test_a_full_disk(run, small_disk, tmp_path):
    cache, output = tmp_path / "cache", tmp_path / "out"
    done = run("run", cache, "--output", output, status=1, **small_disk)
    assert f"cannot write {output / '1.npy'}: No space left" in done.stderr
    assert not [name for name in parts_of_entries(cache, run) if not name.endswith(".pipelines")]
    assert list(files(output)) == ["0.npy"]
    np.testing.assert_allclose(np.load(output / "0.npy"), run.expected[0], atol=1e-5)


def test_a_trace_that_does_not_fit_leaves_the_old_one(run, small_disk, tmp_path):
    trace = tmp_path / "trace.json"
    trace.write_text("old")
    done = run(
        "profile", run.warm, "--trace", trace, status=1, **small_disk | {"DISK_BYTES": "100"}
    )
    assert f"cannot write {trace}" in done.stderr
    assert (list(tmp_path.iterdir()), trace.read_text()) == ([trace], "old")


def test_standard_output_that_is_full():
    command = ["sh", "-c", '"$0" devices > /dev/full', PACKAGE / "bin" / "pumice"]
    assert "cannot write" in execute(*command, status=1).stderr


def test_killed_while_writing_to_the_cache(run, small_disk, tmp_path):
    cache = tmp_path / "cache"
    run("run", cache, "--output", tmp_path, status=-signal.SIGKILL, DISK_KILLS="1", **small_disk)
    assert cache.exists()
    assert not parts_of_entries(cache, run)
    run.check(cache, tmp_path)


def test_killed_while_writing_outputs(run, small_disk, tmp_path):
    for name in ("0.npy", "1.npy"):
        (tmp_path / name).write_text("of an earlier run")
    run("run", run.warm, "--output", tmp_path, status=-signal.SIGKILL, DISK_KILLS="1", **small_disk)
    assert list(files(tmp_path)) == ["0.npy"]
    np.testing.assert_allclose(np.load(tmp_path / "0.npy"), run.expected[0], atol=1e-5)


def test_an_export_that_does_not_fit_leaves_the_old_file(tmp_path):
    path = tmp_path / "model.pt2"
    path.write_text("old")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    exported = torch.export.export(nn.Linear(2048, 2048), (torch.ones(2048),))
    resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20, usual[1]))
    try:
        with pytest.raises(pumice.Error, match=r"cannot write .*model\.pt2: File too large"):
            pumice._export.save_exported(exported, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    gc.collect()  # A writer of PyTorch's that has seen an error aborts when it is destroyed.
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_an_export_has_no_name_until_it_is_whole_and_keeps_a_link(tmp_path, monkeypatch):
    link, target = tmp_path / "latest.pt2", tmp_path / "model.pt2"
    target.write_text("old")
    link.symlink_to(target.name)
    seen, save = [], torch.export.save

    def save_and_look(*arguments):
        save(*arguments)
        seen.append((sorted(tmp_path.iterdir()), target.read_text()))

    monkeypatch.setattr(torch.export, "save", save_and_look)
    pumice.export(torch.neg, (torch.ones(1),), link)
    assert seen == [([link, target], "old")]
    assert (link.is_symlink(), pumice.load(target)(torch.ones(1))) == (True, -1)


def test_the_cache_drops_what_was_used_longest_ago(run, tmp_path):
    cache = tmp_path / "cache"
    shutil.copytree(run.warm, cache)
    used = files(cache)
    folder = next(iter(used.values())).parent
    (cache / "notes").write_bytes(bytes(2_000_000))
    for path in used.values():
        os.utime(path, (1, 1))
    for age in range(10):
        (folder / f"{age}.spv").write_bytes(bytes(200_000))
        os.utime(folder / f"{age}.spv", (1000 - age, 1000 - age))
    run.check(cache, tmp_path / "output")
    run(
        "run",
        cache,
        "--output",
        tmp_path / "output",
        "--precision",
        "fp16",
        PUMICE_CACHE_LIMIT="1MB",
    )
    left = files(folder)
    assert sum(path.stat().st_size for path in left.values()) <= 1_000_000
    assert "0.spv" in left
    assert "9.spv" not in left
    assert run.shaders_compiled(cache) == 0
    assert (cache / "notes").exists()


def test_a_cache_with_no_room(run, tmp_path):
    run.check(tmp_path / "cache", tmp_path / "output", PUMICE_CACHE_LIMIT="100")
    assert sum(path.stat().st_size for path in files(tmp_path / "cache").values()) <= 100

"""Run by `./dev test --platform windows`."""

import os
import re
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pexpect
import pytest
import torch

import pumice
from scripts.environment import WORK
from scripts.platforms import WINDOWS_PYTHON

from .answers import Answers, wheel
from .wine import running

TESTS = WORK / "windows" / "pumice_tests.exe"


@pytest.fixture(scope="module")
def wine():
    with running() as started:
        yield started


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    return Answers(tmp_path_factory.mktemp("windows"), 224)


@pytest.fixture(scope="module")
def scripts(wine, answers):
    """Of a venv that has the wheel. Nothing in Wine uses the network."""
    downloads, venv = WORK / "windows-wheels", answers.folder / "среда"
    download = ["download", "-q", "--platform=win_amd64", "--only-binary=:all:", "-d", downloads]
    subprocess.run([sys.executable, "-m", "pip", *download, "numpy"], check=True)
    wine.run(WINDOWS_PYTHON / "python.exe", "-m", "venv", venv)
    install = ["install", "--no-compile", "--no-index", "--find-links", downloads, wheel()]
    wine.run(venv / "Scripts" / "python.exe", "-m", "pip", *install)
    return venv / "Scripts"


@pytest.fixture(scope="module")
def endless(answers):
    """A model that takes minutes, with its input."""

    def squares(x, rounds):
        def step(i, x):
            return i + 1, (x @ x).tanh()

        return torch.while_loop(lambda i, x: i < rounds, step, (torch.tensor(0), x))[1]

    x = torch.randn(128, 128)
    pumice.export(squares, (x, torch.tensor(1)), answers.folder / "endless.pt2")
    np.save(answers.folder / "x.npy", x.numpy())
    np.save(answers.folder / "rounds.npy", 10**6)
    return answers.folder


def test_the_cpp_tests_pass(wine):
    shards = min(os.cpu_count(), 4)

    def shard(index):
        part = {"GTEST_TOTAL_SHARDS": str(shards), "GTEST_SHARD_INDEX": str(index)}
        return wine.run(
            TESTS, "--gtest_brief=1", "--gtest_filter=-*.ReportsABarrierLeftOut", **part
        )

    with ThreadPoolExecutor(shards) as pool:
        assert all("[  PASSED  ]" in output for output in pool.map(shard, range(shards)))


def test_validation_is_watching(wine):
    """Its messages do not reach the Windows side, so there the test of that fails."""
    output = wine.run(TESTS, "--gtest_filter=*.ReportsABarrierLeftOut", status=1)
    assert "SYNC-HAZARD-READ-AFTER-WRITE" in output


def test_the_dll_has_only_its_own_names_and_needs_only_windows(tmp_path):
    with zipfile.ZipFile(wheel()) as archive:
        names = archive.namelist()
        dll = archive.extract("pumice/bin/pumice.dll", tmp_path)
    assert {"pumice/_core.pyd", "pumice/bin/pumice.exe"} <= set(names)
    assert any(name.endswith("/licenses/mingw_w64.txt") for name in names)
    objdump = WORK / "mingw" / "bin" / "x86_64-w64-mingw32-objdump"
    headers = subprocess.check_output([objdump, "-p", dll], text=True)
    needed = re.findall(r"DLL Name: (\S+)", headers.replace("KERNEL32.dll", "api-ms-win-"))
    assert all(name.startswith("api-ms-win-") for name in needed), needed
    exported = re.findall(r"\+base\[ *\d+\] +[0-9a-f]{4} (\S+)", headers)
    assert "pumice_call" in exported
    assert [name for name in exported if not re.match(r"pumice_|_Z(T[ISV])?NK?6pumice", name)] == []


def test_python(wine, scripts, answers):
    answers.check_python(lambda *a: wine.run(scripts / "python.exe", *a, cwd=answers.folder))


def test_a_file_that_is_rewritten_with_its_old_time_has_changed(wine, scripts, tmp_path):
    code = (
        "import os, pathlib, time; from pumice._stamps import stamp_of\n"
        "file = pathlib.Path('file'); file.write_text('a'); found = file.stat()\n"
        "before = stamp_of(file); time.sleep(0.1); print(stamp_of(file) == before)\n"
        "file.write_text('b'); os.utime(file, ns=(found.st_atime_ns, found.st_mtime_ns))\n"
        "print(stamp_of(file) == before)"
    )
    assert wine.run(scripts / "python.exe", "-c", code, cwd=tmp_path).split() == ["True", "False"]


def test_the_command_line(wine, scripts, answers):
    answers.check_tool(lambda *a: wine.run(scripts / "pumice.exe", *a, cwd=answers.folder))
    assert "нету.pt2" in wine.run(scripts / "pumice.exe", "inspect", "нету.pt2", status=1)


def test_ctrl_c_ends_a_call_from_python(wine, scripts, endless):
    code = (
        "import numpy, pumice; program = pumice.load('endless.pt2'); x = numpy.load('x.npy')\n"
        "try: print('started', flush=True); program(x, numpy.array(10**6))\n"
        "except KeyboardInterrupt: print('interrupted')"
    )
    # The venv's own python.exe only starts this one.
    command = wine.command(WINDOWS_PYTHON / "python.exe", "-c", code)
    variables = wine.variables | {"PYTHONPATH": "среда/Lib/site-packages"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=variables, cwd=endless, **pipes) as process:
        try:
            assert process.stdout.readline().strip() == b"started"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(3)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0].strip() == b"interrupted"
        finally:
            process.kill()


def test_a_console_shows_progress_until_ctrl_c(wine, scripts, endless):
    arguments = [
        "run",
        "endless.pt2",
        "--input",
        "x.npy",
        "--input",
        "rounds.npy",
        "--output",
        "never",
    ]
    program, *rest = wine.command(scripts / "pumice.exe", *arguments)
    with pexpect.spawn(program, rest, env=wine.variables, cwd=endless, timeout=120) as console:
        console.expect_exact("running...")
        console.sendintr()
        console.expect(pexpect.EOF)
        assert b"Traceback" not in console.before
        assert console.wait() == 130
    assert not (endless / "never" / "0.npy").exists()

"""Work of over two seconds shows on a terminal."""

import os
import pty
import select
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from test_cli import PACKAGE

import pumice
from pumice import _progress


@pytest.fixture
def terminal():
    """A file that is a terminal, and a function that reads the screen up to some text."""
    screen, device = pty.openpty()

    def read_until(wanted):
        shown = ""
        while wanted not in shown:
            assert select.select([screen], [], [], 60)[0], shown
            shown += os.read(screen, 1).decode()
        return shown

    with open(device, "w") as file:
        yield file, read_until
    os.close(screen)


def test_python_counts_only_the_outermost_work_and_only_if_it_is_slow(terminal, monkeypatch):
    file, read_until = terminal
    monkeypatch.setattr(sys, "stderr", file)
    with _progress.if_slow("quick"):
        pass
    shown = []

    def model(x):
        shown.append(read_until(" s"))
        return x + 1

    monkeypatch.setattr(_progress, "_PATIENCE", 0)
    pumice.compile(model, (torch.ones(1),))
    print("end", file=file, flush=True)
    assert shown[0].startswith("\rcompiling... ")
    rest = read_until("end")
    assert rest.endswith(f"\r{' ' * len('compiling... 0.0 s')}\rend")
    assert "exporting" not in rest
    assert "loading" not in rest


def test_nothing_shows_without_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(_progress, "_PATIENCE", 0)
    with _progress.if_slow("waiting"):
        time.sleep(0.05)
    assert not capsys.readouterr().err


def test_the_command_line(terminal, tmp_path):
    """Its output is a pipe, which blocks until it is read."""
    file, read_until = terminal
    pumice.export(torch.neg, (torch.ones(1),), tmp_path / "model.pt2")
    np.save(tmp_path / "x.npy", np.ones(1, "float32"))
    os.mkfifo(tmp_path / "0.npy")
    command = [PACKAGE / "bin" / "pumice", "run", "model.pt2", "--input", "x.npy", "--output", "."]
    with subprocess.Popen(command, cwd=tmp_path, stderr=file, stdout=subprocess.DEVNULL) as process:
        try:
            read_until("\rwriting... ")
            assert (tmp_path / "0.npy").read_bytes().endswith(np.float32(-1).tobytes())
            read_until(" \r")
            assert process.wait() == 0
        finally:
            process.kill()

"""The real packages with tiny models, beside the CPU. Nothing is downloaded."""

import os
import tempfile

import pytest

import pumice.torch  # noqa: F401

_SETTINGS = tempfile.TemporaryDirectory()
os.environ.update(
    HF_HUB_OFFLINE="1", YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=_SETTINGS.name
)


@pytest.fixture(autouse=True)
def _apart(monkeypatch, tmp_path):
    from accelerate.state import AcceleratorState, GradientState

    monkeypatch.setenv("PUMICE_STRICT", "1")
    monkeypatch.chdir(tmp_path)
    before = dict(os.environ)
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()
    for name in os.environ.keys() - before:
        del os.environ[name]

"""These tests have a process of their own, since the device changes PyTorch for good."""

import pytest

import pumice.torch  # noqa: F401


@pytest.fixture(autouse=True)
def _strict(monkeypatch):
    monkeypatch.setenv("PUMICE_STRICT", "1")

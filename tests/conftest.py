import gc
import signal

import pytest
import torch

pytest.register_assert_rewrite("checks")
# A shell starts a background job with SIGINT ignored, which the tests' programs would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """Each collection of garbage would walk all that the libraries made at their import."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    torch.set_num_threads(1)


_HIDING = ["", "khr-matrix", "no-matrix"]
# A software driver takes long to compile these kernels, and would otherwise never run them.
_LARGE = [
    pytest.param(mask, marks=pytest.mark.slow)
    for mask in ("large-gpu", "large-gpu,no-matrix", "small-gpu,no-matrix")
]


@pytest.fixture(params=[*_HIDING, "minimal", *_LARGE], ids=lambda mask: mask or "all")
def caps(request, monkeypatch):
    """Runs a test on each kernel path that the device has."""
    import pumice

    monkeypatch.setenv("PUMICE_CAPS", request.param)
    features = pumice.devices()[0].features
    monkeypatch.setenv("PUMICE_CAPS", "")
    # Where a mask hides nothing, the programs and shaders of the unmasked run serve again.
    if request.param not in _HIDING or features != pumice.devices()[0].features:
        monkeypatch.setenv("PUMICE_CAPS", request.param)
    return request.param

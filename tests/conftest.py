import pytest
import torch

pytest.register_assert_rewrite("checks")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture(params=["", "khr-matrix", "no-matrix", "minimal"], ids=lambda mask: mask or "all")
def caps(request, monkeypatch):
    """Runs a test on each kernel path that the device has."""
    import pumice

    monkeypatch.setenv("PUMICE_CAPS", request.param)
    features = pumice.devices()[0].features
    monkeypatch.setenv("PUMICE_CAPS", "")
    # Where a mask hides nothing, the programs and shaders of the unmasked run serve again.
    if request.param == "minimal" or features != pumice.devices()[0].features:
        monkeypatch.setenv("PUMICE_CAPS", request.param)
    return request.param

import pytest
import torch
from torch import nn

import pumice


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Linear(6, 5), nn.ReLU(inplace=True))
        self.register_buffer("total", torch.zeros(5))

    def forward(self, x, *, scale):
        x.mul_(scale)
        with torch.enable_grad():
            y = self.block(x)
        self.total.add_(y.sum(0))
        return {"top": y.max(1)[0], "total": self.total + 1, "nothing": None}


def test_a_right_model_matches_and_is_left_alone():
    model, x = Stateful(), torch.randn(3, 6)
    before = x.clone()
    result = pumice.compare(model, (x,), {"scale": 2})
    assert result.ok
    assert result.first_mismatch is None
    assert ("linear", "block.0") in [(row.node, row.module) for row in result.rows]
    assert "aten.relu_.default" in str(result)
    assert torch.equal(x, before)
    assert not model.total.any()


def test_the_first_node_that_float16_is_too_coarse_for_is_named():
    if "float16" not in pumice.devices()[0].features:
        pytest.skip("the device has no float16")
    model = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 16), nn.Linear(16, 16))
    model[0].bias.data += 3000
    model[2].weight.data -= model[2].weight.mean(1, keepdim=True)  # The 3000 cancels.
    result = pumice.compare(model, (torch.randn(16, 16),), precision="fp16")
    assert not result.ok
    assert result.first_mismatch == "linear_1"
    assert str(result).endswith("The first mismatch is at linear_1 in 2.")


def test_a_model_that_exports_as_something_else_fails_at_its_output():
    def model(x):
        return x + (1 if torch.compiler.is_exporting() else 2)

    result = pumice.compare(model, torch.randn(4))
    assert [(row.node, row.ok) for row in result.rows] == [("add", True), ("add", False)]

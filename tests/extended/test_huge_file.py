"""It takes 5 GB of disk and 10 GB of memory."""

import torch
from checks import assert_same
from torch import nn

import pumice


class Tables(nn.Module):
    """Its weights are views of one storage, which becomes one member of over 4 GiB."""

    def __init__(self):
        super().__init__()
        self.register_buffer("whole", torch.empty(5, 7 << 15, 1024).uniform_())
        self.tables = nn.ParameterList(nn.Parameter(part[-1000:]) for part in self.whole)
        self.head = nn.Linear(1024, 3)

    def forward(self, ids):
        return self.head(torch.stack([table[ids] for table in self.tables]))


def test_a_file_of_over_4_gib(tmp_path):
    model, ids, path = Tables(), torch.tensor([0, 500, 999]), tmp_path / "model.pt2"
    try:
        pumice.export(model, (ids,), path)
        assert path.stat().st_size > 4 << 30
        assert_same(pumice.load(path)(ids), model(ids))
    finally:
        path.unlink(missing_ok=True)

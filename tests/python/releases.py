"""A model for the files of other releases of PyTorch. Run this with one to add its file."""

import io
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

FOLDER = Path(__file__).parents[1] / "data" / "releases"


class Mixed(nn.Module):
    """It has each kind of weight and of size, and the operators whose types were misrecorded."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(7, 4)
        self.lstm = nn.LSTM(4, 4, batch_first=True)
        self.head = nn.Linear(4, 7)
        self.head.weight = self.embedding.weight
        self.register_buffer("shift", torch.arange(7.0), persistent=False)
        self.scale = torch.tensor(0.5)
        random = np.random.RandomState(0)
        for parameter in self.parameters():
            parameter.data.copy_(torch.from_numpy(random.randn(*parameter.shape)))

    def forward(self, ids: torch.Tensor, x: torch.Tensor) -> dict[str, torch.Tensor]:
        halves = torch.cat([x, -x]).softmax(0)[1::2]
        _, positions, counts = x.round().unique(return_inverse=True, return_counts=True)
        _, (hidden, cell) = self.lstm(self.embedding(ids))
        scores = self.head(hidden[-1]) * self.scale + self.shift
        return {
            "halves": halves,
            "after": positions + 1,
            "counts": counts,
            "cell": cell,
            "y": scores,
        }


def inputs(length: int) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.randint(7, (2, 3)), torch.randn(length) * 2


def main() -> None:
    shapes = (None, {0: torch.export.Dim("length", min=2, max=64)})
    exported = torch.export.export(Mixed().eval(), inputs(5), dynamic_shapes=shapes)
    for node in exported.graph.nodes:
        node.meta.pop("stack_trace", None)
    saved = io.BytesIO()
    torch.export.save(exported, saved)
    path = FOLDER / "torch-{}.{}.pt2".format(*torch.__version__.split("."))
    with (
        zipfile.ZipFile(saved) as source,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name))


if __name__ == "__main__":
    main()

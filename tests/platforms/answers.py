"""What a wheel for another platform must compute as this machine's build does."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import torch
import torchvision

import pumice
from pumice.llm import LanguageModel
from scripts.environment import ROOT

PROMPT, TOKENS = [7, 3, 11], 12

SCRIPT = f"""
import json, sys
from pathlib import Path
import numpy, pumice, pumice.llm

here = Path(sys.argv[1])
numpy.save(here / "ответ.npy", pumice.load(here / "сеть.pt2")(numpy.load(here / "вход.npy")))
pumice.llm.LanguageModel.load(here / "модель").save(here / "модель")
model = pumice.llm.LanguageModel.load(here / "модель")
print(json.dumps(list(model.generate({PROMPT}, {TOKENS}))))
"""


def wheel():
    return Path(os.environ["PUMICE_WHEEL"])


class Answers:
    """A folder with a Cyrillic name, which has ResNet-18, its input and a language model."""

    def __init__(self, parent, side):
        self.folder = parent / "Мои модели"
        self.folder.mkdir()
        model, x = torchvision.models.resnet18().eval(), torch.randn(1, 3, side, side)
        pumice.export(model, (x,), self.folder / "сеть.pt2")
        np.save(self.folder / "вход.npy", x.numpy())
        self.scores = pumice.load(self.folder / "сеть.pt2")(x.numpy())
        np.testing.assert_allclose(self.scores, model(x).detach().numpy(), atol=1e-4)
        shutil.copytree(ROOT / "tests/data/llm-format-1/int4", self.folder / "модель")
        self.tokens = list(LanguageModel.load(self.folder / "модель").generate(PROMPT, TOKENS))
        (self.folder / "скрипт.py").write_text(SCRIPT)

    def _assert_scores(self, name):
        np.testing.assert_allclose(np.load(self.folder / name), self.scores, atol=1e-5)

    def check_python(self, python):
        """`python` and `tool` take arguments, run in the folder, and return the output."""
        assert json.loads(python("скрипт.py", self.folder)) == self.tokens
        self._assert_scores("ответ.npy")
        saved = LanguageModel.load(self.folder / "модель")
        assert list(saved.generate(PROMPT, TOKENS)) == self.tokens

    def check_tool(self, tool):
        for _ in range(2):  # The second replaces the first's output.
            tool("run", self.folder / "сеть.pt2", "--input", "вход.npy", "--output", "итог")
        self._assert_scores("итог/0.npy")
        tokens = tool("generate", "модель", *PROMPT, "--max-new-tokens", TOKENS)
        assert list(map(int, tokens.split())) == self.tokens

"""The sampling settings that come with a model."""

import json
from types import SimpleNamespace

import pytest
from chat_models import write_checkpoint

from pumice.llm import LanguageModel, _sampling_defaults


@pytest.mark.parametrize(
    ("settings", "defaults"),
    [
        ({"temperature": 0.6, "top_k": 20, "max_length": 9}, {"temperature": 0.6, "top_k": 20}),
        ({"do_sample": False, "temperature": 0.6}, {"temperature": 0}),
        ({"temperature": "hot", "top_p": 7, "top_k": 1.5, "min_p": None}, {}),
        ([], {}),
    ],
)
def test_those_of_a_checkpoint(tmp_path, settings, defaults):
    assert _sampling_defaults.of_folder(tmp_path) == {}
    (tmp_path / "generation_config.json").write_text(json.dumps(settings))
    assert _sampling_defaults.of_folder(tmp_path) == defaults


def test_those_of_a_gguf_file():
    keys = {"temp": 0.5, "top_k": -1, "penalty_repeat": 1.25, "mirostat": 2}
    file = SimpleNamespace(metadata={f"general.sampling.{key}": x for key, x in keys.items()})
    assert _sampling_defaults.of_gguf(file) == {"temperature": 0.5, "repetition_penalty": 1.25}


def test_they_survive_saving(tmp_path):
    write_checkpoint(tmp_path / "checkpoint", do_sample=True, top_k=7)
    LanguageModel.from_pretrained(tmp_path / "checkpoint").save(tmp_path / "saved")
    model = LanguageModel.load(tmp_path / "saved")
    assert model.tokenizer.chat_template
    model.save(tmp_path / "again")
    assert LanguageModel.load(tmp_path / "again").sampling_defaults == {"top_k": 7}

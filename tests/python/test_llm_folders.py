"""Saved language models."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import transformers
from decoders import decoder

import pumice
from pumice.llm import LanguageModel

DATA = Path(__file__).parents[1] / "data"
STORED = DATA / "llm-format-1"
TEMPLATE = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}<assistant>"


def byte_tokenizer():
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    core = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, chat_template=TEMPLATE)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("llama", {"precision": "fp16"}),
        ("llama", {"precision": "bf16"}),
        ("llama", {"weights": "int8"}),
        ("gpt2", {"weights": "int4"}),
    ],
)
def test_a_saved_model_gives_the_same_bits(tmp_path, kind, options):
    model = decoder(kind, num_hidden_layers=1, tie_word_embeddings=True, vocab_size=4000)
    lm = LanguageModel(model, max_length=32, **options)
    folder = tmp_path / "ein Modell" / "模型"
    lm.save(folder)
    loaded = LanguageModel.load(folder)
    loaded.save(folder)
    expected = lm.logits([7])
    for other in (loaded, LanguageModel.load(folder)):
        assert np.array_equal(other.logits([7]), expected)
        assert (other.stats.weight_bytes, other.stop_ids) == (lm.stats.weight_bytes, lm.stop_ids)
    if "weights" in options:
        assert (folder / "model.pumice").stat().st_size < lm.stats.weight_bytes + 200_000


@pytest.mark.parametrize(
    ("version", "name"), [(1, "int8"), (1, "int4"), (2, "hybrid-gguf"), (2, "windows-int4")]
)
def test_stored_folders_load_without_pytorch(version, name):
    stored = DATA / f"llm-format-{version}"
    script = (
        "import sys; sys.modules['torch'] = sys.modules['transformers'] = None\n"
        "from pumice.llm import LanguageModel\n"
        "print(list(LanguageModel.load(sys.argv[1]).generate([7], 12, stop_ids=())))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, stored / name], text=True)
    assert json.loads(output) == json.loads((stored / "tokens.json").read_text())[name]


def test_format_1_can_be_shortened_and_is_saved_whole(tmp_path):
    expected = json.loads((STORED / "tokens.json").read_text())["int4"]
    short = LanguageModel.load(STORED / "int4", max_length=8)
    assert list(short.generate([7], 12, stop_ids=())) == expected[:7]
    short.save(tmp_path)
    assert list(LanguageModel.load(tmp_path).generate([7], 12, stop_ids=())) == expected
    with pytest.raises(pumice.Error, match="max_length"):
        LanguageModel.load(STORED / "int4", max_length=10_000)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("pumice.json", None, "not a saved language model"),
        ("model.pumice", None, "model.pumice: cannot read"),
        ("model.pumice", lambda data: data[:-100], "cut off"),
        ("pumice.json", lambda data: data[:20], "pumice.json: the file is damaged"),
        ("pumice.json", lambda data: data.replace(b'version": 1', b'version": 3'), "version 3"),
    ],
)
def test_damaged_folders_are_refused(tmp_path, name, change, message):
    file = shutil.copytree(STORED / "int4", tmp_path / "copy") / name
    file.write_bytes(change(file.read_bytes())) if change else file.unlink()
    with pytest.raises(pumice.Error, match=message):
        LanguageModel.load(file.parent)


def test_quantized_weights_are_not_quantized_again():
    with pytest.raises(pumice.Error, match="int4 already"):
        LanguageModel.load(STORED / "int4", weights="int8")

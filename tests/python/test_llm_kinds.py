"""Models that do not continue text are refused in one line."""

import subprocess
import sys

import pytest
import torch
import transformers
from decoders import SIZES, decoder, greedy

import pumice
from pumice.llm import LanguageModel

HALVES = {
    "d_model": 16,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 16,
    "decoder_ffn_dim": 16,
}


def refusal(load, what):
    with pytest.raises(pumice.Error) as caught:
        load(what)
    message = str(caught.value)
    assert "\n" not in message
    assert len(message) < 300
    return message


@pytest.mark.parametrize(
    ("family", "settings", "kind"),
    [
        ("whisper", {}, "a speech model"),
        ("t5", {}, "an encoder-decoder"),
        ("bart", {}, "an encoder-decoder"),
        ("bert", {}, "an encoder"),
        ("roberta", {}, "an encoder"),
        ("distilbert", {}, "an encoder"),
        ("vit", {}, "a model of the type vit"),
        ("clip", {}, "a model of the type clip"),
        ("wav2vec2", {}, "a model of the type wav2vec2"),
        ("gpt2", {"architectures": ["GPT2ForSequenceClassification"]}, "a GPT2ForSequence"),
    ],
)
def test_a_checkpoint_is_refused_by_its_configuration(tmp_path, family, settings, kind):
    transformers.AutoConfig.for_model(family, **settings).save_pretrained(tmp_path)
    assert f"{tmp_path} is {kind}" in refusal(LanguageModel.from_pretrained, tmp_path)


@pytest.mark.parametrize(
    ("family", "settings", "kind"),
    [
        ("whisper", HALVES, "a speech model"),
        ("bart", HALVES | {"architectures": ["BartModel"]}, "an encoder-decoder"),
        ("bert", SIZES, "an encoder"),
    ],
)
def test_what_transformers_takes_for_a_causal_model(family, settings, kind):
    config = transformers.AutoConfig.for_model(family, **settings)
    assert kind in refusal(LanguageModel, transformers.AutoModelForCausalLM.from_config(config))


def test_what_is_no_model_of_transformers():
    for other in (torch.nn.Linear(2, 2), "openai-community/gpt2", None):
        assert "not a decoder" in refusal(LanguageModel, other)


def test_a_checkpoint_without_a_head_needs_tied_weights(tmp_path):
    decoder(num_hidden_layers=1).model.save_pretrained(tmp_path)
    assert "lm_head.weight would be random" in refusal(LanguageModel.from_pretrained, tmp_path)
    model = decoder(num_hidden_layers=1, tie_word_embeddings=True)
    model.model.save_pretrained(tmp_path)
    lm = LanguageModel.from_pretrained(tmp_path, max_length=8)
    assert list(lm.generate([7], 4, stop_ids=())) == greedy(model, [7], 4)


def test_a_checkpoint_that_cannot_be_read(tmp_path):
    assert "cannot load" in refusal(LanguageModel.from_pretrained, tmp_path)
    transformers.AutoConfig.for_model("llama", **SIZES).save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut off")
    assert "cannot load" in refusal(LanguageModel.from_pretrained, tmp_path)


def test_the_chat_says_one_line(tmp_path):
    transformers.AutoConfig.for_model("whisper").save_pretrained(tmp_path)
    command = [sys.executable, "-m", "pumice.llm", tmp_path]
    done = subprocess.run(command, input="Hi\n", capture_output=True, text=True)
    line = f"pumice: {tmp_path} is a speech model (whisper), not a decoder that continues text\n"
    assert (done.returncode, done.stdout, done.stderr) == (1, "", line)

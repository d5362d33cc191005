"""Pretrained models from the Hugging Face hub, on a photograph, a sentence and a recording."""

import importlib.metadata
import wave

import numpy as np
import pytest
import skimage.data
import torch
import transformers as hf
from checks import WHOLE_MODEL, assert_same, relative_error
from plain_export import check_plain_export, load_plain_export
from torch.utils._pytree import tree_leaves, tree_map_only

SENTENCE = "Pumice is a volcanic rock so full of gas bubbles that it floats on water."
RATE = 16000


def speech(seconds):
    path = importlib.metadata.distribution("pyannote.audio").locate_file("pyannote/audio/sample")
    with wave.open(str(path / "sample.wav")) as file:
        assert (file.getframerate(), file.getsampwidth(), file.getnchannels()) == (RATE, 2, 1)
        file.setpos(8 * RATE)
        return np.frombuffer(file.readframes(seconds * RATE), np.int16).astype(np.float32) / 32768


def tokens(name, text=SENTENCE):
    return dict(hf.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt"))


def pixels(name, **arguments):
    processor = hf.AutoImageProcessor.from_pretrained(name)
    return dict(processor(skimage.data.chelsea(), return_tensors="pt", **arguments))


def sound(name, seconds):
    extractor = hf.AutoFeatureExtractor.from_pretrained(name)
    return dict(extractor(speech(seconds), sampling_rate=RATE, return_tensors="pt"))


@torch.no_grad()
def check_sensitive(model, **inputs):
    """For models in which PyTorch's own float32 is further than WHOLE_MODEL from float64.

    Two results that each have that error may be twice as far from each other.
    """
    actual = load_plain_export(model.eval(), (), inputs)(**inputs)
    expected = model(**inputs)
    wide = tree_map_only(torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, inputs)
    exact = model.double()(**wide)
    for got, want, true in zip(*map(tree_leaves, (actual, expected, exact)), strict=True):
        assert_same(got, want, WHOLE_MODEL + 2 * relative_error(want, true))


def test_vit():
    name = "google/vit-base-patch16-224"
    check_plain_export(hf.AutoModelForImageClassification.from_pretrained(name), **pixels(name))


def test_detr():
    name = "facebook/detr-resnet-50"
    inputs = pixels(name, size={"shortest_edge": 256, "longest_edge": 400})
    check_plain_export(hf.AutoModelForObjectDetection.from_pretrained(name), **inputs)


@pytest.mark.parametrize(
    "name", ["sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilbert-base-uncased"]
)
def test_text_encoders(name):
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    inputs = tokenizer([SENTENCE, "It is light."], padding=True, return_tensors="pt")
    check_plain_export(hf.AutoModel.from_pretrained(name), **inputs)


def test_gpt2():
    name = "openai-community/gpt2"
    check_plain_export(
        hf.AutoModelForCausalLM.from_pretrained(name), **tokens(name), use_cache=False
    )


def test_t5():
    name = "google-t5/t5-small"
    check_plain_export(
        hf.AutoModelForSeq2SeqLM.from_pretrained(name),
        **tokens(name, "translate English to German: " + SENTENCE),
        decoder_input_ids=tokens(name, "<pad> Bimsstein ist ein")["input_ids"],
        use_cache=False,
    )


def test_whisper():
    name = "openai/whisper-tiny"
    check_sensitive(
        hf.AutoModelForSpeechSeq2Seq.from_pretrained(name),
        **sound(name, 10),
        decoder_input_ids=tokens(name, " Hello?")["input_ids"],
        use_cache=False,
    )


def test_wav2vec2():
    name = "facebook/wav2vec2-base-960h"
    check_sensitive(hf.AutoModelForCTC.from_pretrained(name), **sound(name, 2))

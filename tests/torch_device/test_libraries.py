"""Scripts with one word changed."""

import pytest
import torch
from checks import WHOLE_MODEL, assert_same

from bench.models import calibrated

transformers = pytest.importorskip("transformers")
torchvision = pytest.importorskip("torchvision")


@torch.no_grad()
def test_torchvision():
    model, x = calibrated(torchvision.models.resnet18(), 3, 32, 32), torch.randn(1, 3, 32, 32)
    expected = model(x)
    assert_same(model.to("vulkan")(x.to("vulkan")).cpu(), expected, WHOLE_MODEL)


def test_generate_and_pipelines():
    from decoders import decoder, greedy, prompt
    from test_llm_folders import byte_tokenizer

    model, tokenizer = (
        decoder(num_hidden_layers=1, vocab_size=256, pad_token_id=None),
        byte_tokenizer(),
    )
    settings = {"max_new_tokens": 4, "do_sample": False}
    ids = [token % 256 for token in prompt(5)]
    expected = greedy(model, ids, 4)
    text = transformers.pipeline("text-generation", model, tokenizer=tokenizer, device="cpu")(
        "Hello", **settings
    )
    pipeline = transformers.pipeline("text-generation", model, tokenizer=tokenizer, device="vulkan")
    assert pipeline("Hello", **settings) == text
    given = torch.tensor([ids], device="vulkan")
    assert model.generate(given, eos_token_id=None, **settings)[0, 5:].tolist() == expected
    assert (
        model.generate(given, max_new_tokens=2, do_sample=True, top_k=1, top_p=0.9)[0, 5:].tolist()
        == expected[:2]
    )

"""Language models give the tokens of transformers, in few dispatches."""

import pytest
import torch
from checks import relative_error
from decoders import decoder, greedy, prompt, true_logits

from pumice.llm import LanguageModel

WINDOWED = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
FAMILIES = {
    "llama": {},
    "qwen2": {},
    "qwen3": {},
    "gemma": {},
    "gemma2": WINDOWED | {"attention": "eager", "attn_logit_softcapping": 2.0},
    "gemma3_text": WINDOWED,
    "mistral": {"sliding_window": 8},
    "phi3": {},
    "gpt2": {},
}


def error_of(lm, model, ids):
    return relative_error(torch.from_numpy(lm.logits(ids)), true_logits(model, ids))


@pytest.mark.parametrize("kind", FAMILIES)
def test_greedy_tokens_are_those_of_transformers(kind):
    model = decoder(kind, **FAMILIES[kind])
    expected = greedy(model, prompt(13), 64)
    assert len(set(expected)) > 10
    lm = LanguageModel(model, max_length=128)
    assert list(lm.generate(prompt(13), 64, stop_ids=())) == expected


@pytest.mark.parametrize(("precision", "tolerance"), [("native", 1e-5), ("fp16", 6e-3)])
def test_long_prompts_and_split_keys(caps, precision, tolerance):
    model = decoder(num_hidden_layers=1)
    lm = LanguageModel(model, max_length=640, precision=precision)
    ids = prompt(600)
    # Two chunks, a single token whose keys are split, and then ones with few keys.
    for length in (515, 516, 1, 2):
        assert error_of(lm, model, ids[:length]) < tolerance
        assert length == 515 or ("splits" in lm.describe()) == (length == 516)


@pytest.mark.parametrize(("heads", "size"), [(1, 80), (4, 12), (12, 8)])
def test_heads_of_other_sizes_and_groups(heads, size):
    model = decoder(
        num_hidden_layers=1,
        hidden_size=48,
        num_attention_heads=heads,
        num_key_value_heads=1,
        head_dim=size,
    )
    lm = LanguageModel(model, max_length=160)
    for length in (130, 131):
        assert error_of(lm, model, prompt(131)[:length]) < 1e-5


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 6e-3), (torch.bfloat16, 5e-2)])
def test_16_bit_checkpoints_stay_16_bit(dtype, tolerance):
    model = decoder(tie_word_embeddings=True).to(dtype)
    lm = LanguageModel(model, max_length=32)
    weights = sum(weight.nbytes for weight in model.parameters())
    assert lm.cache_bytes == 2 * 32 * 64 * 2
    assert lm.stats.weight_bytes < 1.05 * weights + lm.cache_bytes
    for length in (9, 10):
        assert error_of(lm, model.float(), prompt(10)[:length]) < tolerance


@pytest.mark.parametrize(("kind", "most"), [("llama", 6), ("qwen2", 6), ("gpt2", 6), ("qwen3", 8)])
def test_dispatches_for_each_layer(kind, most):
    counts = []
    for layers in (1, 2):
        lm = LanguageModel(decoder(kind, num_hidden_layers=layers), max_length=1024)
        lm.logits([5])
        counts.append(lm.stats.dispatches)
        # No copy of the cache, and no mask as long as it.
        assert lm.stats.arena_bytes < 1024 * 8
    assert counts[1] - counts[0] <= most


def test_learned_positions_limit_the_length():
    assert LanguageModel(decoder("gpt2", max_position_embeddings=24)).max_length == 24
    assert LanguageModel(decoder(max_position_embeddings=24), max_length=40).max_length == 40


def test_the_model_is_left_as_it_was():
    model = decoder("gpt2", num_hidden_layers=1).train()
    lm = LanguageModel(model, max_length=16)
    assert all(module.training for module in model.modules())
    assert error_of(lm, model.eval(), [4]) < 1e-5

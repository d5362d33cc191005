"""Caches that grow, slide and are quantized; state that goes back; and memory that is short."""

import os
import subprocess
import sys

import pytest
import torch
from checks import relative_error
from decoders import FAMILIES, decoder, greedy, prompt, true_logits

import pumice
from pumice.llm import LanguageModel

ROW_BYTES = 2 * 2 * 16 * 4


def error_of(lm, model, ids):
    return relative_error(torch.from_numpy(lm.logits(ids)), true_logits(model, ids))


def computed_for(lm, model, ids):
    before = lm.tokens_computed
    assert error_of(lm, model, ids) < 3e-5
    return lm.tokens_computed - before


def test_the_cache_grows_as_it_is_used():
    model = decoder(num_hidden_layers=1)
    lm = LanguageModel(model, max_length=1_000_000)
    assert lm.cache_bytes == 256 * ROW_BYTES
    assert list(lm.generate(prompt(250), 12, stop_ids=())) == greedy(model, prompt(250), 12)
    assert 262 * ROW_BYTES < lm.cache_bytes < 1024 * ROW_BYTES


def test_decode_over_thousands_of_keys(caps):
    model = decoder(num_hidden_layers=1, num_attention_heads=6, hidden_size=48)
    lm = LanguageModel(model, max_length=4096)
    for length in (513, 514):
        assert error_of(lm, model, prompt(length)) < 3e-5


def test_a_window_has_a_ring():
    model = decoder("mistral", num_hidden_layers=1, sliding_window=8)
    lm, ids = LanguageModel(model, max_length=4096), prompt(1040)
    # The steps of one token go over the ring's end.
    assert list(lm.generate(ids[:1030], 16, stop_ids=())) == greedy(model, ids[:1030], 16)
    assert lm.cache_bytes == (7 + 512) * ROW_BYTES
    assert computed_for(lm, model, [*ids[:600], 5]) == 1
    assert computed_for(lm, model, [*ids[:511], 5]) == 512


@pytest.mark.parametrize("family", ["llama", "gemma3_text"])
def test_a_cache_in_int8(tmp_path, family):
    model = FAMILIES[family]()
    lm = LanguageModel(model, max_length=64, kv_cache="int8")
    assert lm.cache_bytes == 2 * 64 * (ROW_BYTES // 4 + 2 * 4)
    for length in (30, 31):
        assert 1e-5 < error_of(lm, model, prompt(length)) < 3e-2
    lm.save(tmp_path)
    assert LanguageModel.load(tmp_path).cache_bytes == lm.cache_bytes


def test_only_language_models_have_a_cache_option():
    with pytest.raises(pumice.Error, match="for language models"):
        pumice.compile(torch.relu, torch.ones(2), kv_cache="int8")


def test_a_saved_model_takes_another_length(tmp_path):
    model = decoder(num_hidden_layers=1)
    LanguageModel(model, max_length=8).save(tmp_path)
    assert LanguageModel.load(tmp_path).max_length == 8
    lm = LanguageModel.load(tmp_path, max_length=40)
    assert list(lm.generate(prompt(20), 100, stop_ids=())) == greedy(model, prompt(20), 20)


def test_recurrent_state_goes_back_to_a_snapshot(caps):
    model = FAMILIES["qwen3_5"]()
    lm, ids = LanguageModel(model, max_length=64), prompt(30)
    assert computed_for(lm, model, ids[:10]) == 10
    assert computed_for(lm, model, ids[:20]) == 10
    assert computed_for(lm, model, [*ids[:15], 5, 6, 7, 8, 9]) == 10
    assert computed_for(lm, model, [*ids[:15], 5, 6, 7, 8, 9, 10]) == 1
    assert computed_for(lm, model, [*ids[:5], 5, 6, 7, 8, 9]) == 10


def test_streams_of_a_hybrid_take_turns():
    model = FAMILIES["lfm2"]()
    lm = LanguageModel(model, max_length=64)
    streams = [lm.generate(prompt(6, seed), 5, stop_ids=()) for seed in (1, 2)]
    made = list(zip(*zip(*streams, strict=True), strict=True))
    assert made == [tuple(greedy(model, prompt(6, seed), 5)) for seed in (1, 2)]


def experts(family, **sizes):
    return decoder(family, "eager", num_hidden_layers=1, num_experts_per_tok=2, **sizes)


@pytest.mark.parametrize("length", [33, 300])
def test_the_tokens_of_a_prompt_are_grouped_by_their_experts(length):
    model = experts("gpt_oss", num_local_experts=5, layer_types=["full_attention"])
    model.model.layers[0].mlp.router.bias.data[:2] = torch.tensor([50.0, -50.0])
    lm = LanguageModel(model, max_length=512)
    assert error_of(lm, model, prompt(length)) < 3e-5
    assert "(routing)" in lm.describe()


@pytest.mark.parametrize("family", ["mixtral", "gpt_oss"])
def test_experts_are_quantized_and_saved(tmp_path, family):
    model = experts(family, num_local_experts=16, layer_types=["full_attention"])
    lm = LanguageModel(model, max_length=64, weights="int8")
    assert lm.stats.weight_bytes < 0.33 * sum(weight.nbytes for weight in model.parameters())
    lm.save(tmp_path)
    for one in (lm, LanguageModel.load(tmp_path)):
        for length in (40, 41):
            assert error_of(one, model, prompt(length)) < 5e-2


def test_experts_stay_on_the_host_if_they_must(tmp_path):
    model = experts("mixtral", num_local_experts=16, intermediate_size=2048)
    model.save_pretrained(tmp_path)
    script = (
        "import sys; from pumice.llm import LanguageModel\n"
        "lm = LanguageModel.from_pretrained(sys.argv[1], max_length=16)\n"
        "print(list(lm.generate([7, 8, 9], 5, stop_ids=())))"
    )

    def run(limit):
        limited = os.environ | {"PUMICE_MEMORY_LIMIT": limit}
        command = [sys.executable, "-c", script, tmp_path]
        return subprocess.run(command, env=limited, capture_output=True, text=True)

    done = run("12MiB")
    assert done.stdout == f"{greedy(model, [7, 8, 9], 5)}\n"
    assert "experts and embeddings stay in host memory" in done.stderr
    assert "the model does not fit: it needs 25 MB" in run("100KiB").stderr.splitlines()[-1]

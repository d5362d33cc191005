"""Each family of models gives the tokens of transformers, from a module or from a checkpoint."""

import json

import pytest
import torch
import transformers
from checks import relative_error
from decoders import FAMILIES, SIZES, decoder, greedy, prompt, true_logits

import pumice
from pumice.llm import LanguageModel

QUICK = {"mixtral", "gpt_oss", "deepseek_v3", "qwen3_5", "lfm2", "mamba2", "phi3_longrope"}
FROM_CHECKPOINTS = {
    *("qwen2", "gemma3_text", "mistral", "gpt2", "gpt_neox", "phi3_longrope", "gemma3n"),
    *("mixtral", "qwen3_moe", "deepseek_v3", "qwen3_next", "lfm2_moe", "granitemoehybrid"),
    *("mistral3", "qwen2_5_vl", "qwen3_5_vl"),
}


def by_whole_passes(model, ids, count):
    """With LongRoPE, `generate` departs from the whole pass beyond the original length."""
    ids = list(ids)
    for _ in range(count):
        ids.append(int(true_logits(model, ids).argmax()))
    return ids[-count:]


@pytest.mark.parametrize(
    "family",
    [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in FAMILIES],
)
def test_greedy_tokens_also_after_an_edit(family, tmp_path):
    model = FAMILIES[family]()
    if family in FROM_CHECKPOINTS:
        model.save_pretrained(tmp_path)
        lm = LanguageModel.from_pretrained(tmp_path, max_length=64)
    else:
        lm = LanguageModel(model, max_length=64)
    reference = by_whole_passes if family == "phi3_longrope" else greedy
    first = prompt(13)
    reply = reference(model, first, 24)
    assert len(set(reply)) > 3
    assert list(lm.generate(first, 24, stop_ids=())) == reply
    # Late in the reply, and then further back than any window.
    for edited in (first + reply[:20] + prompt(3, seed=1), first[:6] + prompt(5, seed=2)):
        assert list(lm.generate(edited, 8, stop_ids=())) == reference(model, edited, 8)
        logits = torch.from_numpy(lm.logits(edited))
        assert relative_error(logits, true_logits(model, edited)) < 3e-5


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"quant_method": "awq", "bits": 4}, "awq"),
        ({"quant_method": "gptq", "bits": 4}, "gptq"),
        ({"quant_method": "fp8"}, "fp8"),
        ({"quant_method": "compressed-tensors"}, "compressed-tensors"),
        ({"load_in_4bit": True}, "bitsandbytes"),
    ],
)
def test_a_quantized_checkpoint_is_refused_without_its_weights(tmp_path, settings, name):
    config = SIZES | {"model_type": "llama", "quantization_config": settings}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(pumice.UnsupportedError, match=rf"^[^\n]* quantized with {name},[^\n]*$"):
        LanguageModel.from_pretrained(tmp_path)


def test_a_checkpoint_that_is_cut_off(tmp_path):
    decoder(num_hidden_layers=1).save_pretrained(tmp_path)
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(pumice.Error, match=r"^cannot load [^\n]*$"):
        LanguageModel.from_pretrained(tmp_path)


def test_the_code_of_a_checkpoint_does_not_run(tmp_path):
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    with pytest.raises(pumice.Error, match="custom code"):
        LanguageModel.from_pretrained(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("saved", [False, True])
def test_steps_that_disagree_with_the_whole_pass(saved, tmp_path, monkeypatch):
    model = decoder(num_hidden_layers=1)
    model.save_pretrained(tmp_path)
    mlp = transformers.models.llama.modeling_llama.LlamaMLP
    forward = mlp.forward
    monkeypatch.setattr(mlp, "forward", lambda self, x: forward(self, x.cumsum(1)))
    with pytest.raises(pumice.UnsupportedError, match="other logits with a cache than without"):
        LanguageModel.from_pretrained(tmp_path) if saved else LanguageModel(model)

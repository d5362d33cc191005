"""Checkpoints go from their files to the GPU."""

import pytest
import torch
from checks import relative_error
from decoders import decoder, prompt, true_logits
from steps import saved_in_mxfp4

import pumice
from pumice.llm import LanguageModel, _conversion


def errors(lm, model):
    return [
        relative_error(torch.from_numpy(lm.logits(ids)), true_logits(model, ids))
        for ids in (prompt(20), prompt(21))
    ]


def test_experts_stay_in_mxfp4(tmp_path):
    model = saved_in_mxfp4(tmp_path)
    lm = LanguageModel.from_pretrained(tmp_path, max_length=32)
    assert max(errors(lm, model)) < 3e-5
    size = (tmp_path / "model.safetensors").stat().st_size
    assert lm.stats.weight_bytes - lm.cache_bytes < 1.05 * size


def test_bfloat16_in_four_bits_is_as_near_as_its_own_rounding(tmp_path):
    model = decoder(num_hidden_layers=1).bfloat16()
    for weight in model.parameters():
        if weight.ndim == 2:  # Each group gets a scale and levels that int4 holds exactly.
            levels = torch.randint(-7, 8, weight.shape)
            levels[:, ::32] = -8
            weight.data.copy_(levels / 32)
    model.save_pretrained(tmp_path)
    lm = LanguageModel.from_pretrained(tmp_path, max_length=32, weights="int4")
    assert max(errors(lm, model.float())) < 4e-2
    assert "int4" in lm.describe()


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_only_weights_that_suit_float16_are_multiplied_in_it(tmp_path, weights):
    model = decoder(num_hidden_layers=1).bfloat16()
    model.model.layers[0].self_attn.o_proj.weight.data *= 1e-7
    model.save_pretrained(tmp_path / "checkpoint")
    lm = LanguageModel.from_pretrained(tmp_path / "checkpoint", max_length=32, weights=weights)
    lm.save(tmp_path / "saved")
    for one in (lm, LanguageModel.load(tmp_path / "saved")):
        one.logits(prompt(20))
        assert "down_proj (operand)" in one.describe()
        assert "o_proj (operand)" not in one.describe()


def test_progress_is_told_in_bytes(tmp_path, monkeypatch):
    told = []
    monkeypatch.setattr(_conversion, "show_bytes", lambda *counts: told.append(counts))
    decoder().save_pretrained(tmp_path)
    LanguageModel.from_pretrained(tmp_path)
    size = (tmp_path / "model.safetensors").stat().st_size
    assert told == sorted(told)
    assert told[0][0] < told[-1][0] == told[-1][1] == pytest.approx(size, rel=0.05)


@pytest.mark.parametrize("method", ["awq", "gptq", "bitsandbytes"])
def test_other_quantized_checkpoints_are_refused_by_name(tmp_path, method):
    model = decoder(num_hidden_layers=1)
    model.save_pretrained(tmp_path)
    model.config.quantization_config = {"quant_method": method}
    model.config.save_pretrained(tmp_path)
    with pytest.raises(pumice.Error, match=rf"(?i)^[^\n]*{method}[^\n]*$"):
        LanguageModel.from_pretrained(tmp_path)

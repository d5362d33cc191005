"""Small random models of the transformers library."""

import pytest
import torch
import transformers as hf
from checks import WHOLE_MODEL, assert_same

import pumice

SMALL = {
    "vocab_size": 100,
    "hidden_size": 64,
    "num_attention_heads": 4,
    "intermediate_size": 96,
    "initializer_range": 0.2,
}


def bert_inputs(length):
    mask = torch.ones(1, length, dtype=torch.int64)
    mask[0, length * 3 // 4 :] = 0
    return {"input_ids": torch.randint(100, (1, length)), "attention_mask": mask}


def compile_bert(layers):
    model = hf.BertModel(hf.BertConfig(num_hidden_layers=layers, **SMALL)).eval()
    length = {1: torch.export.Dim("length", min=2, max=512)}
    shapes = {"input_ids": length, "attention_mask": length}
    return model, pumice.compile(model, (), bert_inputs(20), dynamic_shapes=shapes)


def test_one_bert_program_serves_lengths_2_to_512():
    model, program = compile_bert(2)
    compiled = {}
    for length in (512, 2, 100, 65, 128, 300):
        inputs = bert_inputs(length)
        with torch.no_grad():
            expected = model(**inputs)
        actual = program(**inputs)
        assert type(actual) is type(expected)
        assert_same(actual, expected, WHOLE_MODEL)
        compiled[length] = program.stats.shaders_compiled
    assert compiled[300] == compiled[100], "a length in a class that is warm compiled a shader"
    with pytest.raises(pumice.Error, match="from 2 to 512"):
        program(**bert_inputs(513))

    deeper = compile_bert(3)[1]
    deeper(**bert_inputs(300))
    assert deeper.stats.dispatches - program.stats.dispatches <= 8


@pytest.mark.parametrize("storage", ["buffer", "texture"])
def test_bert_on_the_weakest_device(monkeypatch, storage):
    monkeypatch.setenv("PUMICE_CAPS", "minimal")
    model = hf.BertModel(hf.BertConfig(num_hidden_layers=2, **SMALL)).eval()
    inputs = bert_inputs(21)
    program = pumice.compile(model, (), inputs, storage=storage)
    with torch.no_grad():
        assert_same(program(**inputs), model(**inputs), WHOLE_MODEL)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_llama_has_fused_attention_and_norms(attention):
    config = hf.LlamaConfig(
        num_hidden_layers=1, num_key_value_heads=2, attn_implementation=attention, **SMALL
    )
    model = hf.LlamaForCausalLM(config).eval()
    inputs = {"input_ids": torch.randint(100, (1, 11)), "use_cache": False}
    program = pumice.compile(model, (), inputs)
    with torch.no_grad():
        assert_same(program(**inputs), model(**inputs), WHOLE_MODEL)
    plan = program.describe().partition("Plan for")[2]
    assert plan.count(" attention 2 of ") + plan.count(" attention 4 of ") == 1
    # Each of the three norms is one kernel that both reduces and scales.
    assert plan.count("reduce 11 x 64") == 3
    assert "rsqrt" not in plan

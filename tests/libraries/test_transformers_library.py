import copy

import pytest
import torch
import transformers
from checks import WHOLE_MODEL, assert_same
from decoders import greedy, prompt
from test_llm_folders import byte_tokenizer
from training import tiny, train, weights_of

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        pytest.param({}, 1e-4, marks=slow),
        pytest.param({"fp16": True}, 5e-3, marks=slow),
        ({"bf16": True, "gradient_checkpointing": True}, 2e-2),
        pytest.param({"torch_compile": True}, 1e-4, marks=slow),
        pytest.param(
            {"skip_memory_metrics": False, "torch_empty_cache_steps": 1}, 1e-4, marks=slow
        ),
    ],
    ids=str,
)
def test_trainer_follows_the_cpu(options, tolerance):
    on_cpu, expected = train(tiny(), use_cpu=True)
    assert on_cpu.model.device.type == "cpu"
    loss = on_cpu.evaluate()["eval_loss"]
    trainer, losses = train(tiny(), **options)
    assert trainer.model.device.type == "vulkan"
    assert (trainer.accelerator.scaler is not None) == ("fp16" in options)
    assert_same(losses, expected, tolerance)
    assert trainer.evaluate()["eval_loss"] == pytest.approx(loss, rel=tolerance)


@pytest.mark.parametrize(
    "options",
    [{}, pytest.param({"fp16": True, "gradient_checkpointing": True}, marks=slow)],
    ids=str,
)
def test_a_resumed_run_repeats_dropout(options):
    whole, losses = train(tiny(attention_dropout=0.3), **options)
    resumed, again = train(tiny(attention_dropout=0.3), "other", "run/checkpoint-2", **options)
    assert torch.equal(again, losses)
    torch.testing.assert_close(weights_of(resumed.model), weights_of(whole.model), rtol=0, atol=0)


@pytest.fixture
def folder():
    tiny(vocab_size=256, pad_token_id=None).save_pretrained("model")
    byte_tokenizer().save_pretrained("model")
    return "model"


def test_a_pipeline_takes_the_gpu_unless_told_otherwise(folder):
    choices = [{}, {"device": 0}, {"device": "vulkan"}, {"device_map": "auto"}]
    choices += [{"device": "cpu"}, {"device": -1}, {"device_map": "cpu"}]
    pipelines = [transformers.pipeline("text-generation", folder, **one) for one in choices]
    for one, kind in zip(pipelines, ["vulkan"] * 4 + ["cpu"] * 3, strict=True):
        assert one.device.type == one.model.device.type == kind
    texts = [one("Hello", max_new_tokens=3, do_sample=False) for one in pipelines]
    assert texts == [texts[-1]] * len(texts)


@pytest.mark.parametrize("device_map", ["auto", "vulkan", {"": 0}, "sequential"], ids=str)
def test_device_maps(folder, device_map):
    load, ids = transformers.AutoModelForCausalLM.from_pretrained, torch.tensor([[5, 6, 7]])
    model = load(folder, device_map=device_map)
    assert all(weight.is_vulkan for weight in model.parameters())
    assert_same(model(ids.vulkan()).logits.cpu(), load(folder)(ids).logits, WHOLE_MODEL)


@slow
def test_layers_that_do_not_fit_stay_on_the_cpu(folder):
    load, ids = transformers.AutoModelForCausalLM.from_pretrained, torch.tensor([[5, 6, 7]])
    model = load(folder, device_map="auto", max_memory={0: "230KB", "cpu": "1GB"})
    assert set(model.hf_device_map.values()) == {0, "cpu"}
    assert_same(model(ids.vulkan()).logits.cpu(), load(folder)(ids).logits, WHOLE_MODEL)


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("mixtral", {"num_local_experts": 4}),
        pytest.param("qwen3_moe", {"num_experts": 4, "moe_intermediate_size": 32}, marks=slow),
    ],
)
def test_mixtures_of_experts_run_and_train(kind, sizes):
    model, ids = tiny(kind, num_experts_per_tok=2, **sizes), prompt(6)
    here = copy.deepcopy(model).vulkan()
    tokens = here.generate(
        torch.tensor([ids]).vulkan(), max_new_tokens=3, do_sample=False, eos_token_id=None
    )
    assert tokens[0, 6:].tolist() == greedy(model, ids, 3)
    for one in (model, here):
        one.config.output_router_logits = True
    expected = train(model, use_cpu=True)[1]
    assert_same(train(here)[1], expected, 1e-4)


@slow
@pytest.mark.parametrize("compiles", [False, True])
def test_experts_in_bfloat16(compiles):
    model = tiny("mixtral", num_local_experts=2, num_experts_per_tok=2).bfloat16()
    ids = torch.tensor([prompt(12)])
    here = copy.deepcopy(model).vulkan()
    run = torch.compile(here, fullgraph=True) if compiles else here
    run(ids.vulkan(), labels=ids.vulkan()).loss.backward()
    model.float()(ids, labels=ids).loss.backward()
    for ours, theirs in zip(here.parameters(), model.parameters(), strict=True):
        assert_same(ours.grad.float().cpu(), theirs.grad, 1e-1)

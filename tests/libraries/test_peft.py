import peft
import pytest
import safetensors.torch
import torch
from checks import WHOLE_MODEL, assert_same
from training import tiny, train, weights_of


def adapted(**options):
    settings = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], **options)
    return peft.get_peft_model(tiny(), settings)


def test_adapters_save_and_load():
    model, ids = adapted(init_lora_weights=False), torch.tensor([[5, 6, 7]])
    expected = model(ids).logits
    model.vulkan().save_pretrained("adapter")
    loaded = peft.PeftModel.from_pretrained(tiny().vulkan(), "adapter")
    assert_same(loaded(ids.vulkan()).logits.cpu(), expected, WHOLE_MODEL)
    assert_same(loaded.merge_and_unload()(ids.vulkan()).logits.cpu(), expected, WHOLE_MODEL)
    on_cpu = peft.PeftModel.from_pretrained(tiny(), "adapter")
    assert all(weight.is_cpu for weight in on_cpu.parameters())
    assert torch.equal(on_cpu(ids).logits, expected)


@pytest.mark.slow
def test_adapters_resume():
    whole, losses = train(adapted(lora_dropout=0.3))
    resumed, again = train(adapted(lora_dropout=0.3), "other", "run/checkpoint-2")
    assert torch.equal(again, losses)
    torch.testing.assert_close(weights_of(resumed.model), weights_of(whole.model), rtol=0, atol=0)


@pytest.mark.parametrize("device", ["vulkan", "vulkan:0", 0])
def test_safetensors(device):
    tensors = {
        str(kind): torch.randn(3, 4).to(kind) for kind in (torch.bfloat16, torch.float8_e5m2)
    }
    safetensors.torch.save_file({name: x.vulkan() for name, x in tensors.items()}, "file")
    loaded = safetensors.torch.load_file("file", device=device)
    assert all(x.is_vulkan for x in loaded.values())
    assert_same([loaded[name].cpu() for name in tensors], list(tensors.values()))
    with safetensors.safe_open("file", "pt", device=device) as file:
        part = file.get_slice("torch.bfloat16")[1:, :2]
    assert part.is_vulkan
    assert_same(part.cpu(), tensors["torch.bfloat16"][1:, :2])

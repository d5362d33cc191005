"""What a new shape or number may cost: after a warm-up, no shader."""

import math

import pytest
import torch
import transformers
from beside_cpu import check, counted
from checks import WHOLE_MODEL, assert_same

from pumice import _core


def tiny_llama():
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(num_attention_heads=4, num_key_value_heads=2, **sizes)
    return transformers.LlamaForCausalLM(config)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x + i,
        lambda x, i: x.long() * -i,
        lambda x, i: x * (i / 7),
        lambda x, i: x.clamp(max=i) == i,
        lambda x, i: x[i].clone(),
        lambda x, i: x[:, 3:i].sum(1),
        lambda x, i: x.tril(i),
        lambda x, i: x.new_full((i, 3), i),
        lambda x, i: torch.arange(i, device=x.device),
        lambda x, i: torch.cat([x[:i], x[:2]]).softmax(0),
        lambda x, i: x[:i] @ x[:, :i],
    ],
)
def test_new_integers_and_sizes(function):
    x = torch.randint(40, (40, 40)).float()

    def run(numbers):
        for i in numbers:
            check(lambda x: function(x, i), x)  # noqa: B023

    run([5, 6])
    assert counted("pipelines_made", lambda: run(range(7, 30))) == 0


def test_numbers_in_float64_are_exact():
    def run(numbers):
        for number in numbers:
            x = torch.tensor([1, 0], dtype=torch.float64, device="vulkan")
            assert (x * number).tolist() == [number, 0]
            assert x.add_(x.flip(0), alpha=number).tolist() == [1, number]

    run([0.1, 1e-300, 1e300])
    assert counted("pipelines_made", lambda: run(math.pi**i for i in range(-30, 30, 7))) == 0


def test_forty_steps_of_decoding():
    model, tokens = tiny_llama().eval(), torch.randint(64, (1, 49))
    with torch.no_grad():
        expected = model(tokens).logits[:, 6:]
        model.vulkan()
        cache, logits = model(tokens[:, :6].vulkan()).past_key_values, []

        def decode(positions):
            for i in positions:
                logits.append(
                    model(tokens[:, i : i + 1].vulkan(), past_key_values=cache).logits.cpu()
                )

        decode(range(6, 9))
        assert counted("pipelines_made", lambda: decode(range(9, 49))) == 0
    assert_same(torch.cat(logits, 1), expected, WHOLE_MODEL)


def test_twenty_lengths_of_training():
    models = {"cpu": tiny_llama(), "vulkan": tiny_llama().vulkan()}
    models["vulkan"].load_state_dict(models["cpu"].state_dict())
    optimizers = {name: torch.optim.AdamW(model.parameters()) for name, model in models.items()}

    def train(lengths):
        for length in lengths:
            tokens, losses = torch.randint(64, (2, length)), []
            for device, model in models.items():
                losses.append(model(tokens.to(device), labels=tokens.to(device)).loss)
                losses[-1].backward()
                optimizers[device].step()
                optimizers[device].zero_grad()
            assert losses[1].item() == pytest.approx(losses[0].item(), rel=1e-4)

    train([33, 34])
    assert counted("pipelines_made", lambda: train(range(35, 55))) == 0


def test_an_error_has_the_sizes_of_its_own_call():
    for size in (5, 9):
        with pytest.raises(RuntimeError, match=str(size)):
            torch.zeros(size, device="vulkan")[torch.tensor([20]).vulkan()].cpu()


def test_a_write_to_a_part_is_one_dispatch():
    cache, new = torch.zeros(2, 50, 8, device="vulkan"), torch.ones(2, 3, 8, device="vulkan")
    places = torch.tensor([4, 9, 2]).vulkan()
    assert counted("dispatches_recorded", lambda: cache[:, 20:23].copy_(new)) == 1
    assert counted("dispatches_recorded", lambda: cache.index_copy_(1, places, new)) == 1
    assert cache.sum((0, 2)).nonzero().flatten().tolist() == [2, 4, 9, 20, 21, 22]
    # This one reads what it overwrites.
    check(lambda x: x[:, ::2].copy_(x.flip(1)[:, ::2]).add_(1), torch.randn(4, 6))


@pytest.mark.slow
def test_the_pipelines_in_memory_are_bounded():
    x = torch.ones(4, dtype=torch.float64, device="vulkan")

    def run():
        for i in range(4500):
            x.add_((i + 1) * 1e-200)

    assert counted("pipelines_made", run) > 4096
    assert _core.counters()["pipelines_kept"] <= 4096

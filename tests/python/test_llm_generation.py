"""The generation loop: its cache, stopping, sampling and bad input."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from decoders import decoder, greedy, prompt, true_logits

import pumice
from pumice.llm import LanguageModel


@pytest.fixture(scope="module")
def model():
    return decoder(num_hidden_layers=1, vocab_size=1100)


@pytest.fixture(scope="module")
def lm(model):
    return LanguageModel(model, max_length=128)


def tokens(lm, ids, count, **settings):
    return list(lm.generate(ids, count, stop_ids=(), **settings))


def test_earlier_turns_are_not_computed_again(lm, model):
    turn = prompt(13) + tokens(lm, prompt(13), 10) + prompt(3, seed=1)
    before = lm.tokens_computed
    assert tokens(lm, turn, 5) == greedy(model, turn, 5)
    assert lm.tokens_computed - before == (1 + 3) + (5 - 1)
    edited = turn[:10] + prompt(4, seed=2)
    assert tokens(lm, edited, 5) == greedy(model, edited, 5)


def test_it_stops_at_a_stop_id_and_at_max_length(lm, model):
    expected = greedy(model, prompt(13), 8)
    assert list(lm.generate(prompt(13), 8, stop_ids=[expected[3]])) == expected[:4]
    assert lm.stop_ids == [2]
    assert tokens(lm, prompt(13), 0) == []
    assert tokens(lm, prompt(125), 50) == greedy(model, prompt(125), 3)


def test_streams_and_threads_take_turns(lm, model):
    prompts = [prompt(13, seed) for seed in range(3)]
    expected = [greedy(model, ids, 6) for ids in prompts]
    streams = [lm.generate(ids, 6, stop_ids=()) for ids in prompts]
    assert list(zip(*streams, strict=True)) == list(zip(*expected, strict=True))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda ids: tokens(lm, ids, 6), prompts)) == expected


def test_ids_may_be_arrays_and_batches_of_one(lm):
    expected = tokens(lm, prompt(13), 3)
    for ids in (np.array(prompt(13), np.int32), torch.tensor([prompt(13)]), tuple(prompt(13))):
        assert tokens(lm, ids, 3) == expected


def test_an_interrupt_leaves_the_model_usable(lm, model):
    expected = greedy(model, prompt(13), 100)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)

    def generate_for_ever(seconds):
        signal.setitimer(signal.ITIMER_REAL, seconds)
        while True:
            tokens(lm, prompt(13), 100)

    try:
        for seconds in (0.001, 0.01, 0.05):
            with pytest.raises(KeyboardInterrupt):
                generate_for_ever(seconds)
            assert tokens(lm, prompt(13) + expected[:20], 4) == expected[20:24]
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_a_seed_fixes_the_tokens(lm):
    first, again, other = (tokens(lm, [7], 20, temperature=1.0, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert tokens(lm, [7], 20, temperature=1.0) != tokens(lm, [7], 20, temperature=1.0)


@pytest.mark.parametrize(
    "settings",
    [{"top_k": 1}, {"top_p": 0.0}, {"top_k": 1, "temperature": 1e6}, {"temperature": 1e-30}],
)
def test_sampling_that_leaves_no_choice_is_greedy(lm, settings):
    assert tokens(lm, [7], 8, **({"temperature": 1.0} | settings)) == tokens(lm, [7], 8)


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "min_p"),
    [(0.3, 0, 1, 0), (2.0, 6, 1, 0), (0.5, 0, 0.5, 0), (1.5, 20, 0.4, 0), (0.7, 30, 0.9, 0.3)],
)
def test_draws_follow_the_distribution_of_transformers(lm, temperature, top_k, top_p, min_p):
    draws = 400
    scores = torch.from_numpy(lm.logits([7]))[None] / temperature
    scores = transformers.TopKLogitsWarper(top_k or 1100)(None, scores)
    scores = transformers.TopPLogitsWarper(top_p)(None, scores)
    expected = transformers.MinPLogitsWarper(min_p)(None, scores).softmax(1)[0] * draws
    settings = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
    drawn = [tokens(lm, [7], 1, seed=seed, **settings)[0] for seed in range(draws)]
    counts = torch.bincount(torch.tensor(drawn), minlength=1100)
    assert (expected > 10).sum() > 2
    assert counts[expected == 0].sum() == 0
    assert counts[expected > 10].min() > 0
    assert ((counts - expected).abs() < 4 * expected.sqrt() + 2).all()


@pytest.mark.parametrize("cut", [{"top_k": 5}, {"top_p": 0.004}, {"top_k": 20, "top_p": 0.23}])
def test_a_cut_among_logits_that_are_nearly_tied(lm, cut):
    """With one token ruled out, the range is that of the temperature, and dwarfs the others'."""
    mask = np.full(35, -1, np.int32)
    mask[0] = -2
    likeliest = 1 + np.argsort(-lm.logits([7])[1:])
    settings = {"temperature": 300.0, "allowed": lambda _: mask} | cut
    drawn = {tokens(lm, [7], 1, seed=seed, **settings)[0] for seed in range(60)}
    assert drawn == set(likeliest[:5].tolist())


@pytest.mark.parametrize(
    ("repetition", "presence", "frequency"), [(0.3, 0, 0), (1, -2, 0), (0.5, 3, -1), (0.2, 0, 4)]
)
def test_penalties(lm, model, repetition, presence, frequency):
    """They favour repeats here, since a random model makes few."""
    ids, reply = prompt(13), []
    for _ in range(12):
        scores = true_logits(model, ids + reply)[None]
        processor = transformers.RepetitionPenaltyLogitsProcessor(float(repetition))
        scores = processor(torch.tensor([ids + reply]), scores)[0]
        counts = torch.bincount(torch.tensor(reply, dtype=torch.int64), minlength=1100)
        reply.append(int((scores - presence * (counts > 0) - frequency * counts).argmax()))
    settings = {"repetition": repetition, "presence": presence, "frequency": frequency}
    assert tokens(lm, ids, 12, **{f"{name}_penalty": x for name, x in settings.items()}) == reply
    assert reply != tokens(lm, ids, 12)


@pytest.mark.parametrize(
    ("ids", "settings", "message"),
    [
        ([1] * 129, {}, "129 tokens, and max_length is 128"),
        ([1] * 128, {}, "no room"),
        ([5, 1100], {}, "id 1100 at position 1, but the vocabulary has 1100"),
        ([-1], {}, "id -1"),
        ([2**70], {}, "does not fit"),
        ([], {}, "no tokens"),
        ("hello", {}, "expected token ids"),
        ([1.5], {}, "must be an integer"),
        ([[1], [2]], {}, "must be an integer"),
        ([1], {"temperature": float("nan")}, "temperature is nan"),
        ([1], {"top_p": 1.5}, "top_p is 1.5"),
        ([1], {"top_k": -2}, "top_k is -2"),
        ([1], {"min_p": 2}, "min_p is 2"),
        ([1], {"repetition_penalty": 0}, "repetition_penalty is 0"),
        ([1], {"presence_penalty": float("inf")}, "presence_penalty is inf"),
    ],
)
def test_bad_arguments_are_refused_at_once(lm, ids, settings, message):
    with pytest.raises(pumice.Error, match=message):
        lm.generate(ids, 4, **settings)


def test_logits_that_are_nan_are_an_error():
    model = decoder(num_hidden_layers=1, vocab_size=1100)
    model.get_input_embeddings().weight.data[9] = torch.nan
    lm = LanguageModel(model, max_length=128)
    with pytest.raises(pumice.Error, match="logits are NaN"):
        tokens(lm, [*prompt(12), 9], 3)
    assert tokens(lm, [7], 20) == greedy(model, [7], 20)
    assert tokens(lm, prompt(4), 3) == greedy(model, prompt(4), 3)


def test_a_cache_beyond_all_limits_is_refused_with_the_figure():
    with pytest.raises(pumice.Error, match=r"would have \d+ elements"):
        LanguageModel(decoder(), max_length=10**9)


def test_models_of_other_kinds_are_refused():
    with pytest.raises(pumice.UnsupportedError, match="not a decoder"):
        LanguageModel(decoder().model)
    with pytest.raises(pumice.UnsupportedError, match="cannot run as a decoder"):
        LanguageModel(decoder("bloom", "eager", head_dim=...))
    windowed = decoder(
        "gpt_neo", "eager", attention_types=[[["global", "local"], 1]], window_size=8
    )
    with pytest.raises(pumice.UnsupportedError, match="cannot run as a decoder"):
        LanguageModel(windowed, max_length=64)

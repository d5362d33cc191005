"""Sequences that are decoded together give what each gives alone."""

import itertools
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from decoders import FAMILIES, decoder, greedy, prompt, true_logits

import pumice
from pumice.llm import LanguageModel

ROW_BYTES = 2 * 2 * 16 * 4
QUICK = {"mixtral", "gemma2", "qwen3_5", "phi3_longrope"}


@pytest.fixture(scope="module")
def model():
    return decoder()


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("batches")
    LanguageModel(model, max_length=1200).save(path)
    return path


@pytest.fixture
def lm(folder):
    return LanguageModel.load(folder, max_batch=4)


def together(lm, streams):
    """The tokens of each stream, or its error, and the number of steps."""
    made, running, steps = [[] for _ in streams], dict(enumerate(streams)), 0
    while running:
        lm.step(running.values())
        steps += 1
        for place, stream in list(running.items()):
            try:
                while stream.ready:
                    made[place].append(next(stream))
            except StopIteration:
                del running[place]
            except Exception as error:
                made[place] = error
                del running[place]
    return made, steps


def replies(lm, prompts, count):
    return together(lm, [lm.generate(ids, count, stop_ids=()) for ids in prompts])[0]


def by_whole_passes(model, ids, count):
    ids = list(ids)
    for _ in range(count):
        ids.append(int(true_logits(model, ids).argmax()))
    return ids[-count:]


def mask_of(tokens):
    return np.packbits(np.isin(np.arange(320), tokens), bitorder="little").view(np.int32)


@pytest.mark.parametrize(
    "family", [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in FAMILIES]
)
def test_each_family_in_a_batch(family):
    model = FAMILIES[family]()
    lm = LanguageModel(model, max_length=100, max_batch=3)
    # Replies cross a page's end and the turning point of LongRoPE; one prompt goes on from another.
    prompts = [prompt(18, 1), prompt(61, 2), prompt(19, 3), prompt(61, 2) + prompt(3, 4)]
    assert replies(lm, prompts, 9) == [by_whole_passes(model, ids, 9) for ids in prompts]


def test_one_step_serves_all_sequences(lm, model):
    prompts = [prompt(5 + seed % 4, seed) for seed in range(4)]
    made, steps = together(lm, [lm.generate(ids, 20, stop_ids=()) for ids in prompts])
    assert made == [greedy(model, ids, 20) for ids in prompts]
    assert steps == len(prompts) + 19
    # Attention does not wait for the write to its page.
    assert lm.describe().index("attention") < lm.describe().index("pumice.cached")


def test_sequences_join_and_leave_with_their_own_settings(lm, folder):
    settings = [
        {},
        {"temperature": 0.9, "seed": 1},
        {"temperature": 1.3, "top_k": 5, "seed": 2},
        {"repetition_penalty": 1.5, "frequency_penalty": 0.5},
        {"temperature": 1.0, "top_p": 0.6, "min_p": 0.02, "presence_penalty": 1.0, "seed": 3},
        {"stop_ids": range(0, 300, 5)},
        {},
    ]

    def streams(one):
        return [
            one.generate(prompt(17) + prompt(6, i), 8 + 3 * i, **{"stop_ids": ()} | own)
            for i, own in enumerate(settings)
        ]

    alone = [list(stream) for stream in streams(LanguageModel.load(folder))]
    assert together(lm, streams(lm))[0] == alone


def test_streams_that_are_read_go_along(lm, model):
    prompts = [prompt(6, seed) for seed in range(6)]
    expected = [greedy(model, ids, 24) for ids in prompts]
    streams = [lm.generate(ids, 24, stop_ids=()) for ids in prompts]
    first = [next(stream) for stream in streams[:2]]
    assert streams[0].ready
    rest = zip(*itertools.zip_longest(*streams), strict=True)
    made = [first[i : i + 1] + [x for x in own if x is not None] for i, own in enumerate(rest)]
    assert made == expected
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda x: list(lm.generate(x, 24, stop_ids=())), prompts)) == expected


def test_threads_may_read_one_stream(lm, model):
    stream = lm.generate(prompt(6), 60, stop_ids=())
    with ThreadPoolExecutor(3) as pool:
        shares = list(pool.map(list, [stream] * 3))
    assert sorted(itertools.chain(*shares)) == sorted(greedy(model, prompt(6), 60))


def test_a_stream_that_nobody_reads_stops(lm):
    idle = lm.generate(prompt(6), 1000, stop_ids=())
    next(idle)
    list(lm.generate(prompt(6, 1), 40, stop_ids=()))
    assert lm.tokens_computed < 6 + 6 + 40 + 12


def test_a_closed_stream_frees_its_place(lm, model):
    streams = [lm.generate(prompt(6, seed), 1000, stop_ids=()) for seed in range(5)]
    for _ in range(10):
        lm.step(streams)
    assert [stream.ready for stream in streams] == [True] * 4 + [False]
    streams[1].close()
    for _ in range(5):
        lm.step(streams)
    assert list(streams[1]) == []
    assert streams[4].ready
    assert list(itertools.islice(streams[4], 6)) == greedy(model, prompt(6, 4), 6)


def test_a_common_prefix_is_computed_and_kept_once(lm, model):
    prompts = [prompt(500) + prompt(5, seed) for seed in range(1, 5)]
    streams = [lm.generate(ids, 20, stop_ids=()) for ids in prompts]
    assert together(lm, streams)[0] == [greedy(model, ids, 20) for ids in prompts]
    assert [stream.cached_tokens for stream in streams] == [0, 500, 500, 500]
    assert lm.tokens_computed == 500 + 4 * (5 + 19)
    # Seven pages are shared, each sequence has two of its own, and the pool has a quarter to spare.
    assert lm.cache_bytes <= 2 * 19 * 64 * ROW_BYTES


def test_conversations_that_take_turns_stay_in_the_cache(lm):
    chats = [prompt(20, seed) for seed in range(3)]
    for turn in range(6):
        for chat in chats:
            stream = lm.generate(chat, 4, stop_ids=())
            length = len(chat)
            chat += list(stream) + prompt(7, length)
            assert stream.cached_tokens == (length - 8 if turn else 0)


def test_a_long_prompt_leaves_the_others_their_turns(lm, model):
    short = lm.generate(prompt(6), 50, stop_ids=())
    next(short)
    long = lm.generate(prompt(1100, 1), 1)
    between = []
    while not long.ready:
        lm.step([short, long])
        while short.ready:
            between.append(next(short))
    assert len(between) >= 3
    assert list(long) == greedy(model, prompt(1100, 1), 1)


def test_rings_are_shared_too():
    model = decoder("mistral", num_hidden_layers=1, sliding_window=8)
    lm = LanguageModel(model, max_length=4096, max_batch=2)
    prompts = [prompt(515), prompt(515)[:510] + prompt(4, 1)]
    assert replies(lm, prompts, 12) == [greedy(model, ids, 12) for ids in prompts]
    assert lm.tokens_computed == 515 + 4 + 2 * 11


@pytest.mark.parametrize("options", [{"kv_cache": "int8"}, {"weights": "int4"}])
def test_options_in_a_batch(folder, options):
    alone, lm = (LanguageModel.load(folder, max_batch=size, **options) for size in (1, 3))
    prompts = [prompt(6, seed) for seed in range(3)]
    assert replies(lm, prompts, 6) == replies(alone, prompts, 6)
    weights = [one.stats.weight_bytes - one.cache_bytes for one in (alone, lm)]
    assert weights[1] - weights[0] < 4 * 3 * 1200


def test_a_batch_on_each_kernel_path(caps, folder, model):
    lm = LanguageModel.load(folder, max_batch=10)
    prompts = [prompt(61 + seed % 3, seed) for seed in range(10)]
    assert replies(lm, prompts, 6) == [greedy(model, ids, 6) for ids in prompts]


def test_a_sequence_that_fails_leaves_the_others_alone():
    model = decoder(num_hidden_layers=1)
    prompts = [prompt(6, seed) for seed in range(3)]
    expected = [greedy(model, ids, 10) for ids in prompts]
    others = {*itertools.chain(*prompts, expected[0], expected[2], expected[1][:3])}
    poison = next(token for token in expected[1][3:-1] if token not in others)
    model.get_input_embeddings().weight.data[poison] = torch.nan
    lm = LanguageModel(model, max_length=128, max_batch=4)
    first, second, third, fourth = replies(lm, [*prompts, [*prompt(5), poison]], 10)
    assert [first, third] == [expected[0], expected[2]]
    for failure in (second, fourth):
        assert "logits are NaN" in str(failure)
    assert replies(lm, prompts[::2], 10) == expected[::2]


@pytest.mark.parametrize("family", [pytest.param("gemma3_text", marks=pytest.mark.slow), "lfm2"])
def test_streams_that_come_pause_and_go_at_random(family, tmp_path):
    LanguageModel(FAMILIES[family](), max_length=600).save(tmp_path)
    alone, lm = (LanguageModel.load(tmp_path, max_batch=size) for size in (1, 3))
    rng = random.Random(0)
    texts, running, compared = [prompt(60), prompt(505, 1)], [], 0
    for _ in range(300):
        if len(running) < 5 and rng.random() < 0.3:
            text = rng.choice(texts)
            ids = text[: len(text) - rng.choice([0, 0, 1, 9, 30])][:560]
            ids += prompt(rng.choice([0, 1, 4]) if ids else 4, rng.randrange(99))
            settings = rng.choice([{}, {"allowed": lambda _: None}, {"repetition_penalty": 0.8}])
            alone.reset()
            expected = list(alone.generate(ids, 12, stop_ids=range(20), **settings))
            stream = lm.generate(ids, 12, stop_ids=range(20), **settings)
            running.append((stream, expected.copy()))
            texts.append(ids + expected)
        if running and rng.random() < 0.04:
            running.pop(rng.randrange(len(running)))[0].close()
        if rng.random() < 0.01:
            lm.reset()
        lm.step([stream for stream, _ in running if rng.random() < 0.9])
        for stream, expected in running.copy():
            while stream.ready and expected:
                assert next(stream) == expected.pop(0)
                compared += 1
            if not expected:
                assert list(stream) == []
                running.remove((stream, expected))
    assert compared > 150


def test_logprobs(lm, model):
    ids = prompt(6)
    plain = lm.generate(prompt(6, 1), 9, stop_ids=())
    next(plain)
    stream = lm.generate(ids, 4, temperature=1.5, seed=1, stop_ids=(), logprobs=3)
    for token in stream:
        truth = true_logits(model, ids).log_softmax(0)
        chosen, top = stream.logprobs
        assert chosen == pytest.approx(truth[token].item(), abs=1e-4)
        assert [one for one, _ in top] == truth.topk(3).indices.tolist()
        assert [one for _, one in top] == pytest.approx(truth.topk(3).values.tolist(), abs=1e-4)
        ids.append(token)
    assert plain.logprobs is None


@pytest.mark.parametrize("max_batch", [1, 4])
def test_masks(folder, model, max_batch):
    lm, seen = LanguageModel.load(folder, max_batch=max_batch), []

    def choices(previous):
        return [x for x in range(300) if x % 7 == (previous or 0) % 5]

    def allowed(previous):
        seen.append(previous)
        return mask_of(choices(previous))

    def broken(previous):
        return None if previous is None else 1 / 0

    ids, expected = prompt(6), []
    for _ in range(8):
        among = choices(expected[-1] if expected else None)
        expected.append(among[true_logits(model, ids + expected)[among].argmax()])
    streams = [
        lm.generate(ids, 8, stop_ids=(), allowed=allowed),
        lm.generate(ids, 8, stop_ids=()),
        lm.generate(ids, 8, 2.0, (), top_p=0.9, allowed=lambda _: mask_of([31, 32, 299])),
        lm.generate(ids, 8, allowed=broken),
        lm.generate(ids, 8, allowed=lambda _: mask_of([300])),
        lm.generate(ids, 8, allowed=lambda _: mask_of([1])[:9]),
    ]
    made = together(lm, streams)[0]
    assert made[:2] == [expected, greedy(model, ids, 8)]
    assert seen == [None, *expected[:-1]]
    assert len(made[2]) == 8
    assert set(made[2]) <= {31, 32, 299}
    assert isinstance(made[3], ZeroDivisionError)
    assert "allows no token" in str(made[4])
    assert "the mask has 9 words" in str(made[5])


def test_sequences_wait_where_their_caches_do_not_fit_together(tmp_path):
    model = decoder(num_hidden_layers=1, num_key_value_heads=4, head_dim=256)
    LanguageModel(model, max_length=2000).save(tmp_path)
    script = (
        "import sys; from pumice.llm import LanguageModel\n"
        "lm = LanguageModel.load(sys.argv[1], max_batch=16)\n"
        "streams = [lm.generate([3 + i] * 4, 70, stop_ids=()) for i in range(16)]\n"
        "for _ in range(2000): lm.step(streams)\n"
        "print([list(stream)[-3:] for stream in streams]); print(lm.cache_bytes)"
    )
    limited = os.environ | {"PUMICE_MEMORY_LIMIT": "12MiB"}
    made, held = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path], env=limited, text=True
    ).splitlines()
    assert made == str([greedy(model, [3 + i] * 4, 70)[-3:] for i in range(16)])
    assert int(held) < 16 * 74 * 8192


def test_bad_batches(lm, folder):
    for size in (0, 513, "many", 2.5):
        with pytest.raises(pumice.Error, match="max_batch is"):
            LanguageModel.load(folder, max_batch=size)
    with pytest.raises(pumice.Error, match="for language models"):
        pumice.compile(torch.relu, torch.ones(2), max_batch=2)
    with pytest.raises(pumice.Error, match="another model's"):
        lm.step([LanguageModel.load(folder).generate([1], 1)])
    twice = lm.generate(prompt(6), 5, stop_ids=())
    for _ in range(5):
        lm.step([twice, twice])
    assert list(twice) == list(lm.generate(prompt(6), 5, stop_ids=()))


@pytest.mark.parametrize(("version", "size"), [(1, 1), (2, 4)])
def test_stored_folders_open_with_a_batch(capfd, version, size):
    path = Path(__file__).parents[1] / "data" / f"llm-format-{version}"
    for folder in (file.parent for file in path.rglob("pumice.json")):
        lm = LanguageModel.load(folder, max_batch=4)
        assert lm.max_batch == size
        assert ("one sequence at a time" in capfd.readouterr().err) == (size == 1)
        prompts = [[3, 4, 5], [6, 7, 8]]
        assert replies(lm, prompts, 4) == replies(LanguageModel.load(folder), prompts, 4)

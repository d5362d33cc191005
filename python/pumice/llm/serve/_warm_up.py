"""Compiling the shaders that requests would otherwise wait for, with all others behind them."""

import math
from typing import Any

import numpy as np

from .. import LanguageModel, TokenStream

# Each power of two has its own plan, for the tokens of a prompt and for the sequences of a batch.
_PROMPT_LENGTHS = (4, 8, 16, 32, 64, 128, 256, 512)
_STEPS_OF_EACH_SIZE = 3


def warm_up(model: LanguageModel, defaults: dict[str, Any]) -> None:
    random = np.random.default_rng(0)

    def start(length: int, count: int, sampling: dict[str, Any]) -> TokenStream:
        prompt = random.integers(model.vocabulary_size, size=min(length, model.max_length - 2))
        return model.generate(prompt, count, stop_ids=(), **sampling)

    # Software takes longer to run a long prompt than to compile for it.
    lengths = _PROMPT_LENGTHS[:1] if model.device.kind == "software" else _PROMPT_LENGTHS
    sizes = [math.ceil(model.max_batch / 2**shift) for shift in range(model.max_batch.bit_length())]
    for sampling in ({"temperature": 0.0}, defaults):
        for length in lengths:
            list(start(length, 2, sampling))
        count = model.max_batch + _STEPS_OF_EACH_SIZE * len(sizes) + 2
        streams = [start(_PROMPT_LENGTHS[0], count, sampling) for _ in range(model.max_batch)]
        while not all(stream.ready for stream in streams):
            model.step(streams)
        for size in sizes:
            for _ in range(_STEPS_OF_EACH_SIZE):
                model.step(streams[:size])
        for stream in streams:
            stream.close()
    model.reset()

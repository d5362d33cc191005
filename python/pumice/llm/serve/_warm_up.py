"""Making the plans that requests would otherwise wait for, with all others behind them."""

import math
from typing import Any

import numpy as np

from .. import LanguageModel, TokenStream

# Each power of two has its own plan, for the tokens of a prompt and for the sequences of a batch.
_PROMPT_LENGTHS = (4, 8, 16, 32, 64, 128, 256, 512)
# So have contexts up to 512 tokens, and those up to 4,096.
_CONTEXTS = (0, 512)
_STEPS_OF_EACH_SIZE = 3


def warm_up(model: LanguageModel, defaults: dict[str, Any]) -> None:
    random = np.random.default_rng(0)
    # Software takes longer to run a long prompt than to compile for it.
    few = 1 if model.device.kind == "software" else None
    sizes = [math.ceil(model.max_batch / 2**shift) for shift in range(model.max_batch.bit_length())]

    def start(context: int, length: int, count: int, sampling: dict[str, Any]) -> TokenStream:
        prompt = [0] * context + random.integers(model.vocabulary_size, size=length).tolist()
        return model.generate(prompt[: model.max_length - 2], count, stop_ids=(), **sampling)

    def decode(context: int, sampling: dict[str, Any]) -> None:
        count = model.max_batch + _STEPS_OF_EACH_SIZE * len(sizes) + 2
        streams = [start(context, 4, count, sampling) for _ in range(model.max_batch)]
        while not all(stream.ready for stream in streams):
            model.step(streams)
        for size in sizes:
            for _ in range(_STEPS_OF_EACH_SIZE):
                model.step(streams[:size])

    for context in _CONTEXTS[:few]:
        for sampling in ({"temperature": 0.0}, defaults):
            decode(context, sampling)
        for length in _PROMPT_LENGTHS[:few]:
            list(start(context, length, 1, defaults))
    model.reset()

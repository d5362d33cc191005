"""Damages GGUF files at random. Each must load, or be refused quickly and in one line."""

import argparse
import dataclasses
import itertools
import math
import random
import sys
import tempfile
import time
from pathlib import Path

import torch

import pumice
from pumice.llm import _gguf, _gguf_config, _gguf_model, _gguf_tokenizer, _gguf_vocabulary

SEEDS = sorted((Path(__file__).parents[1] / "data" / "gguf").glob("*.gguf"))
_INTEGERS = [
    0,
    1,
    2,
    3,
    5,
    8,
    9,
    255,
    1024,
    2**16,
    2**24,
    2**31,
    2**32 - 1,
    2**40,
    2**63,
    2**64 - 1,
]
_VALUES = [*_INTEGERS, -1, 0.5, 1e-40, 1e38, math.nan, math.inf, True, False, "", "a\nb", "yarn"]
_VALUES += ["longrope", "llama", [], [0, 0], [1, 2], [math.nan] * 4, ["a", "b"], [[1], [2]]]
_RARE_KEYS = ["nextn_predict_layers", "expert_count", "rope.scaling.type", "rope.scaling.factor"]
_RARE_KEYS += ["attention.sliding_window_pattern", "rope.dimension_count", "attention.key_length"]
_TOKENIZER = {
    "tokenizer.ggml.pre": "qwen2",
    "tokenizer.ggml.tokens": ["<unk>", "<s>", "<|im_end|>", "a", "b", "ab"],
    "tokenizer.ggml.token_type": [2, 3, 3, 1, 1, 1],
    "tokenizer.ggml.scores": [0.0, 0.0, 0.0, -1.0, -2.0, -3.0],
    "tokenizer.ggml.merges": ["a b"],
    "tokenizer.ggml.bos_token_id": 1,
    "tokenizer.ggml.eos_token_id": 2,
    "tokenizer.ggml.add_bos_token": True,
    "tokenizer.chat_template": "{{ messages }}",
}


def _with_damaged_bytes(rng, seed, scratch):
    data = bytearray(seed.read_bytes())
    header = min(entry.offset for entry in _gguf.read(seed).tensors.values())
    for _ in range(rng.randint(1, 3)):
        at, width = rng.randrange(header), rng.choice([1, 4, 8])
        match rng.randrange(10):
            case 0:
                del data[rng.choice([at, rng.randrange(len(data) + 1)]) :]
            case 1:
                data[at : at + rng.randrange(16)] = rng.randbytes(rng.randrange(16))
            case 2 | 3 | 4:
                data[at : at + 1] = rng.randbytes(1)
            case _:
                data[at : at + width] = rng.choice(_INTEGERS).to_bytes(8, "little")[:width]
    scratch.write_bytes(data)
    return _gguf.read(scratch)


def _with_damaged_entries(rng, seed, _):
    """Most damaged bytes stop the reader. These files pass it, and reach what comes after."""
    file = _gguf.read(seed)
    metadata, tensors = file.metadata, file.tensors
    if rng.random() < 0.2:
        metadata |= {"tokenizer.ggml.model": rng.choice(["gpt2", "llama"]), **_TOKENIZER}
    rare = [f"{metadata['general.architecture']}.{key}" for key in _RARE_KEYS]
    for _ in range(rng.randint(1, 2)):
        key, name = rng.choice([*metadata, *rare]), rng.choice(list(tensors))
        match rng.randrange(10):
            case 0:
                metadata.pop(key, None)
            case 1:
                del tensors[name]
            case 2:
                shape = tuple(rng.choices([1, 2, *tensors[name].shape], k=rng.randint(1, 3)))
                tensors[name] = dataclasses.replace(tensors[name], shape=shape)
            case _:
                metadata[key] = rng.choice(_VALUES)
    return file


def survives(number, scratch, whole):
    """Whether case `number` loaded. Only `whole` cases go on to `transformers`, which is slow."""
    rng = random.Random(number)
    damaged = rng.choice([_with_damaged_bytes, _with_damaged_entries])
    try:
        file = damaged(rng, rng.choice(SEEDS), scratch)
        _gguf_config.check(file)
        _gguf_vocabulary.end_ids(file)
        if whole:
            _gguf_tokenizer.tokenizer_of(file)
            _gguf_model.build(file, lambda entry, dtype: torch.zeros(entry.shape, dtype=dtype))
    except pumice.Error as error:
        lines = str(error).splitlines()
        if len(lines) != 1 or ".gguf: " not in lines[0]:
            raise
        return False
    except BaseException as error:
        error.add_note(f"in case {number}")
        raise
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--first", type=int, default=random.randrange(2**40), help="of the cases")
    arguments = parser.parse_args()
    end, loaded = time.monotonic() + arguments.seconds, 0
    with tempfile.TemporaryDirectory() as folder:
        for count in itertools.count(1):
            number, start = arguments.first + count - 1, time.monotonic()
            loaded += survives(number, Path(folder, "damaged.gguf"), whole=number % 8 == 0)
            # The first cases import the models' modules.
            if count > 1000 and time.monotonic() - start > 10:
                sys.exit(f"case {number} took more than 10 s")
            if start > end:
                break
    print(f"{count} cases from {arguments.first}, of which {loaded} loaded", file=sys.stderr)


if __name__ == "__main__":
    main()

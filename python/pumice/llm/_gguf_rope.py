"""The `rope_parameters` of a `transformers` configuration, from a GGUF file."""

import math
from typing import Any

import numpy as np

from ._gguf import read_vector
from ._gguf_keys import Keys

TENSORS = ("rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight")
_DIVISORS, _LONG, _SHORT = TENSORS
_LLAMA3_BAND = {"low_freq_factor": 1.0, "high_freq_factor": 4.0}


def _divisors(keys: Keys, tensor: str) -> list[float]:
    values = read_vector(keys.file, tensor, keys.rotary_size // 2)
    if not all(0 < value < math.inf for value in values):
        raise keys.file.error(f"the tensor {tensor} has a value that is not a positive number")
    return values


def _original_length(keys: Keys) -> int:
    return int(keys.count("rope.scaling.original_context_length", keys.count("context_length")))


def _longrope(keys: Keys, long: list[float], short: list[float], length: int) -> dict[str, Any]:
    return {
        "rope_type": "longrope",
        "long_factor": long,
        "short_factor": short,
        "factor": max(keys.count("context_length") / length, 1.0),
        "attention_factor": keys.number("rope.scaling.attn_factor", 1.0),
        "original_max_position_embeddings": length,
    }


def _divided(keys: Keys, theta: float, divisors: list[float]) -> dict[str, Any]:
    """Files keep Llama 3's scaling only as a divisor for each frequency."""
    low, high = _LLAMA3_BAND.values()
    factor = max(divisors)
    turns_per_token = theta ** -np.linspace(0, 1, len(divisors), endpoint=False) / (2 * math.pi)
    for length in (2**power for power in range(4, 21)):
        kept = np.clip((length * turns_per_token - low) / (high - low), 0, 1)
        if np.allclose(1 / ((1 - kept) / factor + kept), divisors, rtol=1e-5, atol=0):
            return {
                "rope_type": "llama3",
                "factor": factor,
                "original_max_position_embeddings": length,
                **_LLAMA3_BAND,
            }
    # LongRoPE takes any divisors.
    return _longrope(keys, divisors, divisors, keys.count("context_length"))


def _yarn(keys: Keys, factor: float, defaults: dict[str, Any]) -> dict[str, Any]:
    parameters = {
        "rope_type": "yarn",
        "factor": factor,
        "original_max_position_embeddings": _original_length(keys),
        "beta_fast": keys.number("rope.scaling.yarn_beta_fast", 32.0),
        "beta_slow": keys.number("rope.scaling.yarn_beta_slow", 1.0),
        **defaults,
    }
    truncate = keys.flag("rope.scaling.yarn_truncate", defaults.get("truncate", True))
    return {**parameters, "truncate": truncate}


def _scaling(keys: Keys, theta: float, yarn: dict[str, Any]) -> dict[str, Any]:
    kind = keys.get("rope.scaling.type", "linear")
    if kind not in ("none", "linear", "yarn", "longrope"):
        raise keys.unsupported("rope.scaling.type")
    factor = keys.number("rope.scaling.factor", keys.number("rope.scale_linear", 1.0))
    scaled = kind != "none" and factor != 1
    is_long = kind == "longrope" or _LONG in keys.file.tensors or _SHORT in keys.file.tensors
    if scaled + is_long + (_DIVISORS in keys.file.tensors) > 1:
        raise keys.file.unsupported("it combines two kinds of RoPE scaling")
    if is_long:
        long, short = _divisors(keys, _LONG), _divisors(keys, _SHORT)
        return _longrope(keys, long, short, _original_length(keys))
    if keys.number("rope.scaling.attn_factor", 1.0) != 1:
        raise keys.unsupported("rope.scaling.attn_factor")
    if _DIVISORS in keys.file.tensors:
        return _divided(keys, theta, _divisors(keys, _DIVISORS))
    if not scaled:
        return {"rope_type": "default"}
    return (
        _yarn(keys, factor, yarn) if kind == "yarn" else {"rope_type": "linear", "factor": factor}
    )


def rope_parameters(keys: Keys, yarn: dict[str, Any]) -> dict[str, Any]:
    """`yarn` has further parameters, for the case that the file asks for YaRN."""
    if keys.rotary_size % 2:
        raise keys.file.error(f"RoPE cannot rotate {keys.rotary_size} elements of a head in pairs")
    if (theta := keys.number("rope.freq_base", 10000.0)) <= 1:
        raise keys.invalid("rope.freq_base", "above 1")
    return {"rope_theta": theta, **_scaling(keys, theta, yarn)}


def rotated_share(keys: Keys) -> float:
    """`transformers` multiplies it by the head size and rounds down."""
    share = keys.rotary_size / keys.head_size
    return share if int(share * keys.head_size) == keys.rotary_size else math.nextafter(share, 1)

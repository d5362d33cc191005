"""Writes models of real shapes with random weights, as GGUF files or as a safetensors checkpoint.

Speed does not depend on the values, so each matrix is cut from one pool of random blocks.
"""

import json
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import gguf
import numpy as np
from numpy.typing import NDArray

Dimensions = tuple[int, ...]
_STD = 0.02
_POOL_WEIGHTS = 2**25
# Where a block has its fp16 scale, and then the fp16 scale of its minimum.
_SCALE_OFFSETS = {
    **dict.fromkeys(["Q8_0", "Q4_0", "Q5_0", "IQ4_NL", "IQ4_XS"], (0,)),
    **dict.fromkeys(["Q4_1", "Q5_1", "Q4_K", "Q5_K"], (0, 2)),
    "Q2_K": (80, 82),
    "Q3_K": (108,),
    "Q6_K": (208,),
}


@dataclass(frozen=True)
class Shape:
    architecture: str
    layers: int
    vocabulary: int
    tied: bool
    keys: dict[str, Any]


SHAPES = {
    "llama-3-8b": Shape(
        "llama",
        layers=32,
        vocabulary=128256,
        tied=False,
        keys={
            "context_length": 131072,
            "embedding_length": 4096,
            "feed_forward_length": 14336,
            "attention.head_count": 32,
            "attention.head_count_kv": 8,
            "attention.key_length": 128,
            "attention.value_length": 128,
            "attention.layer_norm_rms_epsilon": 1e-5,
            "rope.freq_base": 5e5,
        },
    ),
    "qwen3-30b-a3b": Shape(
        "qwen3moe",
        layers=48,
        vocabulary=151936,
        tied=False,
        keys={
            "context_length": 40960,
            "embedding_length": 2048,
            "feed_forward_length": 6144,
            "expert_feed_forward_length": 768,
            "expert_count": 128,
            "expert_used_count": 8,
            "attention.head_count": 32,
            "attention.head_count_kv": 4,
            "attention.key_length": 128,
            "attention.value_length": 128,
            "attention.layer_norm_rms_epsilon": 1e-6,
            "rope.freq_base": 1e6,
        },
    ),
    "qwen3.5-4b": Shape(
        "qwen35",
        layers=32,
        vocabulary=248320,
        tied=True,
        keys={
            "context_length": 262144,
            "embedding_length": 2560,
            "feed_forward_length": 9216,
            "full_attention_interval": 4,
            "attention.head_count": 16,
            "attention.head_count_kv": 4,
            "attention.key_length": 256,
            "attention.value_length": 256,
            "attention.layer_norm_rms_epsilon": 1e-6,
            "rope.freq_base": 1e7,
            "rope.dimension_count": 64,
            "rope.dimension_sections": [11, 11, 10, 0],
            "ssm.conv_kernel": 4,
            "ssm.state_size": 128,
            "ssm.group_count": 16,
            "ssm.time_step_rank": 32,
            "ssm.inner_size": 4096,
        },
    ),
}


def _set_scales(blocks: NDArray[np.uint8], type: str, scales: Any) -> NDArray[np.uint8]:
    for offset, scale in zip(_SCALE_OFFSETS[type], scales, strict=True):
        blocks[:, offset : offset + 2].view(np.float16)[:, 0] = scale
    return blocks


@cache
def _unit_scales(type: str) -> NDArray[np.float64]:
    """The scales that give blocks of random bytes a mean of 0 and a standard deviation of 1."""
    ggml_type = gguf.GGMLQuantizationType[type]
    size = gguf.GGML_QUANT_SIZES[ggml_type][1]
    sample = np.random.default_rng(0).integers(0, 256, (4096, size), np.uint8)
    terms = [
        gguf.dequantize(_set_scales(sample, type, one), ggml_type).ravel()
        for one in np.eye(len(_SCALE_OFFSETS[type]))
    ]
    scales = np.array([1.0, *(-terms[0].mean() / term.mean() for term in terms[1:])])
    return np.asarray(scales / (scales @ np.stack(terms)).std())


def random_blocks(
    type: str, shape: Dimensions, rng: np.random.Generator, std: float = _STD
) -> NDArray[np.uint8]:
    """The bytes of a random tensor of `shape`, with the bytes of each row along the last axis."""
    ggml_type = gguf.GGMLQuantizationType[type]
    length, size = gguf.GGML_QUANT_SIZES[ggml_type]
    if length == 1:
        values = rng.standard_normal(shape, np.float32) * np.float32(std)
        return np.asarray(gguf.quantize(values, ggml_type)).view(np.uint8)
    count = math.prod(shape) // length
    blocks = rng.integers(0, 256, (count, size), np.uint8)
    if type == "MXFP4":
        # The 16 values have a standard deviation of about 3, and the exponent a bias of 127.
        blocks[:, 0] = 127 + round(math.log2(std / 3.9)) + rng.integers(-1, 2, count)
    else:
        factors = std * rng.uniform(0.5, 1.5, count) * rng.choice([-1, 1], count)
        _set_scales(blocks, type, [scale * factors for scale in _unit_scales(type)])
    return blocks.reshape(*shape[:-1], -1)


class _Pools:
    """Each has an odd number of blocks, so that the rows of a matrix differ."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._pools: dict[tuple[str, float], NDArray[np.uint8]] = {}

    def write(self, file: BinaryIO, type: str, shape: Dimensions, std: float = _STD) -> None:
        length, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[type]]
        if (type, std) not in self._pools:
            pool_shape = (_POOL_WEIGHTS - length,)
            self._pools[type, std] = random_blocks(type, pool_shape, self._rng, std)
        pool = self._pools[type, std].reshape(-1, size)
        left, start = math.prod(shape) // length, int(self._rng.integers(len(pool)))
        while left:
            piece = pool[start : start + left]
            file.write(piece.data)
            left, start = left - len(piece), 0


def _attention(shape: Shape) -> dict[str, Dimensions]:
    keys = shape.keys
    width, head = keys["embedding_length"], keys["attention.key_length"]
    queries, values = (keys[f"attention.head_count{kv}"] * head for kv in ("", "_kv"))
    gated = "ssm.state_size" in keys
    tensors: dict[str, Dimensions] = {
        "attn_q.weight": (2 * queries if gated else queries, width),
        "attn_k.weight": (values, width),
        "attn_v.weight": (values, width),
        "attn_output.weight": (width, queries),
    }
    if shape.architecture != "llama":
        tensors |= {"attn_q_norm.weight": (head,), "attn_k_norm.weight": (head,)}
    return tensors


def _delta_net(keys: dict[str, Any]) -> dict[str, Dimensions]:
    width, inner, heads = (
        keys["embedding_length"],
        keys["ssm.inner_size"],
        keys["ssm.time_step_rank"],
    )
    mixed = inner + 2 * keys["ssm.group_count"] * keys["ssm.state_size"]
    return {
        "attn_qkv.weight": (mixed, width),
        "attn_gate.weight": (inner, width),
        "ssm_conv1d.weight": (mixed, keys["ssm.conv_kernel"]),
        "ssm_dt.bias": (heads,),
        "ssm_a": (heads,),
        "ssm_beta.weight": (heads, width),
        "ssm_alpha.weight": (heads, width),
        "ssm_norm.weight": (inner // heads,),
        "ssm_out.weight": (width, inner),
    }


def _feed_forward(keys: dict[str, Any]) -> dict[str, Dimensions]:
    width, inner = keys["embedding_length"], keys["feed_forward_length"]
    if experts := keys.get("expert_count"):
        inner = keys["expert_feed_forward_length"]
        return {
            "ffn_gate_inp.weight": (experts, width),
            "ffn_gate_exps.weight": (experts, inner, width),
            "ffn_up_exps.weight": (experts, inner, width),
            "ffn_down_exps.weight": (experts, width, inner),
        }
    return {
        "ffn_gate.weight": (inner, width),
        "ffn_up.weight": (inner, width),
        "ffn_down.weight": (width, inner),
    }


def _tensors(shape: Shape, layers: int) -> Iterator[tuple[str, Dimensions]]:
    width, interval = shape.keys["embedding_length"], shape.keys.get("full_attention_interval", 1)
    yield "token_embd.weight", (shape.vocabulary, width)
    for i in range(layers):
        layer = {
            "attn_norm.weight": (width,),
            **(_delta_net(shape.keys) if (i + 1) % interval else _attention(shape)),
            "post_attention_norm.weight" if interval > 1 else "ffn_norm.weight": (width,),
            **_feed_forward(shape.keys),
        }
        yield from ((f"blk.{i}.{name}", dimensions) for name, dimensions in layer.items())
    yield "output_norm.weight", (width,)
    if not shape.tied:
        yield "output.weight", (shape.vocabulary, width)


def _type_of(name: str, dimensions: Dimensions, type: str, tied: bool) -> str:
    if len(dimensions) == 1 or "gate_inp" in name or "conv1d" in name:
        return "F32"
    if type != "Q4_K_M":
        return type
    if "attn_v" in name or "ffn_down" in name:
        return "Q4_K" if int(name.split(".")[1]) % 2 else "Q6_K"
    return "Q6_K" if name == ("token_embd.weight" if tied else "output.weight") else "Q4_K"


def _fp32_values(name: str, dimensions: Dimensions, rng: np.random.Generator) -> Any:
    if "norm" in name:
        return np.ones(dimensions)
    if name.endswith("ssm_a"):
        return -rng.uniform(0.01, 1, dimensions)
    return rng.normal(0, 0.3 if "conv1d" in name else _STD, dimensions)


def _add_tokenizer(writer: Any, size: int) -> None:
    """Byte-level BPE, whose other tokens are made-up words."""
    from tokenizers import pre_tokenizers

    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ab"]
    tokens += [f"\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}w{i}" for i in range(len(tokens), size)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("llama-bpe")
    writer.add_token_list([*tokens[:-1], "<|end_of_text|>"])
    writer.add_token_types([gguf.TokenType.NORMAL] * (size - 1) + [gguf.TokenType.CONTROL])
    writer.add_token_merges(["a b"])
    writer.add_bos_token_id(size - 1)
    writer.add_eos_token_id(size - 1)


def write(
    shape: str,
    type: str,
    path: str | os.PathLike[str],
    layers: int | None = None,
    tokenizer: bool = False,
) -> None:
    """`type` is that of all matrices, or "Q4_K_M" for a mix of Q4_K and Q6_K."""
    model = SHAPES[shape]
    layers = layers or model.layers
    writer = gguf.GGUFWriter(path, model.architecture)
    for key, value in {**model.keys, "block_count": layers, "vocab_size": model.vocabulary}.items():
        add = {int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}
        add[value.__class__](f"{model.architecture}.{key}", value)
    if tokenizer:
        _add_tokenizer(writer, model.vocabulary)
    else:
        writer.add_tokenizer_model("no_vocab")
    tensors = [(*one, _type_of(*one, type, model.tied)) for one in _tensors(model, layers)]
    for name, dimensions, stored in tensors:
        ggml_type = gguf.GGMLQuantizationType[stored]
        in_bytes = gguf.quant_shape_to_byte_shape(dimensions, ggml_type)
        writer.add_tensor_info(name, in_bytes, np.uint8, math.prod(in_bytes), ggml_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    pools, rng = _Pools(), np.random.default_rng(1)
    with open(path, "ab") as file:
        for name, dimensions, stored in tensors:
            writer.write_padding(file, file.tell())
            if _type_of(name, dimensions, "F16", model.tied) == "F32":
                file.write(_fp32_values(name, dimensions, rng).astype(np.float32).data)
            elif name == "token_embd.weight" and "expert_count" in model.keys:
                # Random attention adds much the same vector to all tokens. Unless their own
                # embeddings outweigh it, they all choose the same experts.
                pools.write(file, stored, dimensions, std=4.0)
            else:
                pools.write(file, stored, dimensions)
        writer.write_padding(file, file.tell())


_CHECKPOINT_NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
    "blk": "model.layers",
}


def write_checkpoint(shape: str, folder: str | os.PathLike[str], layers: int | None = None) -> None:
    """Writes a Llama in bfloat16, for `transformers`."""
    model = SHAPES[shape]
    if model.architecture != "llama":
        raise ValueError(f"{shape} is not a Llama")
    layers = layers or model.layers
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": "bfloat16",
        "vocab_size": model.vocabulary,
        "num_hidden_layers": layers,
        "tie_word_embeddings": model.tied,
        "max_position_embeddings": model.keys["context_length"],
        "hidden_size": model.keys["embedding_length"],
        "intermediate_size": model.keys["feed_forward_length"],
        "num_attention_heads": model.keys["attention.head_count"],
        "num_key_value_heads": model.keys["attention.head_count_kv"],
        "rms_norm_eps": model.keys["attention.layer_norm_rms_epsilon"],
        "rope_parameters": {"rope_type": "default", "rope_theta": model.keys["rope.freq_base"]},
    }
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "config.json").write_text(json.dumps(config, indent=2))
    tensors = dict(_tensors(model, layers))
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, dimensions in tensors.items():
        start, end = end, end + 2 * math.prod(dimensions)
        renamed = ".".join(_CHECKPOINT_NAMES.get(part, part) for part in name.split("."))
        header[renamed] = {"dtype": "BF16", "shape": dimensions, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    pools = _Pools()
    with Path(folder, "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for dimensions in tensors.values():
            if len(dimensions) == 1:
                ones = np.ones(dimensions, np.float32)
                file.write(gguf.quantize(ones, gguf.GGMLQuantizationType.BF16).data)
            else:
                pools.write(file, "BF16", dimensions)

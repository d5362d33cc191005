"""Writing small GGUF files from `transformers` models, and reading them back on the CPU."""

import json
import re
from pathlib import Path

import gguf
import numpy as np
import torch

from bench.gguf_files import random_blocks
from pumice.llm import _gguf, _gguf_model

__all__ = ["CONVERTED", "TYPES", "dequantized", "random_blocks", "reference", "write_gguf"]

# Files from llama.cpp's own converter, of every architecture.
CONVERTED = Path(__file__).parents[1] / "data" / "gguf"
TYPES = [type.name for type in _gguf.TYPES.values()]

_ARCHITECTURES = {
    "llama": "llama",
    "mixtral": "llama",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "qwen3_moe": "qwen3moe",
    "qwen3_5_text": "qwen35",
    "qwen3_5_moe_text": "qwen35moe",
    "gpt_oss": "gpt-oss",
}
_KEYS = {
    "num_hidden_layers": "block_count",
    "max_position_embeddings": "context_length",
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "vocab_size": "vocab_size",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "sliding_window": "attention.sliding_window",
    "num_experts": "expert_count",
    "num_local_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "shared_expert_intermediate_size": "expert_shared_feed_forward_length",
    "linear_conv_kernel_dim": "ssm.conv_kernel",
    "linear_key_head_dim": "ssm.state_size",
    "linear_num_key_heads": "ssm.group_count",
    "linear_num_value_heads": "ssm.time_step_rank",
}
_ROPE_KEYS = {
    "rope_theta": ("rope.freq_base", float),
    "rope_type": ("rope.scaling.type", lambda name: name.replace("default", "none")),
    "factor": ("rope.scaling.factor", float),
    "original_max_position_embeddings": ("rope.scaling.original_context_length", int),
    "beta_fast": ("rope.scaling.yarn_beta_fast", float),
    "beta_slow": ("rope.scaling.yarn_beta_slow", float),
    "truncate": ("rope.scaling.yarn_truncate", bool),
}
_NAMES = {
    "mlp.gate.weight": "ffn_gate_inp.weight",
    "self_attn.sinks": "attn_sinks.weight",
    "linear_attn.dt_bias": "ssm_dt.bias",
    "mlp.experts.down_proj": "ffn_down_exps.weight",
    "mlp.experts.down_proj_bias": "ffn_down_exps.bias",
}


def _keys(config):
    if not getattr(config, "norm_topk_prob", True):
        raise ValueError("GGUF files of this architecture imply norm_topk_prob=True")
    keys = {key: value for name, key in _KEYS.items() if (value := getattr(config, name, None))}
    if config.model_type == "gpt_oss":
        keys["expert_feed_forward_length"] = config.intermediate_size
    rope = config.rope_parameters
    keys |= {key: cast(rope[name]) for name, (key, cast) in _ROPE_KEYS.items() if name in rope}
    head = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    keys["attention.key_length"] = keys["attention.value_length"] = head
    keys["rope.dimension_count"] = int(head * rope.get("partial_rotary_factor", 1))
    kinds = getattr(config, "layer_types", None) or []
    if "sliding_attention" in kinds:
        keys["attention.sliding_window_pattern"] = [kind == "sliding_attention" for kind in kinds]
    if hasattr(config, "linear_num_value_heads"):
        keys["attention.recurrent_layers"] = [kind == "linear_attention" for kind in kinds]
        keys["ssm.inner_size"] = config.linear_num_value_heads * config.linear_value_head_dim
    return keys


def _tiled(config, name, tensor):
    """The order of a gated delta net's value heads in GGUF."""
    groups, heads = config.linear_num_key_heads, config.linear_num_value_heads
    dim = 1 if "out_proj" in name else 0
    start = 2 * groups * config.linear_key_head_dim if re.search("qkv|conv1d", name) else 0
    order = torch.arange(start, tensor.shape[dim]).view(groups, heads // groups, -1).transpose(0, 1)
    return tensor.index_select(dim, torch.cat([torch.arange(start), order.flatten()]))


def _converted(config, architecture, name, tensor):
    if architecture == "llama" and re.search("[qk]_proj", name):
        halves = tensor.unflatten(0, (-1, 2, _keys(config)["attention.key_length"] // 2))
        return halves.transpose(1, 2).flatten(0, 2)
    if architecture == "gpt-oss" and name.endswith("_proj"):
        return tensor.mT
    if "linear_attn" in name:
        tensor = tensor if "norm" in name else _tiled(config, name, tensor)
        return -tensor.exp() if "A_log" in name else tensor.squeeze(1) if "conv" in name else tensor
    if architecture.startswith("qwen35") and name.endswith("norm.weight"):
        return tensor + 1
    return tensor


def _tensors(model, architecture):
    config = model.config
    number = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(number, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        tensor = _converted(config, architecture, name, parameter.detach().float())
        layer, rest = re.fullmatch(r"(?:model\.layers\.(\d+)\.)?(.*)", name).groups()
        if "gate_up_proj" in name:
            interleaved = architecture == "gpt-oss"
            halves = (tensor[:, ::2], tensor[:, 1::2]) if interleaved else tensor.chunk(2, 1)
            suffix = "bias" if name.endswith("bias") else "weight"
            for role, half in zip(("gate", "up"), halves, strict=True):
                yield f"blk.{layer}.ffn_{role}_exps.{suffix}", half
        elif rest in _NAMES:
            yield f"blk.{layer}.{_NAMES[rest]}", tensor
        else:
            yield names.get_name(name, try_suffixes=(".weight", ".bias")), tensor


def _stored(name, values, type, rng):
    """The bytes and the type. As in llama.cpp, only matrices of whole blocks are quantized."""
    if values.ndim == 1 or re.search(r"gate_inp|conv1d|\.bias", name):
        type = "F32"
    elif values.shape[-1] % gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[type]][0]:
        type = "F16"
    ggml_type = gguf.GGMLQuantizationType[type]
    try:
        return gguf.quantize(values, ggml_type), ggml_type
    except NotImplementedError:
        return random_blocks(type, values.shape, rng, float(values.std())), ggml_type


def _add_tokenizer(writer, tokenizer, size, pre):
    tokens = {i: token for token, i in tokenizer.get_vocab().items()}
    types = dict.fromkeys(tokens, gguf.TokenType.NORMAL)
    for i, added in tokenizer.added_tokens_decoder.items():
        types[i] = gguf.TokenType.CONTROL if added.special else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list([tokens.get(i, f"[PAD{i}]") for i in range(size)])
    writer.add_token_types([int(types.get(i, gguf.TokenType.UNUSED)) for i in range(size)])
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    for role in ("bos", "eos", "unk", "pad"):
        if (i := getattr(tokenizer, f"{role}_token_id")) is not None:
            getattr(writer, f"add_{role}_token_id")(i)
    writer.add_add_bos_token(tokenizer.encode("") == [tokenizer.bos_token_id])
    writer.add_chat_template(tokenizer.chat_template)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_gguf(model, path, type="F32", tokenizer=None, parts=1, pre="smollm"):
    """Writes `model`, and returns the path of the file or of its first part.

    `type` is that of the matrices, or a function from a tensor's name to it. Types that the gguf
    package cannot encode get random blocks, so compare with `reference`, not with `model`.
    `tokenizer` is a byte-level BPE that splits text as `pre` says.
    """
    architecture = _ARCHITECTURES[model.config.model_type]
    tensors = list(_tensors(model, architecture))
    in_a_part = -(-len(tensors) // parts) if parts > 1 else 0
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=in_a_part)
    for key, value in _keys(model.config).items():
        kind = gguf.GGUFValueType.get_type(value)
        kind = gguf.GGUFValueType.UINT32 if kind == gguf.GGUFValueType.INT32 else kind
        writer.add_key_value(f"{architecture}.{key}", value, kind)
    if tokenizer is None:
        writer.add_tokenizer_model("none")
    else:
        _add_tokenizer(writer, tokenizer, model.config.vocab_size, pre)
    rng = np.random.default_rng(0)
    for name, tensor in tensors:
        wanted = type(name) if callable(type) else type
        data, ggml_type = _stored(name, tensor.contiguous().numpy(), wanted, rng)
        writer.add_tensor(name, data, raw_dtype=ggml_type)
    finish(writer)
    return writer.format_shard_names(Path(path))[0]


def dequantized(entry, dtype=torch.float32):
    data = np.fromfile(entry.path, np.uint8, entry.size, offset=entry.offset)
    values = gguf.dequantize(
        data.reshape(*entry.shape[:-1], -1), gguf.GGMLQuantizationType[entry.type]
    )
    return torch.from_numpy(values).to(dtype)


def reference(path):
    """The model of a file in fp32, with the weights that the gguf package decodes."""
    model = _gguf_model.build(_gguf.read(path), dequantized)
    return model.float()

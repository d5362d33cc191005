"""Small random language models whose output depends on every token before it."""

import copy
from functools import partial

import torch
import transformers

SIZES = {
    "vocab_size": 300,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 1024,
    "tie_word_embeddings": False,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}


def _randomized(auto_class, config, attention):
    torch.manual_seed(1)
    model = auto_class.from_config(config, attn_implementation=attention)
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight) * 0.15)
    return model.eval()


def decoder(kind="llama", attention="sdpa", **changes):
    """A change to `...` leaves that setting out."""
    settings = {name: value for name, value in (SIZES | changes).items() if value is not ...}
    config = transformers.AutoConfig.for_model(kind, **copy.deepcopy(settings))
    return _randomized(transformers.AutoModelForCausalLM, config, attention)


def with_vision(kind, text, vision, **changes):
    parts = copy.deepcopy({"text_config": SIZES | text, "vision_config": vision})
    config = transformers.AutoConfig.for_model(kind, **parts, **changes)
    return _randomized(transformers.AutoModelForImageTextToText, config, "sdpa")


WINDOWED = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
_EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_LOCAL_EXPERTS = {"num_local_experts": 6, "num_experts_per_tok": 2}
_SHARED_EXPERT = _EXPERTS | {"shared_expert_intermediate_size": 32}
_DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 8,
}
_SECTIONS = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [3, 3, 2]}
_QWEN3_5 = _DELTA_NET | {"rope_parameters": _SECTIONS | {"partial_rotary_factor": 1.0}}
_CONVOLVED = {"layer_types": ["conv", "full_attention"]}
_LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1 + i / 8 for i in range(8)],
    "long_factor": [2.0 + i for i in range(8)],
}
_VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 28,
    "patch_size": 14,
}
_QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
GEMMA3N = {
    "num_hidden_layers": 4,
    "num_kv_shared_layers": 2,
    "layer_types": WINDOWED["layer_types"] * 2,
    "sliding_window": 8,
    "vocab_size_per_layer_input": 300,
    "hidden_size_per_layer_input": 16,
    "laurel_rank": 16,
    "activation_sparsity_pattern": [0.95, 0.0, 0.0, 0.0],
}


def _slow_to_forget(kind, **changes):
    """As they are initialized, most heads of a recurrence forget within a token or two."""
    model = decoder(kind, **changes)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if name.endswith("A_log"):
                weight.uniform_(-4, -1)
            elif name.endswith(("dt_bias", "dt_proj.bias")):
                weight.uniform_(-1, 1)
    return model


FAMILIES = {
    "llama": decoder,
    "qwen2": partial(decoder, "qwen2"),
    "qwen3": partial(decoder, "qwen3"),
    "gemma": partial(decoder, "gemma"),
    "gemma2": partial(decoder, "gemma2", "eager", attn_logit_softcapping=2.0, **WINDOWED),
    "gemma3_text": partial(decoder, "gemma3_text", **WINDOWED),
    "mistral": partial(decoder, "mistral", sliding_window=8),
    "phi3": partial(decoder, "phi3"),
    "phi3_longrope": partial(
        decoder, "phi3", original_max_position_embeddings=24, rope_parameters=_LONG_ROPE
    ),
    "gpt2": partial(decoder, "gpt2"),
    "gptj": partial(decoder, "gptj", "eager", rotary_dim=8, n_inner=96),
    "gpt_neox": partial(decoder, "gpt_neox"),
    "falcon": partial(decoder, "falcon", head_dim=...),
    "qwen3_moe": partial(decoder, "qwen3_moe", norm_topk_prob=True, **_EXPERTS),
    "mixtral": partial(decoder, "mixtral", **_LOCAL_EXPERTS),
    "gpt_oss": partial(decoder, "gpt_oss", "eager", **_LOCAL_EXPERTS, **WINDOWED),
    "deepseek_v3": partial(
        decoder,
        "deepseek_v3",
        head_dim=...,
        num_key_value_heads=4,
        first_k_dense_replace=1,
        n_routed_experts=8,
        n_group=4,
        topk_group=2,
        num_experts_per_tok=3,
        moe_intermediate_size=32,
        q_lora_rank=32,
        kv_lora_rank=32,
        qk_rope_head_dim=8,
        qk_nope_head_dim=16,
        v_head_dim=16,
    ),
    "qwen3_next": partial(_slow_to_forget, "qwen3_next", **_DELTA_NET, **_SHARED_EXPERT),
    "qwen3_5": partial(_slow_to_forget, "qwen3_5_text", **_QWEN3_5),
    "qwen3_5_moe": partial(_slow_to_forget, "qwen3_5_moe_text", **_QWEN3_5, **_SHARED_EXPERT),
    "lfm2": partial(decoder, "lfm2", **_CONVOLVED),
    "lfm2_moe": partial(decoder, "lfm2_moe", num_dense_layers=1, **_CONVOLVED, **_EXPERTS),
    "granitemoehybrid": partial(
        _slow_to_forget,
        "granitemoehybrid",
        layer_types=["mamba", "attention"],
        shared_intermediate_size=32,
        mamba_n_heads=8,
        mamba_n_groups=2,
        mamba_d_state=16,
        mamba_chunk_size=16,
        **_LOCAL_EXPERTS,
    ),
    "mamba": partial(
        _slow_to_forget, "mamba", attention="eager", intermediate_size=..., state_size=8
    ),
    "mamba2": partial(
        _slow_to_forget,
        "mamba2",
        attention="eager",
        num_heads=8,
        n_groups=2,
        state_size=16,
        chunk_size=16,
    ),
    "gemma3n": partial(decoder, "gemma3n_text", **GEMMA3N),
    "gemma3": partial(
        with_vision, "gemma3", WINDOWED, _VISION, mm_tokens_per_image=4, tie_word_embeddings=False
    ),
    "mistral3": partial(
        with_vision, "mistral3", {"sliding_window": None}, _VISION, tie_word_embeddings=False
    ),
    "qwen2_5_vl": partial(with_vision, "qwen2_5_vl", {"rope_parameters": _SECTIONS}, _QWEN_VISION),
    "qwen3_5_vl": partial(with_vision, "qwen3_5", _QWEN3_5, _QWEN_VISION),
}


def prompt(length, seed=0):
    return torch.randint(3, 300, (length,), generator=torch.Generator().manual_seed(seed)).tolist()


def true_logits(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0, -1].float()


def greedy(model, ids, count):
    """The tokens of transformers' own generate."""
    given = torch.tensor([ids])
    output = model.generate(
        given,
        attention_mask=torch.ones_like(given),
        max_new_tokens=count,
        do_sample=False,
        eos_token_id=None,
    )
    return output[0, len(ids) :].tolist()

"""The table of GGUF architectures, and what each is in `transformers`."""

from dataclasses import dataclass, field, replace
from typing import Any

from . import _gguf_fields as get
from . import _gguf_layouts as lay
from ._gguf_fields import count, flag, number

_Layouts = dict[str, lay.Layout]


@dataclass(frozen=True)
class Row:
    model_type: str
    # Fields of the configuration beside COMMON_FIELDS: constants, or functions of the keys.
    fields: dict[str, Any] = field(default_factory=dict)
    # By a regular expression for the end of a parameter's name. They come before COMMON_LAYOUTS.
    layouts: _Layouts = field(default_factory=dict)
    # The row applies only to files in which this key is set and not 0.
    when: str | None = None
    # Keys with the only value that `transformers` implements, and their value when absent.
    fixed: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    # A regular expression for tensors that the model does not need.
    spare: str | None = None
    # RoPE: whether there is any, whether it may cover a part of each head, further parameters,
    # further parameters for YaRN, and the base for sliding layers that have their own.
    rope: bool = True
    partial_rope: bool = False
    rope_fields: dict[str, Any] = field(default_factory=dict)
    yarn_fields: dict[str, Any] = field(default_factory=dict)
    sliding_theta: get.Field | None = None


_WIDTH, _HEADS = count("embedding_length"), count("attention.head_count")
_FEED_FORWARD = count("feed_forward_length")
_EPSILON = number("attention.layer_norm_rms_epsilon")

COMMON_FIELDS = {
    "vocab_size": get.rows_of("token_embd.weight"),
    "max_position_embeddings": count("context_length"),
    "hidden_size": _WIDTH,
    "num_hidden_layers": lambda keys: keys.layers,
    "num_attention_heads": _HEADS,
    "tie_word_embeddings": lambda keys: "output.weight" not in keys.file.tensors,
}
COMMON_LAYOUTS = {
    r"experts\.gate_up_proj": lay.either(
        lay.concatenated("ffn_gate_exps.weight", "ffn_up_exps.weight"),
        lay.named("ffn_gate_up_exps.weight"),
    ),
    r"experts\.down_proj": lay.named("ffn_down_exps.weight"),
    r"\.(gate|router)\.weight": lay.named("ffn_gate_inp.weight"),
    r"(e_score_correction|expert)_bias": lay.named("exp_probs_b.bias"),
    r"dt_bias": lay.named("ssm_dt.bias"),
    r"A_log": lay.log_of_negated("ssm_a"),
}

_DECODER = {
    "intermediate_size": _FEED_FORWARD,
    "num_key_value_heads": count("attention.head_count_kv", _HEADS),
    "head_dim": lambda keys: keys.head_size,
    "rms_norm_eps": _EPSILON,
}
_BIASES = {
    "attention_bias": get.has_tensor("attn_q.bias"),
    "mlp_bias": get.has_tensor("ffn_up.bias"),
}
_PAIRED_ROWS: _Layouts = {r"[qk]_proj\.(weight|bias)": lay.rotary_halves}
_OFFSET_NORMS: _Layouts = {r"(?<!linear_attn\.)norm\.weight": lay.minus_one}

_USED = count("expert_used_count")
_EXPERT_WIDTH = count("expert_feed_forward_length", get.quotient(_FEED_FORWARD, _USED))
_SHARED_WIDTH = count("expert_shared_feed_forward_length", _FEED_FORWARD)
_LOCAL_EXPERTS = {"num_local_experts": count("expert_count"), "num_experts_per_tok": _USED}
_EXPERTS = {
    "num_experts": count("expert_count"),
    "num_experts_per_tok": _USED,
    "moe_intermediate_size": _EXPERT_WIDTH,
    "intermediate_size": count("feed_forward_length", _EXPERT_WIDTH, least=0),
    "norm_topk_prob": True,
}
_SHARED_EXPERT = {**_EXPERTS, "shared_expert_intermediate_size": _SHARED_WIDTH}
_SIGMOID_ROUTER = {"expert_gating_func": (2, 1)}

_SSM_HEADS, _SSM_WIDTH = count("ssm.time_step_rank"), count("ssm.inner_size")
_DELTA_NET = {
    **_DECODER,
    "linear_conv_kernel_dim": count("ssm.conv_kernel"),
    "linear_key_head_dim": count("ssm.state_size"),
    "linear_value_head_dim": get.quotient(_SSM_WIDTH, _SSM_HEADS),
    "linear_num_key_heads": count("ssm.group_count"),
    "linear_num_value_heads": _SSM_HEADS,
    "layer_types": get.layer_types(
        "linear_attention",
        get.pattern("attention.recurrent_layers", count("full_attention_interval", 4)),
    ),
}
_QKV_GATE, _BETA_ALPHA = "attn_qkv_gate.weight", "ssm_beta_alpha.weight"
_TILED_VALUE_HEADS: _Layouts = {
    **_OFFSET_NORMS,
    r"in_proj_qkv\.weight": lay.grouped_values(
        lay.either(lay.named("attn_qkv.weight"), lay.first_rows(_QKV_GATE)), after_keys=True
    ),
    r"in_proj_z\.weight": lay.grouped_values(
        lay.either(lay.named("attn_gate.weight"), lay.last_rows(_QKV_GATE))
    ),
    r"in_proj_b\.weight": lay.grouped_values(
        lay.either(lay.named("ssm_beta.weight"), lay.first_rows(_BETA_ALPHA))
    ),
    r"in_proj_a\.weight": lay.grouped_values(
        lay.either(lay.named("ssm_alpha.weight"), lay.last_rows(_BETA_ALPHA))
    ),
    r"conv1d\.weight": lay.grouped_values(lay.standard, after_keys=True),
    r"out_proj\.weight": lay.grouped_values(lay.standard, dim=1),
    r"dt_bias": lay.grouped_values(COMMON_LAYOUTS["dt_bias"]),
    r"A_log": lay.grouped_values(COMMON_LAYOUTS["A_log"]),
}

_SHORT_CONVOLUTIONS = {
    **_DECODER,
    "norm_eps": _EPSILON,
    "conv_L_cache": count("shortconv.l_cache"),
    "layer_types": get.layers_without_kv_heads("conv"),
}
_NO_WINDOW = {"attention.sliding_window": (0, 0)}

_MULTIPLIERS = {
    **_DECODER,
    "attention_bias": _BIASES["attention_bias"],
    "attention_multiplier": number("attention.scale", lambda keys: keys.head_size**-0.5),
    "embedding_multiplier": number("embedding_scale", 1.0),
    "residual_multiplier": number("residual_scale", 1.0),
    "logits_scaling": number("logit_scale", 1.0),
}
_SHARED_MLP: _Layouts = {
    **_PAIRED_ROWS,
    r"shared_mlp\.input_linear\.weight": lay.either(
        lay.concatenated("ffn_gate_shexp.weight", "ffn_up_shexp.weight"),
        lay.concatenated("ffn_gate.weight", "ffn_up.weight"),
    ),
    r"shared_mlp\.output_linear\.weight": lay.either(
        lay.named("ffn_down_shexp.weight"), lay.named("ffn_down.weight")
    ),
}
# Granite's files say with this key whether there is RoPE.
_HAS_ROPE = "rope.scaling.finetuned"


def _sliding(period: int, default_window: int = 0) -> dict[str, Any]:
    size = get.window(default_window)
    return {
        **_DECODER,
        "sliding_window": lambda keys: size(keys) or keys.count("context_length"),
        "layer_types": get.sliding_layers(period, size),
    }


_LOCAL_THETA = number("rope.freq_base_swa", 10000.0)
_LOG_MULTIPLIER = number("rope.scaling.yarn_log_multiplier", 0.0)
_LATENT_KEY = count("attention.key_length_mla", count("attention.key_length"))

_LLAMA = Row("llama", _DECODER | _BIASES, _PAIRED_ROWS)
_QWEN2 = Row("qwen2", _DECODER)
_MISTRAL3 = replace(_LLAMA, yarn_fields={"mscale": 1.0, "mscale_all_dim": _LOG_MULTIPLIER})
_GRANITE = Row("granite", _MULTIPLIERS | _BIASES, _PAIRED_ROWS, fixed={_HAS_ROPE: (True, True)})
_GRANITE_MOE = replace(_GRANITE, model_type="granitemoe", fields=_MULTIPLIERS | _LOCAL_EXPERTS)

# The first row that applies is taken.
ARCHITECTURES: dict[str, list[Row]] = {
    "deepseek2": [
        Row(
            "deepseek_v3",
            {
                "intermediate_size": _FEED_FORWARD,
                "rms_norm_eps": _EPSILON,
                "num_key_value_heads": _HEADS,
                "q_lora_rank": lambda keys: keys.count("attention.q_lora_rank", 0, least=0) or None,
                "kv_lora_rank": count("attention.kv_lora_rank"),
                "qk_rope_head_dim": lambda keys: keys.rotary_size,
                "qk_nope_head_dim": lambda keys: _LATENT_KEY(keys) - keys.rotary_size,
                "v_head_dim": count("attention.value_length_mla", count("attention.value_length")),
                "first_k_dense_replace": count("leading_dense_block_count", 0, least=0),
                "n_routed_experts": count("expert_count"),
                "n_shared_experts": count("expert_shared_count"),
                "num_experts_per_tok": _USED,
                "moe_intermediate_size": _EXPERT_WIDTH,
                "n_group": count("expert_group_count", 1),
                "topk_group": count("expert_group_used_count", 1),
                "routed_scaling_factor": number("expert_weights_scale", 1.0),
                "norm_topk_prob": flag("expert_weights_norm", False),
            },
            {
                r"kv_b_proj\.weight": lay.either(
                    lay.standard, lay.latent_up_projection("attn_k_b.weight", "attn_v_b.weight")
                )
            },
            fixed=_SIGMOID_ROUTER | {"attention.temperature_scale": (0, 0)},
            spare=r"attn_[kv]_b\.weight",
            yarn_fields=dict.fromkeys(
                ["mscale", "mscale_all_dim"], lambda keys: 10 * _LOG_MULTIPLIER(keys)
            ),
        )
    ],
    "gemma": [Row("gemma", _DECODER, _OFFSET_NORMS)],
    "gemma2": [
        Row(
            "gemma2",
            {
                **_sliding(period=2, default_window=4096),
                "query_pre_attn_scalar": get.query_scalar(layers_of_exception=46),
                "attn_logit_softcapping": number("attn_logit_softcapping", 50.0),
                # The default, SDPA, would leave that cap out.
                "attn_implementation": "eager",
                "final_logit_softcapping": number("final_logit_softcapping", 30.0),
            },
            _OFFSET_NORMS,
        )
    ],
    "gemma3": [
        Row(
            "gemma3_text",
            {
                **_sliding(period=6),
                "query_pre_attn_scalar": get.query_scalar(layers_of_exception=62),
                "final_logit_softcapping": number("final_logit_softcapping", None),
            },
            _OFFSET_NORMS,
            sliding_theta=_LOCAL_THETA,
        )
    ],
    "gemma3n": [
        Row(
            "gemma3n_text",
            {
                **_sliding(period=5),
                "intermediate_size": lambda keys: keys.for_layers("feed_forward_length"),
                "final_logit_softcapping": number("final_logit_softcapping", 30.0),
                "vocab_size_per_layer_input": get.rows_of("per_layer_token_embd.weight"),
                "hidden_size_per_layer_input": count("embedding_length_per_layer_input", 256),
                "laurel_rank": get.rows_of("blk.0.laurel_l.weight"),
                "num_kv_shared_layers": count("attention.shared_kv_layers", least=0),
                "activation_sparsity_pattern": get.normal_cdf("activation_sparsity_scale"),
            },
            {
                r"altup_projections\.\d\.weight": lay.stacked("altup_proj.weight"),
                r"altup_unembed_projections\.\d\.weight": lay.stacked("altup_unembd_proj.weight"),
                r"correct_output_scale": lay.named("altup_correct_scale.weight"),
            },
            fixed={"altup.num_inputs": (4, 4), "altup.active_idx": (0, 0)},
            # Of the layers that share the KV cache of an earlier one.
            spare=r"attn_(k|v|k_norm)\.weight",
            sliding_theta=_LOCAL_THETA,
        )
    ],
    "gpt-oss": [
        Row(
            "gpt_oss",
            {
                **_sliding(period=2),
                **_LOCAL_EXPERTS,
                "intermediate_size": count("expert_feed_forward_length"),
            },
            {
                r"gate_up_proj": lay.transposed(
                    lay.interleaved("ffn_gate_exps.weight", "ffn_up_exps.weight")
                ),
                r"gate_up_proj_bias": lay.interleaved("ffn_gate_exps.bias", "ffn_up_exps.bias"),
                r"down_proj": lay.transposed(lay.named("ffn_down_exps.weight")),
                r"down_proj_bias": lay.named("ffn_down_exps.bias"),
                r"sinks": lay.named("attn_sinks.weight"),
            },
            yarn_fields={"truncate": False},
        )
    ],
    "gpt2": [
        Row(
            "gpt2",
            {
                "n_inner": _FEED_FORWARD,
                "layer_norm_epsilon": number("attention.layer_norm_epsilon"),
            },
            {r"c_(attn|proj|fc)\.weight": lay.transposed()},
            rope=False,
        )
    ],
    "granite": [_GRANITE],
    "granitehybrid": [
        Row(
            "granitemoehybrid",
            {
                **_MULTIPLIERS,
                "num_local_experts": count("expert_count", 0, least=0),
                "num_experts_per_tok": count("expert_used_count", 0, least=0),
                "shared_intermediate_size": _SHARED_WIDTH,
                "layer_types": get.layers_without_kv_heads("linear_attention"),
                "position_embedding_type": lambda keys: (
                    "rope" if keys.flag(_HAS_ROPE, True) else "nope"
                ),
                "mamba_n_heads": _SSM_HEADS,
                "mamba_d_head": get.quotient(_SSM_WIDTH, _SSM_HEADS),
                "mamba_expand": get.quotient(_SSM_WIDTH, _WIDTH),
                "mamba_n_groups": count("ssm.group_count"),
                "mamba_d_state": count("ssm.state_size"),
                "mamba_d_conv": count("ssm.conv_kernel"),
                "mamba_conv_bias": get.has_tensor("ssm_conv1d.bias"),
            },
            _SHARED_MLP,
        )
    ],
    "granitemoe": [
        replace(
            _GRANITE_MOE,
            model_type="granitemoeshared",
            fields=_GRANITE_MOE.fields | {"shared_intermediate_size": _SHARED_WIDTH},
            layouts=_SHARED_MLP,
            when="expert_shared_feed_forward_length",
        ),
        _GRANITE_MOE,
    ],
    "lfm2": [
        Row("lfm2", _SHORT_CONVOLUTIONS | {"block_auto_adjust_ff_dim": False}, fixed=_NO_WINDOW)
    ],
    "lfm2moe": [
        Row(
            "lfm2_moe",
            {
                **_SHORT_CONVOLUTIONS,
                **_EXPERTS,
                "num_dense_layers": count("leading_dense_block_count", 0, least=0),
                "use_expert_bias": get.has_tensor("exp_probs_b.bias"),
                "routed_scaling_factor": number("expert_weights_scale", 1.0),
            },
            fixed=_SIGMOID_ROUTER,
        )
    ],
    "llama": [Row("mixtral", _DECODER | _LOCAL_EXPERTS, _PAIRED_ROWS, when="expert_count"), _LLAMA],
    "mistral3": [
        replace(
            _MISTRAL3,
            model_type="ministral3",
            fields=_DECODER,
            when="attention.temperature_scale",
            rope_fields={
                "llama_4_scaling_beta": number("attention.temperature_scale"),
                "original_max_position_embeddings": count("rope.scaling.original_context_length"),
            },
        ),
        _MISTRAL3,
    ],
    "phi3": [
        Row(
            "phi3",
            {
                **_DECODER,
                "sliding_window": get.window(),
                "original_max_position_embeddings": count(
                    "rope.scaling.original_context_length", count("context_length")
                ),
            },
            partial_rope=True,
        )
    ],
    "qwen2": [_QWEN2],
    "qwen2moe": [Row("qwen2_moe", _DECODER | _SHARED_EXPERT | {"norm_topk_prob": False})],
    # In text, the three positions of its multimodal RoPE are equal, which makes it the usual one.
    "qwen2vl": [_QWEN2],
    "qwen3": [Row("qwen3", _DECODER)],
    "qwen35": [Row("qwen3_5_text", _DELTA_NET, _TILED_VALUE_HEADS, partial_rope=True)],
    "qwen35moe": [
        Row("qwen3_5_moe_text", _DELTA_NET | _SHARED_EXPERT, _TILED_VALUE_HEADS, partial_rope=True)
    ],
    "qwen3moe": [Row("qwen3_moe", _DECODER | _EXPERTS)],
    "qwen3next": [
        Row(
            "qwen3_next",
            _DELTA_NET | _SHARED_EXPERT,
            {
                **_OFFSET_NORMS,
                r"in_proj_qkvz\.weight": lay.either(
                    lay.by_key_head("attn_qkv.weight", "attn_gate.weight"),
                    lay.named("ssm_in.weight"),
                ),
            },
            partial_rope=True,
        )
    ],
    "smollm3": [
        Row(
            "smollm3",
            {
                **_DECODER,
                "no_rope_layers": lambda keys: [
                    int(one) for one in get.pattern("attention.rope_pattern", lambda _: 4)(keys)
                ],
            },
            _PAIRED_ROWS,
        )
    ],
}

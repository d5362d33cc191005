"""The model of a GGUF file gives the logits of the checkpoint that the file was made from."""

import dataclasses
import math
import re

import numpy as np
import pytest
import torch
import transformers
from gguf_files import CONVERTED, dequantized, reference, write_gguf
from torch.utils._python_dispatch import TorchDispatchMode

import pumice
from bench import gguf_files as shapes
from pumice.llm import _gguf, _gguf_model
from pumice.llm._gguf_architectures import ARCHITECTURES
from pumice.llm._gguf_config import check, fields_of, row_of

IDS = torch.tensor([[(7 * i * i + 3 * i + 5) % 40 for i in range(24)]])
NAMES = sorted(path.stem for path in CONVERTED.glob("*.gguf"))


@torch.no_grad()
def logits(model):
    return model(IDS, use_cache=False).logits[0]


def assert_is_original(model, name):
    expected = torch.from_numpy(np.load(CONVERTED / "logits.npz")[name])
    torch.testing.assert_close(logits(model)[3::4], expected, atol=3e-5, rtol=0)


class Edited:
    """A converted file, with changes that exist only in memory."""

    def __init__(self, name, keys=None):
        self.file, self._added = _gguf.read(CONVERTED / f"{name}.gguf"), {}
        for key, value in (keys or {}).items():
            key = f"{self.file.metadata['general.architecture']}.{key}"
            self.file.metadata[key] = value
            if value is None:
                del self.file.metadata[key]

    def add(self, name, tensor):
        self._added[name] = tensor.detach()
        self.file.tensors[name] = _gguf.Entry(name, "", 0, 0, tuple(tensor.shape), "F32")

    def remove(self, name):
        return dequantized(self.file.tensors.pop(name))

    def _load(self, entry, dtype):
        return self._added[entry.name] if entry.name in self._added else dequantized(entry, dtype)

    def build(self):
        return _gguf_model.build(self.file, self._load)


@pytest.mark.parametrize("name", NAMES)
def test_files_of_the_real_converter(name, capfd):
    model = Edited(name).build()
    assert capfd.readouterr().out == ""
    assert not model.training
    assert_is_original(model, name)


def test_every_row_has_a_converted_file():
    covered = {row_of(Edited(name).file).model_type for name in NAMES}
    assert covered == {row.model_type for rows in ARCHITECTURES.values() for row in rows}
    assert set(ARCHITECTURES) <= set(NAMES)


def test_latent_attention_of_older_files():
    keys = {"attention.key_length": 10, "attention.value_length": 8, "attention.head_count_kv": 4}
    older = Edited(
        "deepseek2", keys | {f"attention.{kv}_length_mla": None for kv in ("key", "value")}
    )
    for i, layer in enumerate(Edited("deepseek2").build().model.layers):
        older.remove(f"blk.{i}.attn_k_b.weight")
        older.remove(f"blk.{i}.attn_v_b.weight")
        older.add(f"blk.{i}.attn_kv_b.weight", layer.self_attn.kv_b_proj.weight)
    assert_is_original(older.build(), "deepseek2")


def test_delta_net_and_fused_experts_of_other_files():
    other = Edited("qwen3next", {"attention.recurrent_layers": None})
    layer = Edited("qwen3next").build().model.layers[0]
    for name in ("attn_qkv", "attn_gate", "ffn_gate_exps", "ffn_up_exps"):
        other.remove(f"blk.0.{name}.weight")
    other.add("blk.0.ssm_in.weight", layer.linear_attn.in_proj_qkvz.weight)
    other.add("blk.0.ffn_gate_up_exps.weight", layer.mlp.experts.gate_up_proj)
    assert_is_original(other.build(), "qwen3next")


def test_mtp_layers_are_left_out():
    keys = {"block_count": 3, "nextn_predict_layers": 1}
    longer = Edited("qwen35", keys | {"attention.recurrent_layers": [True, False, False]})
    longer.add("blk.2.nextn.enorm.weight", torch.ones(16))
    assert_is_original(longer.build(), "qwen35")


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("gpt-oss", ["rope.scaling.yarn_truncate", "rope.scaling.yarn_beta_fast"]),
        ("llama", ["vocab_size", "rope.dimension_count", "attention.value_length"]),
        ("smollm3", ["attention.rope_pattern"]),
        ("gemma3n", ["rope.freq_base_swa", "final_logit_softcapping"]),
    ],
)
def test_keys_that_older_files_lack(name, keys):
    assert_is_original(Edited(name, dict.fromkeys(keys)).build(), name)


def test_any_divisors_of_the_frequencies(tmp_path):
    edited = Edited("llama")
    assert fields_of(edited.file)["rope_parameters"]["rope_type"] == "llama3"
    divisors = torch.tensor([3.0, 1.0, 7.0, 2.0])
    divisors.numpy().tofile(tmp_path / "divisors")
    entry = edited.file.tensors["rope_freqs.weight"]
    edited.file.tensors[entry.name] = dataclasses.replace(
        entry, path=tmp_path / "divisors", offset=0
    )
    rope = edited.build().model.rotary_emb
    torch.testing.assert_close(rope.inv_freq, 500 ** -(torch.arange(4) / 4) / divisors)
    assert rope.attention_scaling == 1


@pytest.mark.parametrize(
    ("name", "keys", "cause"),
    [
        ("llama", {"block_count": 2**31}, "llama.block_count is 2147483648, not an integer from"),
        ("llama", {"embedding_length": None}, "lacks the key llama.embedding_length"),
        ("llama", {"attention.head_count": 0}, "llama.attention.head_count is 0"),
        ("llama", {"attention.head_count_kv": 3}, "no multiple"),
        ("llama", {"attention.head_count_kv": [2, 1]}, "head_count_kv = [2, 1] is not supported"),
        ("llama", {"rope.freq_base": math.nan}, "not a positive number"),
        ("llama", {"rope.scaling.type": "new"}, "'new' is not supported"),
        ("llama", {"attention.causal": False}, "attention.causal is False"),
        ("qwen3", {"rope.dimension_count": 4}, "rope.dimension_count = 4 is not supported"),
        (
            "qwen3moe",
            {"expert_used_count": 5},
            "expert_used_count is 5, not an integer from 0 to 4",
        ),
        ("deepseek2", {"expert_gating_func": None}, "expert_gating_func is 1"),
        ("lfm2", {"attention.head_count_kv": [0, 2, 2]}, "a number for each of 2 layers"),
    ],
)
def test_bad_metadata_is_refused_before_transformers(name, keys, cause):
    with pytest.raises(pumice.Error, match=re.escape(cause)):
        check(Edited(name, keys).file)


def test_an_unknown_architecture_is_named():
    file = Edited("llama").file
    file.metadata["general.architecture"] = "rwkv7"
    with pytest.raises(pumice.UnsupportedError, match=r"is 'rwkv7'; supported are .*llama.*qwen3"):
        check(file)


def test_tensors_must_agree_with_the_metadata():
    with pytest.raises(pumice.Error, match=r"ffn_gate.weight has the shape \[24, 16\], but .*\[32"):
        Edited("llama", {"feed_forward_length": 32}).build()
    with pytest.raises(pumice.Error, match=r"lacks the tensor blk\.2\.attn_q\.weight"):
        Edited("llama", {"block_count": 3}).build()
    with pytest.raises(pumice.Error, match=r"tensor 'blk\.1\..* has no place in a llama model"):
        Edited("llama", {"block_count": 1}).build()
    edited = Edited("llama")
    edited.add("blk.0.attn_q.weight", edited.remove("blk.0.attn_q.weight").T)
    with pytest.raises(pumice.Error, match=r"attn_q.weight has the shape \[16, 32\]"):
        edited.build()
    edited = Edited("qwen35")
    edited.add("blk.0.ssm_beta_alpha.weight", torch.ones(13, 16))
    with pytest.raises(pumice.Error, match=r"ssm_beta_alpha\.weight' has no place"):
        edited.build()


@pytest.mark.parametrize(
    "name", ["llama", "qwen35", "qwen3next", "gpt-oss", "deepseek2", "gemma3n"]
)
def test_matrices_only_move(name):
    """Anything else would keep a quantized matrix from staying so."""
    edited, operations = Edited(name), set()
    config = edited.build().config
    loaded = {key: dequantized(entry) for key, entry in edited.file.tensors.items()}
    state = transformers.AutoModelForCausalLM.from_config(config).state_dict()
    source = _gguf_model._Source(edited.file, config, lambda e, _: loaded[e.name], torch.float32)

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            operations.add(operator.overloadpacket.__name__)
            return operator(*args, **kwargs or {})

    with Record():
        for key, tensor in state.items():
            if tensor.ndim > 1 and key != "lm_head.weight":
                source.make(key, tuple(tensor.shape))
    assert operations <= {"view", "_unsafe_view", "clone", "transpose", "slice", "cat", "stack"}


_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32, "num_experts": 4}
_DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}
WRITTEN = {
    "llama": {},
    "mixtral": {},
    "qwen2": {},
    "qwen3": {"tie_word_embeddings": True},
    "qwen3_moe": _EXPERTS | {"norm_topk_prob": True},
    "qwen3_5_text": _DELTA_NET,
    "qwen3_5_moe_text": _DELTA_NET | _EXPERTS | {"shared_expert_intermediate_size": 32},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 5},
}


def tiny(model_type, width=32):
    sizes = {"hidden_size": width, "intermediate_size": width, "vocab_size": 40, "head_dim": 16}
    counts = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(model_type, **sizes, **counts, **WRITTEN[model_type])
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * width**-0.5
    return model


@pytest.mark.parametrize("model_type", WRITTEN)
def test_written_files(model_type, tmp_path):
    model = tiny(model_type)
    path = write_gguf(model, tmp_path / "m.gguf", parts=3)
    assert len(_gguf.read(path).paths) == 3
    torch.testing.assert_close(logits(reference(path)), logits(model), atol=3e-5, rtol=0)


@pytest.mark.parametrize(
    ("type", "dtype"), [("BF16", torch.bfloat16), ("F16", torch.float32), ("Q4_K", torch.float32)]
)
def test_dtypes(type, dtype, tmp_path):
    path, asked = write_gguf(tiny("llama", width=256), tmp_path / "m.gguf", type), {}

    def load(entry, dtype):
        asked[entry.type] = dtype
        return dequantized(entry, dtype)

    model = _gguf_model.build(_gguf.read(path), load)
    assert {parameter.dtype for parameter in model.parameters()} == {dtype}
    assert asked["F32"] == torch.float32
    assert asked[type] == (torch.float16 if type == "F16" else dtype)
    assert logits(model).isfinite().all()


@pytest.mark.parametrize("shape", shapes.SHAPES)
def test_files_for_the_benchmarks(shape, tmp_path, monkeypatch):
    real = shapes.SHAPES[shape]
    widths = ("embedding_length", "feed_forward_length", "expert_feed_forward_length")
    keys = {key: 256 if key in widths else value for key, value in real.keys.items()}
    keys |= {"expert_count": 8} if "expert_count" in keys else {}
    monkeypatch.setitem(shapes.SHAPES, shape, dataclasses.replace(real, vocabulary=40, keys=keys))
    shapes.write(
        shape, "Q4_K_M", tmp_path / "m.gguf", layers=keys.get("full_attention_interval", 1)
    )
    assert logits(reference(tmp_path / "m.gguf")).isfinite().all()

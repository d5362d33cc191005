"""llama.cpp's rates for a Llama of some shape, with random weights. It needs `gguf` from PyPI."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np


def _shapes(config: Any) -> dict[str, tuple[int, ...]]:
    width, inner = config.hidden_size, config.intermediate_size
    keys = config.num_key_value_heads * config.head_dim
    layer = {
        "attn_norm": (width,),
        "attn_q": (width, width),
        "attn_k": (keys, width),
        "attn_v": (keys, width),
        "attn_output": (width, width),
        "ffn_norm": (width,),
        "ffn_gate": (inner, width),
        "ffn_up": (inner, width),
        "ffn_down": (width, inner),
    }
    shapes = {"token_embd": (config.vocab_size, width), "output_norm": (width,)}
    for i in range(config.num_hidden_layers):
        shapes |= {f"blk.{i}.{name}": shape for name, shape in layer.items()}
    return shapes


def _write(config: Any, kind: str, path: Path) -> None:
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("no_vocab")
    quant_type = gguf.GGMLQuantizationType[kind]
    random = np.random.default_rng(0)
    for name, shape in _shapes(config).items():
        if len(shape) == 1:
            writer.add_tensor(f"{name}.weight", np.ones(shape, np.float32))
            continue
        # Speed does not depend on the values, so a few rows are repeated.
        rows = gguf.quantize(random.normal(0, 0.02, (61, shape[1])).astype(np.float32), quant_type)
        writer.add_tensor(
            f"{name}.weight", np.resize(rows, (shape[0], rows.shape[1])), raw_dtype=quant_type
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def rates(
    program: str, config: Any, kind: str, runs: dict[str, tuple[int, int, int]]
) -> dict[str, float]:
    """Tokens a second. Each run has its context, its prompt tokens and its generated tokens."""
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.gguf")
        _write(config, kind, path)
        for name, (context, prompt, generated) in runs.items():
            flags = f"-fa 1 -ngl 99 -o json -d {context} -p {prompt} -n {generated}".split()
            output = subprocess.run([program, "-m", path, *flags], capture_output=True, text=True)
            if output.returncode != 0:
                raise RuntimeError(f"{program} failed: {output.stderr[-500:]}")
            (result,) = json.loads(output.stdout)
            if "Vulkan" not in result["backends"] or not result["gpu_info"]:
                raise RuntimeError(f"{program} did not run on Vulkan")
            found[name] = float(np.median(result["samples_ts"]))
    return found

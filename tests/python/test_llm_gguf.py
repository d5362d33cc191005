"""GGUF files run with their blocks as they are, and give the logits of the decoded model."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from checks import relative_error
from decoders import FAMILIES, decoder, prompt, true_logits
from gguf_files import CONVERTED, TYPES, reference, write_gguf

import pumice
from pumice.llm import LanguageModel

WIDE = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64, "num_hidden_layers": 1}
IDS = [(7 * i * i + 3 * i + 5) % 40 for i in range(24)]
# Of float16 in the multiplications and the cache.
MIXED = 4e-3
QUICK = {"F16", "Q4_0", "Q8_0", "Q4_K", "Q6_K", "IQ4_XS", "MXFP4", "qwen3_moe"}


def cases(names):
    return [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in names]


def wide(kind="llama", **changes):
    """Rows have whole blocks of every type, and activations are as large as in `decoder`."""
    model = decoder(kind, **WIDE | changes)
    for weight in model.parameters():
        weight.data *= 0.4 if weight.ndim > 1 else 1
    return model


def assert_gives_its_logits(path, tolerance=MIXED, lengths=(20, 21), **options):
    """For a prompt, and for one token after it."""
    lm, model = LanguageModel.from_pretrained(path, max_length=64, **options), reference(path)
    for length in lengths:
        ids = prompt(length)
        assert relative_error(torch.from_numpy(lm.logits(ids)), true_logits(model, ids)) < tolerance
    return lm


@pytest.mark.parametrize("type", cases(TYPES))
def test_each_type_is_decoded_as_by_the_gguf_package(tmp_path, type):
    path = write_gguf(wide(), tmp_path / "model.gguf", type)
    lm = assert_gives_its_logits(path, {"F32": 1e-5, "BF16": 4e-2}.get(type, MIXED))
    assert lm.stats.weight_bytes - lm.cache_bytes < 1.02 * path.stat().st_size
    assert lm.tokenizer is None


@pytest.mark.parametrize("type", ["Q4_K", pytest.param("Q6_K", marks=pytest.mark.slow)])
def test_on_each_path(tmp_path, caps, type):
    assert_gives_its_logits(write_gguf(wide(), tmp_path / "model.gguf", type))


def mixed_types(name):
    by_name = {"attn_v": "Q6_K", "ffn_up": "Q5_0", "ffn_down": "Q8_0", "output": "Q6_K"}
    return next((type for part, type in by_name.items() if part in name), "Q4_K")


def test_a_split_file_of_several_types_can_be_saved(tmp_path):
    path = write_gguf(wide(), tmp_path / "model.gguf", mixed_types, parts=3)
    lm = assert_gives_its_logits(path)
    size = sum(part.stat().st_size for part in tmp_path.glob("*.gguf"))
    assert lm.stats.weight_bytes - lm.cache_bytes < 1.02 * size
    lm.save(tmp_path / "saved")
    for part in tmp_path.glob("*.gguf"):
        part.unlink()
    lm.reset()
    assert np.array_equal(LanguageModel.load(tmp_path / "saved").logits([7]), lm.logits([7]))


EXPERTS = {"num_experts_per_tok": 2}
QUANTIZED = {
    "qwen3_moe": (
        EXPERTS | {"num_experts": 4, "moe_intermediate_size": 256, "norm_topk_prob": True},
        mixed_types,
    ),
    "gpt_oss": (
        EXPERTS | {"attention": "eager", "num_local_experts": 4, "num_hidden_layers": 2},
        lambda name: "MXFP4" if "exps" in name else "Q8_0",
    ),
    # The file has the heads of values in another order, which cuts through blocks.
    "qwen3_5_text": (
        {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
        | {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
        | {"linear_key_head_dim": 32, "linear_value_head_dim": 64},
        "Q4_K",
    ),
}


@pytest.mark.parametrize("family", cases(QUANTIZED))
def test_experts_and_hybrids_stay_quantized(tmp_path, family):
    sizes, type = QUANTIZED[family]
    path = write_gguf(wide(family, **sizes), tmp_path / "model.gguf", type)
    lm = assert_gives_its_logits(path, 1e-2)
    assert lm.stats.weight_bytes - lm.cache_bytes < 1.02 * path.stat().st_size


@pytest.mark.parametrize(
    "name",
    [
        path.stem if path.stem == "deepseek2" else pytest.param(path.stem, marks=pytest.mark.slow)
        for path in sorted(CONVERTED.glob("*.gguf"))
    ],
)
def test_converted_files_give_the_logits_of_their_checkpoints(name):
    path = CONVERTED / f"{name}.gguf"
    lm, model = LanguageModel.from_pretrained(path, max_length=32), reference(path)
    # With LongRoPE, a prefix by itself has other logits than within the whole.
    expected = {length: true_logits(model, IDS[:length]) for length in range(4, 24, 4)}
    expected[24] = torch.from_numpy(np.load(CONVERTED / "logits.npz")[name][-1])
    for length, row in expected.items():
        assert relative_error(torch.from_numpy(lm.logits(IDS[:length])), row) < 1e-2


def test_activations_beyond_float16_are_no_error(tmp_path, caps):
    model = wide()
    with torch.no_grad():
        model.model.layers[0].post_attention_layernorm.weight *= 1e3
    assert_gives_its_logits(write_gguf(model, tmp_path / "model.gguf", "Q4_0"))


def test_the_second_start_imports_no_library_and_sees_a_new_file(tmp_path):
    path = write_gguf(decoder(num_hidden_layers=1), tmp_path / "model.gguf", "Q8_0")
    first = list(LanguageModel.from_pretrained(path).generate([7], 6, stop_ids=()))
    script = (
        "import sys; sys.modules['torch'] = sys.modules['transformers'] = None\n"
        "from pumice.llm import LanguageModel\n"
        "lm = LanguageModel.from_pretrained(sys.argv[1], max_length=16)\n"
        "print(list(lm.generate([7], 6, stop_ids=())))"
    )
    assert json.loads(subprocess.check_output([sys.executable, "-c", script, path])) == first
    before = path.stat()
    write_gguf(decoder(num_hidden_layers=1, rms_norm_eps=1.0), path, "Q8_0")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_gives_its_logits(path)


def test_bad_files_get_one_line(tmp_path):
    path = write_gguf(FAMILIES["llama"](), tmp_path / "model.gguf", "Q8_0")
    whole = path.read_bytes()
    for contents, cause in [(whole[:-50], "cut off"), (whole.replace(b"llama", b"zebra"), "zebra")]:
        path.write_bytes(contents)
        with pytest.raises(pumice.Error, match=rf"^[^\n]*{cause}[^\n]*$"):
            LanguageModel.from_pretrained(path)
    with pytest.raises(pumice.Error, match=r"name a GGUF file in it, such as .*model.gguf"):
        LanguageModel.from_pretrained(tmp_path)

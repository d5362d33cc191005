"""An exported step, run in PyTorch, gives the logits of the model's whole pass."""

import json
import zipfile

import pytest
import torch
from checks import relative_error
from decoders import FAMILIES, WINDOWED, decoder, prompt, true_logits
from safetensors.torch import load_file, save_file
from steps import calls, saved_in_mxfp4, stepped_logits, windows_of
from transformers.models.mistral import modeling_mistral

from pumice.llm._checkpoint_files import checkpoint_files
from pumice.llm._checkpoints import read_model, weight_sizes
from pumice.llm._step import export_step, trace_step
from pumice.llm._weights import Source, lazy

QUICK = {"gpt_oss", "qwen3_next", "mamba2", "phi3_longrope", "qwen2_5_vl"}


def read(folder):
    return read_model(folder, lambda _: None)


def check(converted, model):
    exported, sources = trace_step(converted)
    for sizes in ([1, 5, 1, 11, 2], [3, 1, 20, 1, 1, 9, 1]):
        ids = prompt(sum(sizes))
        logits = stepped_logits(exported, sources, ids, sizes)
        assert relative_error(logits, true_logits(model, ids)) < 1e-5
    return exported, sources


@pytest.mark.parametrize(
    "family", [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in FAMILIES]
)
def test_steps_from_a_checkpoint(family, tmp_path):
    model = FAMILIES[family]()
    model.save_pretrained(tmp_path, max_shard_size="100KB")
    lazily = read(tmp_path)
    lazily.config.get_text_config()._attn_implementation = model.config._attn_implementation
    exported, sources = check(lazily, model)
    assert sources.keys() == set(exported.graph_signature.parameters)
    assert not [label for label in sources if "vis" in label]


@pytest.mark.parametrize("family", ["phi3_longrope", "gpt_oss"])
def test_the_model_is_left_as_it_was(family):
    def state():
        modules = list(model.modules())
        tables = [x for m in modules for x in (vars(m), m._parameters, m._buffers)]
        return [{k: id(x) for k, x in table.items()} for table in [*tables, vars(model.config)]]

    model = FAMILIES[family]()
    true_logits(model, prompt(30))
    before = state()
    trace_step(model)
    assert state() == before


def test_a_window_is_used_only_where_the_mask_has_it(monkeypatch):
    model = FAMILIES["mistral"]()
    assert windows_of(check(model, model)[0]) == [8]
    # This one has windows in its configuration, and no such masks.
    model = decoder(**WINDOWED)
    assert windows_of(check(model, model)[0]) == [0]
    model = FAMILIES["mistral"]()
    causal = modeling_mistral.create_causal_mask
    monkeypatch.setattr(modeling_mistral, "create_sliding_window_causal_mask", causal)
    assert windows_of(check(model, model)[0]) == [0]


def test_dynamic_rope_ends_where_scaling_begins(tmp_path):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    model = decoder(num_hidden_layers=1, max_position_embeddings=40, rope_parameters=rope)
    facts = export_step(model, tmp_path / "step")
    assert facts == {"stop_ids": [2], "longest": 40, "files": [], "weights": {}}


def test_the_archive_has_no_weights_of_a_checkpoint(tmp_path):
    model = decoder("mixtral", num_hidden_layers=1, tie_word_embeddings=True).bfloat16()
    model.generation_config.eos_token_id = [5, 6]
    model.save_pretrained(tmp_path)
    facts = json.loads(json.dumps(export_step(read(tmp_path), tmp_path / "step")))
    assert (facts["stop_ids"], facts["longest"]) == ([5, 6], None)
    assert facts["files"] == [str(tmp_path / "model.safetensors")]
    pieces = [piece for weight in facts["weights"].values() for piece in weight["pieces"]]
    assert sum(size for _, _, size in pieces) == sum(x.nbytes for x in model.parameters())
    with zipfile.ZipFile(tmp_path / "step") as archive:
        members = {name.rpartition("/")[2]: archive.read(name) for name in archive.namelist()}
    entries = json.loads(members["model_weights_config.json"])["config"]
    names = {entries[label]["path_name"] for label in facts["weights"]}
    assert len(names) == len(facts["weights"])
    assert {members[name] for name in names} == {b""}
    assert not any(entries[label]["use_pickle"] for label in facts["weights"])


@pytest.mark.parametrize("differs", [False, True])
def test_a_tied_head_that_the_checkpoint_has_too(differs, tmp_path):
    model = decoder(num_hidden_layers=1, tie_word_embeddings=True)
    model.save_pretrained(tmp_path)
    tensors = {name: x.clone() for name, x in model.state_dict().items()}
    tensors["lm_head.weight"][-1, -1] += differs
    save_file(tensors, tmp_path / "model.safetensors")
    lazily = read(tmp_path)
    assert (lazily.lm_head.weight is not lazily.model.embed_tokens.weight) == differs


def test_experts_in_mxfp4(tmp_path):
    model = saved_in_mxfp4(tmp_path)
    _, sources = check(read(tmp_path), model)
    assert [source.format for source in sources.values()].count("MXFP4_APART") == 4


def test_interleaved_experts_are_multiplied_apart(tmp_path):
    def stored(tensor):
        path = tmp_path / str(len(list(tmp_path.iterdir())))
        path.write_bytes(tensor.numpy().tobytes())
        return lazy(Source(((path, 0, tensor.nbytes),), tensor.shape, tensor.dtype, None))

    def rebuilt(name, x):
        if not name.endswith("gate_up_proj"):
            return stored(x + 1) - 1 if "norm" in name else stored(x)
        halves = [stored(x[..., i::2].mT) for i in range(2)]
        return torch.stack(halves, dim=2).flatten(1, 2).transpose(1, 2)

    model = FAMILIES["gpt_oss"]()
    tensors = {name: rebuilt(name, x) for name, x in model.state_dict().items()}
    lazily = type(model).from_pretrained(None, config=model.config, state_dict=tensors)
    exported, _ = check(lazily, model)
    assert [node.args[1].op for node in calls(exported, "expert_linear")[:2]] == ["placeholder"] * 2
    assert {x.args[3].meta["val"].dtype for x in calls(exported, "sink_attention")} == {torch.bool}


def test_the_files_of_a_checkpoint(tmp_path):
    model = decoder(num_hidden_layers=1)
    assert checkpoint_files(tmp_path) is None
    model.save_pretrained(tmp_path, max_shard_size="100KB")
    assert sorted(checkpoint_files(tmp_path)) == sorted(map(str, tmp_path.iterdir()))
    next(tmp_path.glob("*.safetensors")).unlink()
    assert checkpoint_files(tmp_path) is None


def test_a_pickled_checkpoint_is_read_into_memory(tmp_path):
    model = decoder(num_hidden_layers=1)
    model.save_pretrained(tmp_path)
    torch.save(load_file(tmp_path / "model.safetensors"), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    assert checkpoint_files(tmp_path) is None
    assert torch.equal(read(tmp_path).lm_head.weight, model.lm_head.weight)


def test_the_sizes_of_weights(tmp_path):
    model = FAMILIES["mixtral"]()
    model.save_pretrained(tmp_path)
    named = dict(model.named_parameters())
    movable = sum(x.nbytes for name, x in named.items() if "experts" in name or "embed" in name)
    resident = sum(x.nbytes for x in named.values()) - movable
    assert weight_sizes(model) == weight_sizes(read(tmp_path)) == (resident, movable)
    assert weight_sizes(model, bits=4)[1] == movable // 8
    assert weight_sizes(decoder(tie_word_embeddings=True))[1] == 0

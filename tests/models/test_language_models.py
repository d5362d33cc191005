"""Pretrained language models: their tokens, their perplexity when quantized, and memory."""

import re
import subprocess
import sys
from pydoc_data.topics import topics

import pytest
import torch
import transformers
from checks import relative_error
from decoders import greedy, true_logits
from gguf_files import write_gguf

import pumice
from pumice.llm import LanguageModel

NAMES = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
# Two chapters of the Python language reference, which comes with Python.
TEXT = re.sub(r"(?<!\n)\n(?!\n) *", " ", topics["execmodel"] + topics["objects"])


def load(name):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model.eval(), transformers.AutoTokenizer.from_pretrained(name)


@pytest.mark.parametrize("name", NAMES)
def test_64_greedy_tokens(name):
    model, tokenizer = load(name)
    ids = tokenizer.encode("The history of the volcano begins")
    tokens = list(LanguageModel(model).generate(ids, 64, stop_ids=()))
    assert tokens == greedy(model, ids, 64)


@pytest.mark.parametrize("type", ["Q8_0", "Q4_0"])
def test_a_gguf_file_gives_the_logits_of_transformers_and_chats(tmp_path, type):
    path = write_gguf(load(NAMES[1])[0], tmp_path / "smol.gguf", type, load(NAMES[1])[1])
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, gguf_file=path.name, dtype=torch.float32
    )
    lm = LanguageModel.from_pretrained(path)
    ids = lm.tokenizer.encode(TEXT)[:41]
    for some in (ids[:-1], ids):
        error = relative_error(torch.from_numpy(lm.logits(some)), true_logits(model, some))
        print(type, error)
        assert error < 1e-2
    command = [sys.executable, "-m", "pumice.llm", path, "--max-new-tokens", "20"]
    question = "What is the capital of France?\n"
    assert "Paris" in subprocess.check_output(command, input=question, text=True)


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids):
        return self.model(ids, use_cache=False).logits[0]


def round_to_nearest(model):
    """To 4 bits with a scale for each 32 weights, which takes as many bytes as int4."""
    kinds = (torch.nn.Linear, torch.nn.Embedding, transformers.Conv1D)
    modules = {id(m.weight): m for m in model.modules() if isinstance(m, kinds)}
    for module in modules.values():
        rows = module.weight.T if isinstance(module, transformers.Conv1D) else module.weight
        groups = rows.reshape(-1, 32)
        step = groups.gather(1, groups.abs().argmax(1, keepdim=True)) / -8
        rows.copy_(((groups / step).round().clamp(-8, 7) * step).reshape(rows.shape))


@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_perplexity(name):
    model, tokenizer = load(name)
    windows = torch.tensor(tokenizer.encode(TEXT)[:1024]).reshape(4, 1, 256)

    def perplexity(run):
        losses = [torch.nn.functional.cross_entropy(run(w)[:-1], w[0, 1:]) for w in windows]
        return torch.stack(losses).mean().exp().item()

    found = {"fp32": perplexity(Logits(model))}
    for weights in ("int8", "int4"):
        found[weights] = perplexity(pumice.compile(Logits(model), windows[0], weights=weights))
    round_to_nearest(model)
    found["nearest"] = perplexity(Logits(model))
    print(name, found)
    assert abs(found["int8"] / found["fp32"] - 1) < 0.02
    assert found["int4"] < found["nearest"]


def test_loading_keeps_no_copy_of_the_weights_on_the_host(tmp_path):
    lm = LanguageModel(load(NAMES[0])[0], weights="int8")
    lm.save(tmp_path)
    script = (
        "import sys, pumice.llm\n"
        "def peak(): return int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])\n"
        "opened = pumice.asarray(0); before = peak()\n"
        "lm = pumice.llm.LanguageModel.load(sys.argv[1]); print((peak() - before) * 1024)"
    )
    grown = int(subprocess.check_output([sys.executable, "-c", script, tmp_path]))
    # A software driver's own memory is the host's.
    on_device = lm.stats.weight_bytes if lm.device.kind == "software" else 0
    print(grown, on_device)
    assert grown - on_device < 0.9 * (lm.stats.weight_bytes - lm.cache_bytes)

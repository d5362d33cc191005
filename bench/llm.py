"""Times a language model of Llama-3.2-1B's shape, with random weights, beside llama.cpp.

Each rate is the median of five runs, in tokens a second of wall time from Python. As in
llama-bench, prefill takes 512 tokens into an empty cache, and decode makes 128 after a context.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import pumice
from pumice.llm import LanguageModel

from . import llama_cpp, timing

# The context, the prompt and the generated tokens.
RUNS = {"prefill": (0, 512, 0), "decode": (0, 0, 128), "decode at 4096": (4096, 0, 128)}
FORMATS = {"fp16": (None, "F16"), "int8": ("int8", "Q8_0"), "int4": ("int4", "Q4_0")}
MAX_LENGTH = 4352
_CHECKED = list(range(1, 601))


def llama(layers: int) -> Any:
    config = transformers.LlamaConfig(
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        head_dim=64,
        max_position_embeddings=131072,
        rms_norm_eps=1e-5,
        tie_word_embeddings=True,
    )
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16).eval()


def _median(run: Callable[[], float]) -> float:
    run()
    return statistics.median(run() for _ in range(5))


def rate(lm: LanguageModel, context: int, prompt: int, generated: int, **sampling: Any) -> float:
    ids = list(range(1, max(context + prompt, 1) + 1))

    def prefill() -> float:
        lm.reset()
        start = time.perf_counter()
        list(lm.generate(ids, 1))
        return prompt / (time.perf_counter() - start)

    def decode() -> float:
        # Of the context, only the last token is computed again.
        start = time.perf_counter()
        made = sum(1 for _ in lm.generate(ids, generated, stop_ids=(), **sampling))
        return made / (time.perf_counter() - start)

    return _median(decode if generated else prefill)


def _expected_logits(model: Any) -> Any:
    return model(torch.tensor([_CHECKED], device=model.device)).logits[0, -2:].float().cpu()


def _error(lm: LanguageModel, expected: Any) -> float:
    """Of the logits after prefill and after decode, from those of the unquantized model."""
    actual = torch.stack([torch.from_numpy(lm.logits(ids)) for ids in (_CHECKED[:-1], _CHECKED)])
    return float((actual - expected).norm() / expected.norm())


def show_profile(lm: LanguageModel, position: int, tokens: int) -> None:
    print(f"  GPU time for {tokens} tokens at {position}")
    times = sorted(lm._core.profile(position, tokens), key=lambda one: one.kernel)
    for kernel, group in itertools.groupby(times, lambda one: one.kernel):
        each = [one.microseconds for one in group]
        print(f"    {len(each):3} x {statistics.mean(each):7.1f} us  {kernel}")


def contest(model: Any, name: str, peer: str | None, profile: bool) -> LanguageModel:
    weights, kind = FORMATS[name]
    expected = _expected_logits(model)
    before = timing.used_bytes()
    start = time.perf_counter()
    lm = LanguageModel(model, MAX_LENGTH, weights=weights)
    print(
        f"{name}: loaded in {time.perf_counter() - start:.1f} s, error {_error(lm, expected):.1e}"
    )
    ours = {run: rate(lm, *sizes) for run, sizes in RUNS.items()}
    needed, after = lm.stats.weight_bytes, timing.used_bytes()
    print(f"  {lm.stats.dispatches} dispatches a token; weights and cache {needed / 1e6:.0f} MB")
    if before is not None and after is not None:
        held, clock = after - before, timing.sm_clock_mhz()
        print(f"  the driver counts {held / 1e6:.0f} MB ({held / needed:.3f}x); {clock} MHz")
    theirs = llama_cpp.rates(peer, model.config, kind, RUNS) if peer else {}
    for run, value in ours.items():
        beside = f"  {kind} {theirs[run]:8.0f}  {value / theirs[run]:.2f}x" if theirs else ""
        print(f"  {run:16} {value:8.0f}{beside}")
    sampled = rate(lm, *RUNS["decode"], temperature=0.8, top_k=40, top_p=0.9)
    print(f"  {'top-k and top-p':16} {sampled:8.0f}", flush=True)
    for position, tokens in ((64, 1), (4096, 1), (0, 512)) if profile else ():
        show_profile(lm, position, tokens)
    return lm


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.llm", description=__doc__)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--llama-bench", metavar="PROGRAM", help="llama.cpp's, built for Vulkan")
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--profile", action="store_true", help="also time each kind of dispatch")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    timing.hold_full_clock()
    opened = pumice.asarray(0)  # What the device itself takes is not the model's.
    print(opened.device)
    model = llama(arguments.layers)
    for name in arguments.formats:
        contest(model, name, arguments.llama_bench, arguments.profile)


if __name__ == "__main__":
    main()

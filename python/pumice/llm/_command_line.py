"""What the commands of the chat and of the server have in common."""

import argparse
import importlib.util
import sys
from typing import Any

from .._core import Error
from .._progress import Progress
from ._model import LanguageModel, is_saved


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="a GGUF file, a name on the Hugging Face Hub, a checkpoint or a saved folder",
    )
    add("--device", help="an index or part of a name; by default the best GPU")
    add("--precision", choices=["native", "fp16", "bf16"])
    add("--weights", choices=["none", "int8", "int4"])
    add("--kv-cache", choices=["native", "int8"])
    add("--max-length", type=int, help="of a whole conversation, in tokens; by default 2048")


def require_extra(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise Error(f'this needs {", ".join(missing)}: pip install "pumice[{extra}]"')


def load_model(arguments: argparse.Namespace, progress: Progress, **options: Any) -> LanguageModel:
    """The model has a tokenizer."""
    for name in ("device", "precision", "weights", "kv_cache"):
        options[name] = getattr(arguments, name)
    if arguments.max_length is not None:
        options["max_length"] = arguments.max_length
    if is_saved(arguments.model):
        progress("moving the weights to the GPU")
        model = LanguageModel.load(arguments.model, **options)
        progress("reading the tokenizer")
    else:
        model = LanguageModel.from_pretrained(arguments.model, progress=progress, **options)
    if model.tokenizer is None:
        raise Error(f"{arguments.model} has no tokenizer")
    return model


def announce(model: LanguageModel) -> None:
    megabytes = model.stats.weight_bytes / 1e6
    print(
        f"{megabytes:.0f} MB on {model.device.name}, for {model.max_length} tokens", file=sys.stderr
    )

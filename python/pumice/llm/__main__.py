"""Chats with a language model in the terminal. /clear forgets the conversation, Ctrl-C stops a
reply, and Ctrl-D leaves."""

import argparse
import contextlib
import re
import sys
from typing import Any

from .._core import Error
from .._progress import Progress
from ._chat import Chat
from ._model import LanguageModel, is_saved

# A model's text must not steer the terminal.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SAMPLING = (
    "temperature",
    "top_k",
    "top_p",
    "min_p",
    "repetition_penalty",
    "presence_penalty",
    "frequency_penalty",
    "seed",
)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m pumice.llm", description=__doc__)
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
    add("--max-length", type=int, help="of the whole conversation, in tokens; by default 2048")
    add("--max-new-tokens", type=int, default=512, help="of one reply")
    add("--temperature", type=float, default=0.0, help="by default 0: always the likeliest token")
    add("--top-k", type=int)
    add("--top-p", type=float)
    add("--min-p", type=float)
    add("--repetition-penalty", type=float)
    add("--presence-penalty", type=float)
    add("--frequency-penalty", type=float)
    add("--seed", type=int)
    add("--system", help="a system message")
    add("--save", metavar="FOLDER", help="also save the model, to load it quickly next time")
    return parser.parse_args()


def _load(arguments: argparse.Namespace, sampling: dict[str, Any]) -> LanguageModel:
    names = ("device", "precision", "weights", "kv_cache")
    options = {name: getattr(arguments, name) for name in names}
    if arguments.max_length is not None:
        options["max_length"] = arguments.max_length
    with Progress() as progress:
        if is_saved(arguments.model):
            progress("moving the weights to the GPU")
            model = LanguageModel.load(arguments.model, **options)
            progress("reading the tokenizer")
        else:
            model = LanguageModel.from_pretrained(arguments.model, progress=progress, **options)
        if model.tokenizer is None:
            raise Error(f"{arguments.model} has no tokenizer")
        if arguments.save:
            progress("saving")
            model.save(arguments.save)
        progress("compiling shaders")
        list(model.generate([0], 1, **sampling))
    megabytes = model.stats.weight_bytes / 1e6
    print(
        f"{megabytes:.0f} MB on {model.device.name}, for {model.max_length} tokens", file=sys.stderr
    )
    return model


def _answer(chat: Chat, message: str) -> None:
    try:
        for piece in chat.reply(message):
            print(_CONTROLS.sub("", piece), end="", flush=True)
        note = str(chat.pace)
    except KeyboardInterrupt:
        note = f"stopped; {chat.pace}"
    print(flush=True)
    print(f"[{note}]", file=sys.stderr)


def _converse(chat: Chat) -> int:
    interactive = sys.stdin.isatty()
    if interactive:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  It gives input() editing and a history.
    status = 0
    while True:
        try:
            message = input("> " if interactive else "").strip()
        except EOFError:
            return status
        try:
            if message == "/clear":
                chat.clear()
            elif message:
                _answer(chat, message)
        except Error as error:
            print(f"pumice: {error}. /clear starts a new conversation", file=sys.stderr)
            status = 0 if interactive else 1


def main() -> int:
    arguments = _arguments()
    sampling = {name: getattr(arguments, name) for name in _SAMPLING}
    try:
        model = _load(arguments, sampling)
        most = arguments.max_new_tokens
        return _converse(Chat(model, arguments.system, max_new_tokens=most, **sampling))
    except Error as error:
        print(f"pumice: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return 130


if __name__ == "__main__":
    sys.exit(main())

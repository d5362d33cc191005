"""Chats with a language model in the terminal. There, /help lists the commands and keys."""

import argparse
import re
import sys
from collections.abc import Iterable
from typing import Any

from .._core import Error
from .._progress import Progress
from ._chat import Chat
from ._command_line import add_model_arguments, announce, load_model, require_extra
from ._model import LanguageModel

_HELP = """\
/clear     forgets the conversation
/help      shows this
/exit      leaves, as Ctrl-D does
Enter      sends the message; a pasted paragraph is one message
Alt-Enter  starts a new line
Up, Down   recall earlier messages, and Ctrl-R searches them
Ctrl-C     stops a reply, or discards what is typed"""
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
    add_model_arguments(parser)
    add = parser.add_argument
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
    with Progress() as progress:
        model = load_model(arguments, progress)
        if arguments.save:
            progress("saving")
            model.save(arguments.save)
        progress("compiling shaders")
        list(model.generate([0], 1, **sampling))
    announce(model)
    return model


def _note(text: str) -> None:
    print(f"[{text}]", file=sys.stderr)


def _answer(chat: Chat, message: str) -> None:
    try:
        for piece in chat.reply(message):
            print(_CONTROLS.sub("", piece), end="", flush=True)
        note = str(chat.pace)
    except KeyboardInterrupt:
        note = f"stopped; {chat.pace}"
    print(flush=True)
    _note(note)


def _converse(chat: Chat, interactive: bool) -> int:
    messages: Iterable[str] = sys.stdin
    if interactive:
        from ._line_editor import typed_messages

        messages = typed_messages()
        _note("/help lists the commands")
    status = 0
    for message in map(str.strip, messages):
        try:
            if message == "/clear":
                chat.clear()
            elif message == "/help":
                print(_HELP, file=sys.stderr)
            elif message == "/exit":
                break
            elif interactive and re.fullmatch(r"/[a-z]+", message):
                _note(f"{message} is not a command; /help lists them")
            elif message:
                _answer(chat, message)
        except Error as error:
            print(f"pumice: {error}", file=sys.stderr)
            status = 0 if interactive else 1
    return status


def main() -> int:
    arguments = _arguments()
    sampling = {name: getattr(arguments, name) for name in _SAMPLING}
    interactive = sys.stdin.isatty()
    if sys.platform == "win32":  # Pipes and files would have the user's code page.
        sys.stdin.reconfigure(encoding="utf-8-sig")
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        if interactive:
            require_extra("llm", "prompt_toolkit")
        model = _load(arguments, sampling)
        chat = Chat(model, arguments.system, _note, arguments.max_new_tokens, **sampling)
        return _converse(chat, interactive)
    except Error as error:
        print(f"pumice: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return 130


if __name__ == "__main__":
    sys.exit(main())

"""The chat in the terminal."""

import os
import subprocess
import sys

import pexpect
from chat_models import byte_level
from decoders import decoder, greedy
from test_llm_folders import byte_tokenizer

from pumice.llm import LanguageModel
from pumice.llm._chat import Chat, pieces


def test_characters_of_several_tokens_come_whole():
    tokenizer = byte_tokenizer()
    text = list(pieces(tokenizer, tokenizer.encode("é"), tokenizer.encode("a 模🙂")))
    assert text == ["a", " ", "模", "🙂", ""]


def test_the_chat_follows_the_template_and_remembers(tmp_path):
    model, tokenizer = decoder(num_hidden_layers=1, vocab_size=256), byte_tokenizer()
    # Only letters get a score, so that a reply is text.
    letters = tokenizer.encode("abcdefghijklmnopqrstuvwxyz")
    model.lm_head.weight.data[[i for i in range(256) if i not in letters]] = 0
    model.save_pretrained(tmp_path / "checkpoint")
    tokenizer.save_pretrained(tmp_path / "checkpoint")
    first = tokenizer.decode(greedy(model, tokenizer.encode("<user>Hi<assistant>"), 5))
    so_far = f"<user>Hi<assistant>{first}<user>More<assistant>"
    second = tokenizer.decode(greedy(model, tokenizer.encode(so_far), 5))

    def chat(*arguments, text):
        command = [sys.executable, "-m", "pumice.llm", *arguments, "--max-new-tokens", "5"]
        return subprocess.run(command, input=text, capture_output=True, text=True, cwd=tmp_path)

    done = chat("checkpoint", "--max-length", "64", "--save", "saved", text="Hi\nMore\n")
    assert (done.returncode, done.stdout) == (0, f"{first}\n{second}\n")
    assert "exporting..." in done.stderr
    assert "tokens/s; 22 new prompt tokens" in done.stderr
    done = chat("saved", text="x" * 100 + "\nHi\n/clear\nHi\n")
    assert (done.returncode, done.stdout) == (1, f"{first}\n{first}\n")
    assert "117 tokens, and max_length is 64" in done.stderr


def test_the_oldest_turns_make_room(monkeypatch):
    model = LanguageModel(decoder(num_hidden_layers=1), max_length=64)
    model.tokenizer = tokenizer = byte_level(
        "{% for m in messages if m.role != 'assistant' %}{{ m.content }}<|done|>{% endfor %}"
    )
    prompts, notices, generate = [], [], model.generate
    monkeypatch.setattr(
        model, "generate", lambda ids, *a, **k: prompts.append(ids) or generate(ids, *a, **k)
    )
    chat = Chat(model, "S", notices.append, 4)
    for message in ("A" * 20, "B" * 20, "C" * 20, "<|done|>" + "D" * 40):
        list(chat.reply(message))
    assert [tokenizer.decode(ids, skip_special_tokens=True) for ids in prompts[1:]] == [
        "S" + "A" * 20 + "B" * 20,
        "S" + "B" * 20 + "C" * 20,
        "S<|done|>" + "D" * 40,
    ]
    assert notices == [f"dropped the oldest {n} to fit 64 tokens" for n in ("turn", "2 turns")]


# A chat that repeats each message in hexadecimal, which the terminal's echo cannot be taken for.
REPEATING = """
import sys, time
from pumice.llm import __main__ as command

class Repeating:
    pace = "pace"
    def __init__(self, *_, **__): pass
    def reply(self, message):
        yield f"<{message.encode().hex()}>"
        time.sleep(100 if message == "slowly" else 0)

command._load, command.Chat = lambda *_: None, Repeating
sys.exit(command.main())
"""


def test_typing_on_a_terminal():
    variables = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    arguments = ["-c", REPEATING, "model"]
    with pexpect.spawn(sys.executable, arguments, env=variables, encoding="utf-8") as terminal:

        def type_in(keys):
            terminal.expect_exact("\x1b[?2004h")  # The editor asks for pastes to be marked.
            terminal.send(keys)

        def sent(keys):
            type_in(keys)
            terminal.expect("<([0-9a-f]+)>")
            return bytes.fromhex(terminal.match[1]).decode()

        assert sent("\x1b[200~one\r\rtwo\r\x1b[201~\r") == "one\n\ntwo"
        assert sent("not\rmarked\r\n\tat all\r") == "not\nmarked\n\tat all"
        assert sent("a\x1b\rb\r") == "a\nb"
        assert sent("slowly\r") == "slowly"
        terminal.sendintr()
        terminal.expect("stopped")
        type_in("half a li\x03")
        assert sent("né\r") == "né"
        type_in("")
        terminal.expect(">")
        terminal.send("\x1b[A")
        terminal.expect("né")
        terminal.send("e\r")
        terminal.expect_exact("née".encode().hex())
        type_in("/help\r")
        terminal.expect("forgets the conversation")
        type_in("\x04")
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 0

"""How the server reads and constrains replies, with scripted tokens in place of a model."""

import json
import random
from types import SimpleNamespace

import numpy as np
import pytest
from chat_models import (
    SWITCHED,
    TEMPLATES,
    WITHOUT_TOOLS,
    byte_level,
    sentencepiece,
    template,
    tool,
)

from pumice.llm.serve._choices import Delta
from pumice.llm.serve._errors import ApiError
from pumice.llm.serve._jobs import Planner
from pumice.llm.serve._text import Vocabulary

ASKED = [{"role": "user", "content": "Hi"}]
EDIT = {"text": {"type": "string"}, "line": {"type": "integer"}, "tags": {"type": "array"}}
TOOLS = [tool("edit", EDIT), tool("edit_all", {})]
CALLS = [
    ("edit", {"text": '  7 é "}</x>\n', "line": 7, "tags": [True, None, {"a": 1.5}]}),
    ("edit_all", {}),
    ("edit", {"text": "12", "line": -1, "tags": []}),
]
HARMONY = ["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|call|>"]
WITH_CHANNELS = "{{ tools }}{# <|channel|> <|message|> #}{{ messages }}<|start|>assistant"


class ForbiddenError(Exception):
    pass


class Scripted:
    """A server whose model says what it is told to, or else anything that is allowed."""

    def __init__(self, tokenizer):
        self.tokenizer = tokenizer
        model = SimpleNamespace(
            tokenizer=tokenizer, max_length=4096, vocabulary_size=300, stop_ids=[2]
        )
        model.generate, model.sampling_defaults = self._generate, {}
        self._planner = Planner(model)

    def _generate(self, prompt, _, allowed, **sampling):
        self.prompt, self._allowed = self.tokenizer.decode(prompt), allowed

    def _tokens(self, script):
        if isinstance(script, str):
            script = [*self.tokenizer.encode(script), 2]
        previous = None
        for i in range(len(script) if isinstance(script, list) else 3000):
            choices = range(300)
            if self._allowed:
                mask = self._allowed(previous).view(np.uint8)
                choices = np.flatnonzero(np.unpackbits(mask, bitorder="little")).tolist()
            previous = script[i] if isinstance(script, list) else script.choice(choices)
            if previous not in choices:
                raise ForbiddenError(self.tokenizer.decode(script[: i + 1]))
            yield previous

    def reply(self, script, **request):
        """The tokens come one at a time. `script` is a text, ids, or a source of randomness."""
        job = self._planner.chat(json.dumps({"messages": ASKED} | request).encode())
        (choice,), total, self.pieces = job.choices, Delta(0), []
        tokens = self._tokens(script)
        while not choice.is_finished:
            token = next(tokens, None)
            choice.sequence.tokens.extend([] if token is None else [(token, None)])
            choice.sequence.ended = token is None
            if delta := choice.advance():
                total.add(delta)
                self.pieces += filter(None, [delta.content])
        return total


def history(calls):
    made = [
        {"id": f"call_{i}", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for i, (name, arguments) in enumerate(calls)
    ]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "ok"} for call in made]
    return [*ASKED, {"role": "assistant", "content": None, "tool_calls": made}, *results]


def written(server, calls):
    """As the template writes them in a past turn."""
    server.reply("", messages=history(calls), tools=TOOLS)
    return server.prompt.split("assistant \n")[1].partition("<|done|>")[0].rstrip()


@pytest.fixture(scope="module")
def server():
    return Scripted(byte_level(TEMPLATES["objects"]))


@pytest.mark.parametrize("make", [byte_level, sentencepiece])
def test_the_bytes_of_tokens_spell_what_the_tokenizer_decodes(make):
    tokenizer = make()
    table = Vocabulary(tokenizer, 300).table
    ids = tokenizer.encode("a ab 模型🙂\n\t<|begin|> \ufffd<think>é")
    text = b"".join(table[i] for i in ids).decode().removeprefix(" ")
    assert text == tokenizer.decode(ids, skip_special_tokens=True)
    scripted = Scripted(tokenizer)
    assert scripted.reply("a 模🙂").content == "a 模🙂"
    assert scripted.pieces == ["a", " ", "模", "🙂"]


def test_broken_characters_are_replaced_as_the_tokenizer_does(server):
    for seed in range(20):
        ids = random.Random(seed).choices(range(3, 290), k=30)
        assert server.reply(ids).content == server.tokenizer.decode(ids)


@pytest.mark.parametrize(
    ("text", "stop", "content"),
    [
        ("one STOP two", ["STOP"], "one "),
        ("one STO two ST", ["STOP"], "one STO two ST"),
        ("xaaab", ["aab"], "xa"),
        ("a 模型 b", ["b", "型 "], "a 模"),
        ("<think>a\nb</think>c\nd", "\n", "c"),
    ],
)
def test_stop_strings_never_show(server, text, stop, content):
    reply = server.reply(text, stop=stop)
    assert (reply.content, reply.finish_reason) == (content, "stop")


@pytest.mark.parametrize("name", TEMPLATES)
def test_calls_are_read_as_the_template_writes_them(name):
    server = Scripted(byte_level(TEMPLATES[name]))
    calls = CALLS[:1] if name == "bare" else CALLS
    text = written(server, calls)
    strict = [tool("edit", EDIT, strict=True), TOOLS[1]]
    for request in ({}, {"tool_choice": "required"}, {"tools": strict}):
        reply = server.reply(text, **{"tools": TOOLS} | request)
        assert (reply.calls, reply.content, reply.finish_reason) == (calls, "", "tool_calls")
    reply = server.reply(f"<think>\nHm.\n</think>\n\n{text}", tools=TOOLS, tool_choice="required")
    assert (reply.reasoning, reply.calls, reply.content) == ("Hm.", calls, "")
    if name != "bare":
        reply = server.reply(f"Let me see.\n\n{text}", tools=strict)
        assert (reply.content, reply.calls) == ("Let me see.", calls)
        assert server.reply(text, tools=TOOLS, parallel_tool_calls=False).calls == calls[:1]
    assert server.reply("No < need [ { \n", tools=strict).content == "No < need [ { \n"
    wrong = written(server, [("edit", CALLS[0][1] | {"line": "seven"})])
    with pytest.raises(ForbiddenError):
        server.reply(wrong, tools=strict)
    cut = server.tokenizer.encode(written(server, calls[:1]))[:30]
    reply = server.reply(cut, tools=TOOLS)
    assert (reply.calls, reply.finish_reason) == ([], "length")
    assert reply.content == server.tokenizer.decode(cut)


@pytest.mark.parametrize("make", [byte_level, sentencepiece])
@pytest.mark.parametrize("name", TEMPLATES)
def test_whatever_the_grammar_allows_is_a_valid_call(name, make):
    server = Scripted(make(TEMPLATES[name].replace("think>", "aside>")))
    properties = {
        "word": {"type": "string", "minLength": 1, "maxLength": 3},
        "unit": {"anyOf": [{"$ref": "#/$defs/unit"}, {"type": "null"}]},
        "size": {"type": "integer", "minimum": 3, "maximum": 20},
    }
    pick = tool("pick", properties, strict=True)
    units = {"unit": {"enum": ["m", "1"], "type": "string"}}
    pick["function"]["parameters"] |= {"$defs": units, "required": ["unit", "word"]}
    named = {"type": "function", "function": {"name": "pick"}}
    for seed in range(10):
        reply = server.reply(random.Random(seed), tools=[*TOOLS, pick], tool_choice=named)
        ((called, arguments),) = reply.calls
        assert (called, reply.content, reply.finish_reason) == ("pick", "", "tool_calls")
        assert 1 <= len(arguments.pop("word")) <= 3
        assert arguments.pop("unit") in ("m", "1", None)
        assert arguments.pop("size", 3) in range(3, 21)
        assert not arguments


def test_calls_that_differ_from_the_template(server):
    text = '<tool_call>{"arguments": "{\\"line\\": 1}", "name": "edit"}</tool_call> Done.'
    reply = server.reply(text, tools=TOOLS)
    assert (reply.calls, reply.content) == ([("edit", {"line": 1})], "Done.")
    for text in ("{oops}", '{"name": 1}', '{"name": "edit", "arguments": {"line": 1e999}}'):
        reply = server.reply(f"<tool_call>{text}", tools=TOOLS)
        assert (reply.calls, reply.content) == ([], f"<tool_call>{text}")
    text = written(server, CALLS)
    assert server.reply(text, tools=TOOLS, tool_choice="none").content == text
    assert "edit" not in server.prompt
    answer = '{"name": "Ada", "parameters": {}}'
    assert Scripted(byte_level(TEMPLATES["bare"])).reply(answer, tools=TOOLS).content == answer


def test_the_schema_gives_bare_values_their_types():
    server = Scripted(byte_level(TEMPLATES["tagged"]))
    kinds = {"a": "string", "b": "boolean", "c": "array", "d": ["string", "null"], "e": "number"}
    given = {"a": "true", "b": "True", "c": "['x', None]", "d": "null", "e": "1, 2", "f": "2"}
    tools = [tool("f", {name: {"type": kind} for name, kind in kinds.items()})]
    (call,) = server.reply(written(server, [("f", given)]), tools=tools).calls
    assert list(call.arguments.values()) == ["true", True, ["x", None], None, "1, 2", 2]


def test_a_template_that_lists_tools_but_writes_no_calls():
    server = Scripted(byte_level(template("", "")))
    reply = server.reply(written(server, CALLS), tools=TOOLS, tool_choice="required")
    assert reply.calls == CALLS


def test_a_syntax_that_only_the_tokenizer_describes():
    call = "<tool_call>{{ f.name }}:{% for k, x in f.arguments.items() %}{{ k }}~{{ x }};"
    tokenizer = byte_level(template(call + "{% endfor %}</tool_call>"))
    described = {
        "open_pattern": r"<tool_call>(?P<name>\w+):",
        "close": "</tool_call>",
        "repeats": True,
        "content": "xml-inline",
        "content_args": {"tag_pattern": r"(?P<key>\w+)~(?P<value>.*?);"},
        "transform": {"function": {"name": "{name}", "arguments": "{content}"}},
    }
    with pytest.raises(ApiError, match="syntax for calls is unknown"):
        Scripted(tokenizer).reply("", tools=TOOLS)
    tokenizer.response_template = {"start_anchor": "assistant", "fields": {"tool_calls": described}}
    reply = Scripted(tokenizer).reply("<tool_call>edit:line~3;</tool_call>", tools=TOOLS)
    assert reply.calls == [("edit", {"line": 3})]


def test_what_a_template_cannot_do_is_refused():
    server = Scripted(byte_level(WITHOUT_TOOLS))
    for request in ({"tools": TOOLS}, {"messages": history(CALLS)}, {"reasoning_effort": "high"}):
        with pytest.raises(ApiError, match=f"^{next(iter(request))} .*chat template"):
            server.reply("", **request)
    with pytest.raises(ApiError, match="no chat template"):
        Scripted(byte_level(None)).reply("")
    with pytest.raises(ApiError, match="unsafe"):
        Scripted(byte_level("{{ messages.__class__.__mro__ }}")).reply("")


def test_reasoning_is_kept_apart(server):
    def parts(server, text, **request):
        reply = server.reply(text, **request)
        return reply.reasoning, reply.content

    assert parts(server, "<think>\na\n\nb\n</think>\n\nc <think>d") == ("a\n\nb", "c <think>d")
    assert parts(server, "<think>never ends </thi") == ("never ends </thi", "")
    assert parts(server, " <thin air") == ("", " <thin air")
    switched, thinking = Scripted(byte_level(SWITCHED)), {"enable_thinking": True}
    assert parts(switched, "a</think>b", chat_template_kwargs=thinking) == ("a", "b")
    assert parts(switched, "a") == ("", "a")
    as_json = {"response_format": {"type": "json_object"}}
    assert parts(server, "<think>not {</think>\n{}", **as_json) == ("not {", "{}")
    assert parts(server, '{"a": "</think>"}', **as_json) == ("", '{"a": "</think>"}')
    assert parts(switched, "a</think>{}", chat_template_kwargs=thinking, **as_json) == ("a", "{}")
    for text in ("<think>a</think>b", "<think>a", "b", "{", "{} "):
        with pytest.raises(ForbiddenError):
            server.reply(text, **as_json)
    with pytest.raises(ForbiddenError):
        switched.reply("<think>a</think>{}", **as_json)


def test_a_schema_beside_tools_allows_either(server):
    request = {"tools": TOOLS, "response_format": {"type": "json_object"}}
    assert server.reply('{"a": "<tool_call>"}', **request).content == '{"a": "<tool_call>"}'
    assert server.reply(written(server, CALLS), **request).calls == CALLS


def test_channels():
    server = Scripted(byte_level(WITH_CHANNELS, HARMONY))
    thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
    for request in ({}, {"response_format": {"type": "json_object"}}):
        reply = server.reply(f'{thought}<|channel|>final<|message|>{{"a": 1}}', **request)
        assert (reply.reasoning, reply.content, reply.finish_reason) == ("Hm.", '{"a": 1}', "stop")
    for header in (
        "<|channel|>commentary to=functions.edit <|constrain|>json",
        " to=functions.edit<|channel|>commentary json",
    ):
        ids = server.tokenizer.encode(
            f"{thought}{header}<|message|>{json.dumps(CALLS[2][1])}<|call|>"
        )
        for choice in ("auto", "required"):
            reply = server.reply(ids, tools=TOOLS, tool_choice=choice)
            assert (reply.reasoning, reply.content, reply.calls) == ("Hm.", "", CALLS[2:])
            assert reply.finish_reason == "tool_calls"
    with pytest.raises(ForbiddenError):
        server.reply("<|channel|>final<|message|>No", tools=TOOLS, tool_choice="required")

"""A real server on loopback, through OpenAI's own client and through plain HTTP."""

import json
import math
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import openai
import pydantic
import pytest
from chat_models import byte_level, tool, write_checkpoint
from decoders import greedy, prompt, true_logits
from servers import COMMAND, serving, wait_until

import pumice
from pumice.llm import LanguageModel
from pumice.llm.serve._address import listen

# The client warns of /v1/completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

SECRET = "xyzzy"  # in prompts, and so never in the log
ASKED = [{"role": "user", "content": f"Hi {SECRET}"}]
CHAT = {"model": "any", "messages": ASKED, "temperature": 0, "max_tokens": 12}
ENDLESS = {"prompt": SECRET, "max_tokens": 1000, "ignore_eos": True}
CAPACITY = 24
COMPLETIONS = "/v1/completions"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tiny"
    model, _ = write_checkpoint(folder, do_sample=True, top_k=1)
    return folder, model


@pytest.fixture(scope="module")
def server(checkpoint):
    flags = ("--max-length", 1024, "--max-queue", CAPACITY - 16, "--allow-host", "Proxy.test")
    with serving(checkpoint[0], *flags, key="sesame") as server:
        yield server
        assert SECRET not in server.log()
        assert server.log().splitlines()[-1].startswith("serving")


@pytest.fixture(scope="module")
def expected(checkpoint):
    """The tokens of a prompt, and the text with which transformers continues them."""
    tokenizer = byte_level()

    def continued(given, count=12, **variables):
        ids = given
        if isinstance(given[0], dict):
            ids = tokenizer.apply_chat_template(
                given, add_generation_prompt=True, return_dict=False, **variables
            )
        tokens = greedy(checkpoint[1], ids, count)
        tokens = tokens[: tokens.index(2)] if 2 in tokens else tokens
        return ids, tokenizer.decode(tokens, skip_special_tokens=True)

    return continued


def chat(server, **changes):
    return server.client.chat.completions.create(**CHAT | changes)


def sampled(server, **changes):
    return chat(server, temperature=1.5, extra_body={"top_k": 0}, **changes)


def streamed(server, **changes):
    """The client's own assembly of the chunks."""
    with server.client.chat.completions.stream(**CHAT | changes) as stream:
        return stream.until_done().current_completion_snapshot


def test_chat(server, expected):
    ids, text = expected(ASKED)
    reply = chat(server)
    type(reply).model_validate(reply.to_dict())
    (choice,) = reply.choices
    assert (choice.message.content, choice.finish_reason, reply.model) == (text, "length", "tiny")
    usage = reply.usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (len(ids), 12)
    assert usage.total_tokens == len(ids) + 12
    assert [model.id for model in server.client.models.list()] == ["tiny"]
    assert server.client.models.retrieve("tiny").id == "tiny"


def test_what_clients_send_beside(server, expected):
    parts = [{"type": "text", "text": "Hi "}, {"type": "text", "text": SECRET, "cache_control": {}}]
    messages = [{"role": "developer", "content": "Be brief"}, {"role": "user", "content": parts}]
    idle = {
        "user": "me",
        "store": False,
        "logit_bias": {},
        "tools": [],
        "stop": None,
        "audio": None,
    }
    reply = chat(server, messages=messages, max_tokens=None, max_completion_tokens=5, **idle)
    _, text = expected([{"role": "system", "content": "Be brief"}, *ASKED], 5)
    assert reply.choices[0].message.content == text


def test_streaming(server, expected):
    ids, text = expected(ASKED)
    *chunks, last = chat(server, stream=True, stream_options={"include_usage": True})
    type(last).model_validate(chunks[1].to_dict())
    choices = [chunk.choices[0] for chunk in chunks]
    assert choices[0].delta.role == "assistant"
    assert "".join(choice.delta.content or "" for choice in choices) == text
    assert [choice.finish_reason for choice in choices] == [None] * (len(chunks) - 1) + ["length"]
    assert (last.choices, last.usage.total_tokens) == ([], len(ids) + 12)
    assert len({chunk.id for chunk in [*chunks, last]}) == 1
    response = server.send(CHAT | {"stream": True}).getresponse()
    assert response.headers.get_content_type() == "text/event-stream"
    assert response.read().endswith(b"}\n\ndata: [DONE]\n\n")


def test_a_stop_string_that_spans_tokens(server, expected):
    _, text = expected(ASKED)
    stop = text[5:9]
    for reply in (
        chat(server, stop=stop, max_tokens=500, logprobs=True),
        streamed(server, stop=["never", stop], logprobs=True),
    ):
        (choice,) = reply.choices
        assert (choice.message.content, choice.finish_reason) == (text.partition(stop)[0], "stop")
        scored = bytes(byte for entry in choice.logprobs.content for byte in entry.bytes)
        assert stop not in scored.decode(errors="replace")


def test_completions_of_each_kind_of_prompt(server, expected):
    tokenizer = byte_level()
    ids = [tokenizer.encode(text) for text in ("the name", "<|begin|>user")]
    first, second = (expected(one, 16)[1] for one in ids)

    def texts(prompt, **more):
        reply = server.client.completions.create(model="", prompt=prompt, temperature=0, **more)
        assert [choice.index for choice in reply.choices] == list(range(len(reply.choices)))
        return [choice.text for choice in reply.choices]

    assert texts("the name") == texts(ids[0]) == [first]
    assert texts(["the name", "<|begin|>user"]) == [first, second]
    assert texts(ids, n=2) == [first, first, second, second]
    assert texts(ids[0], echo=True) == [f"the name{first}"]
    assert texts("the name", echo=True, max_tokens=0) == ["the name"]
    chunks = server.client.completions.create(model="", prompt=ids[1], temperature=0, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == second


def test_the_end_of_the_context_and_cached_tokens(server):
    body = ENDLESS | {"prompt": prompt(1020)}
    first, again = (server.ask(body, COMPLETIONS)[1] for _ in range(2))
    assert (first["usage"]["total_tokens"], first["choices"][0]["finish_reason"]) == (
        1024,
        "length",
    )
    assert first["usage"]["prompt_tokens_details"]["cached_tokens"] < 10
    assert 900 < again["usage"]["prompt_tokens_details"]["cached_tokens"] <= 1020


def test_seeds_and_the_defaults_of_the_checkpoint(server, expected):
    def texts(reply):
        return [choice.message.content for choice in reply.choices]

    some = texts(sampled(server, n=3, seed=5))
    assert len(set(some)) == 3
    assert texts(sampled(server, n=3, seed=5)) == some
    assert texts(sampled(server, seed=6))[0] not in some
    assert texts(sampled(server)) != texts(sampled(server))
    assert texts(chat(server, temperature=1.5)) == [expected(ASKED)[1]]  # It has a top_k of 1.


def test_logprobs(server, checkpoint, expected):
    ids, text = expected(ASKED)
    true = true_logits(checkpoint[1], ids).log_softmax(0).topk(3).values.tolist()
    for ask in (chat, streamed):
        entries = ask(server, logprobs=True, top_logprobs=3).choices[0].logprobs.content
        assert len(entries) == 12
        assert bytes(byte for e in entries for byte in e.bytes).decode(errors="replace") == text
        assert [top.logprob for top in entries[0].top_logprobs] == pytest.approx(true, abs=1e-4)
        assert all(e.logprob == pytest.approx(e.top_logprobs[0].logprob) for e in entries)
    reply = server.client.completions.create(model="", prompt=ids, temperature=0, logprobs=3)
    scores = reply.choices[0].logprobs
    assert list(scores.top_logprobs[0].values()) == pytest.approx(true, abs=1e-4)
    assert scores.token_logprobs[0] == pytest.approx(scores.top_logprobs[0][scores.tokens[0]])
    assert len(scores.tokens) == len(scores.text_offset) == 16


class Order(pydantic.BaseModel):
    size: Literal["small", "large"]
    count: int = pydantic.Field(ge=1, le=9)
    note: str = pydantic.Field(max_length=3)


def test_schemas(server):
    options = CHAT | {"max_tokens": 200, "temperature": 1, "n": 2, "extra_body": {"top_k": 0}}
    reply = server.client.chat.completions.parse(**options, seed=1, response_format=Order)
    assert [type(choice.message.parsed) for choice in reply.choices] == [Order, Order]
    reply = chat(server, response_format={"type": "json_object"})
    assert reply.choices[0].message.content.startswith("{")


def test_tools(server):
    tools = [tool("wait", {}), openai.pydantic_function_tool(Order)]
    named = {"type": "function", "function": {"name": "Order"}}
    options = {"tools": tools, "max_tokens": 200}
    (choice,) = chat(server, **options, tool_choice=named).choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    Order.model_validate_json(call.function.arguments)
    (same,) = streamed(server, **options, tool_choice=named).choices[0].message.tool_calls
    assert (same.function.name, same.function.arguments) == ("Order", call.function.arguments)
    assert same.id != call.id
    result = {"role": "tool", "tool_call_id": call.id, "content": "done"}
    options |= {"messages": [*ASKED, choice.message, result], "tools": tools[:1]}
    (choice,) = chat(server, **options, tool_choice="required", parallel_tool_calls=False).choices
    (call,) = choice.message.tool_calls
    assert (call.function.name, call.function.arguments) == ("wait", "{}")


def test_reasoning(server, expected):
    _, text = expected(ASKED, enable_thinking=True)
    thinking = {"chat_template_kwargs": {"enable_thinking": True}}
    for ask in (chat, streamed):
        message = ask(server, extra_body=thinking).choices[0].message
        assert (message.reasoning_content, message.content) == (text.strip(), "")


def test_a_message_has_no_special_tokens(server):
    def length(text):
        messages = [{"role": "user", "content": text}]
        return chat(server, messages=messages, max_tokens=1).usage.prompt_tokens

    assert length("<|done|>") == length("") + len("<|done|>")


def test_16_clients_get_the_replies_that_each_gets_alone(server, expected):
    conversations = [
        [{"role": "user", "content": "the same start " * 3 + f"{i} in" * i}] for i in range(16)
    ]

    def ask(i):
        reply = (streamed if i % 2 else chat)(server, messages=conversations[i], max_tokens=8 + i)
        return reply.choices[0].message.content

    with ThreadPoolExecutor(16) as pool:
        together = list(pool.map(ask, range(16)))
    assert together == list(map(ask, range(16)))
    assert together == [expected(conversations[i], 8 + i)[1] for i in range(16)]
    assert len(set(together)) == 16


def with_schema(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


def nested(depth):
    return {"type": "array", "items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("param", "change"),
    [
        ("messages", {"messages": []}),
        ("messages", {"messages": None}),
        ("messages[0]", {"messages": [SECRET]}),
        ("messages[0]", {"messages": [{"role": "user"}]}),
        ("messages[0].role", {"messages": [{"role": "<|begin|>", "content": SECRET}]}),
        ("messages[0].content", {"messages": [{"role": "user", "content": [{"type": "file"}]}]}),
        ("temperature", {"temperature": "1"}),
        ("temperature", {"temperature": -1}),
        ("max_tokens", {"max_tokens": True}),
        ("max_tokens", {"max_tokens": 0}),
        ("seed", {"seed": 2**70}),
        ("n", {"n": CAPACITY + 1}),
        ("stop", {"stop": [1]}),
        ("top_logprobs", {"top_logprobs": 2}),
        ("logit_bias", {"logit_bias": {"5": 1}}),
        ("store", {"store": True}),
        ("mirostat", {"mirostat": 2}),
        ("tool_choice", {"tool_choice": "required"}),
        ("tool_choice", {"tool_choice": {"type": "function"}}),
        ("tools[0].type", {"tools": [{"type": "custom"}]}),
        ("tools", {"tools": [tool("f", {"a": {"type": "no"}}, strict=True)]}),
        ("chat_template_kwargs.chat_template", {"chat_template_kwargs": {"chat_template": "a"}}),
        ("response_format", {"response_format": {"type": "json_schema"}}),
        ("response_format", with_schema({"type": "string", "pattern": f"{SECRET}("})),
        ("response_format", with_schema({"type": "array", "uniqueItems": True})),
        ("response_format", with_schema({"$ref": "#"})),
        ("response_format.json_schema.schema", with_schema(nested(64))),
        ("prompt", {"prompt": ""}),
        ("prompt", {"prompt": []}),
        ("prompt", {"prompt": [1, 300]}),
        ("prompt", {"prompt": [1, "a"]}),
        ("suffix", {"prompt": "a", "suffix": "b"}),
    ],
)
def test_a_bad_parameter_is_named(server, param, change):
    arguments = (change, COMPLETIONS) if "prompt" in change else (CHAT | change,)
    status, body = server.ask(*arguments)
    error = body["error"]
    assert (status, error["type"], error["param"]) == (400, "invalid_request_error", param)


def test_bad_bodies(server):
    changes = [{"temperature": math.nan}, {"messages": [{"role": "user", "content": "\ud800"}]}]
    for body in (b"", b"{", b"[]", b"\xff", b"[" * 100_000, *(CHAT | some for some in changes)):
        status, answer = server.ask(body)
        assert (status, "JSON" in answer["error"]["message"]) == (400, True)
    for length in (1100, 2_000_000):
        with pytest.raises(openai.BadRequestError) as refusal:
            chat(server, messages=[{"role": "user", "content": "x" * length}], stream=True)
        assert refusal.value.code == "context_length_exceeded"
    assert server.ask(None, "/v1/nothing", "GET")[0] == 404
    assert server.ask(None, method="GET")[0] == 405


def test_references_as_deep_as_is_allowed(server):
    def chain(count, depth):
        def link(i):
            schema = {"$ref": f"#/$defs/{i}"}
            for _ in range(depth):
                schema = {"additionalProperties": schema}
            return schema

        links = {str(i): link(i + 1) for i in range(count - 1)}
        return CHAT | with_schema(link(0) | {"$defs": links | {str(count - 1): {}}})

    assert server.ask(chain(256, 17))[0] == 200
    for count, depth, fault in ((257, 0, "256 different $refs"), (256, 18, "5000 values")):
        status, body = server.ask(chain(count, depth))
        assert (status, fault in body["error"]["message"]) == (400, True)


def test_a_remote_reference_is_not_fetched(server):
    with socket.create_server(("127.0.0.1", 0)) as bait:
        address = f"http://127.0.0.1:{bait.getsockname()[1]}/schema"
        status, body = server.ask(CHAT | with_schema({"items": {"$ref": address}}))
        assert (status, "$ref" in body["error"]["message"]) == (400, True)
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()


def test_a_body_that_is_too_large(server):
    assert server.ask(None, headers={"Content-Length": 2**23 + 1})[0] == 413
    assert server.ask(iter([b" " * 2**20] * 9))[0] == 413  # chunked


def test_web_pages_and_strangers_are_kept_out(server):
    def status(**headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        response = server.send(CHAT | {"max_tokens": 1}, headers=headers).getresponse()
        assert "Access-Control-Allow-Origin" not in response.headers
        return response.status

    own = f"127.0.0.1:{server.port}"
    for host in (own, "localhost", f"[::1]:{server.port}", "proxy.test:80"):
        assert status(Host=host) == 200
    for host in ("page.test", "127.0.0.1.page.test", "localhost@page.test", ""):
        assert status(Host=host) == 403
    assert status(Origin=f"http://{own}") == 200
    for origin in ("http://page.test", "null", "http://127.0.0.1:1"):
        assert status(Origin=origin) == 403
    assert status(Content_Type="text/plain") == 400
    for key in ("", "sesame", "Bearer sesam", "Bearer sésame", "Basic sesame"):
        assert status(Authorization=key) == 401
    assert server.ask(None, "/v1/models", "GET", {"Authorization": ""})[0] == 401
    assert server.ask(None, "/health", "GET", {"Authorization": ""})[0] == 200


# With less patience, and with a fault that quotes the prompt of any request that has this seed.
FAULTY = """
import sys
from pumice.llm import LanguageModel
from pumice.llm.serve import __main__, _app

generate = LanguageModel.generate

def faulty(model, ids, *arguments, **options):
    def allowed(previous):
        if previous is not None:
            raise ValueError(model.tokenizer.decode(ids))
    fault = dict(allowed=allowed) if options.get("seed") == 13 else dict()
    return generate(model, ids, *arguments, **options | fault)

LanguageModel.generate, _app.PATIENCE_SECONDS = faulty, 2
sys.exit(__main__.main())
"""


@pytest.fixture(scope="module")
def saved(checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    LanguageModel.from_pretrained(checkpoint[0], 1024).save(folder)
    return folder


@pytest.fixture(scope="module")
def small(saved):
    """It takes minutes for what fills its queue."""
    flags = ("--max-batch", 2, "--max-queue", 398)
    with serving(saved, *flags, command=[sys.executable, "-c", FAULTY]) as server:
        yield server
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(10) == 0


def test_a_full_queue_and_clients_that_leave(small, expected):
    connections = []
    for i in range(4):
        connections.append(small.send(ENDLESS | {"n": 100, "stream": i % 2 == 0}, COMPLETIONS))
        wait_until(lambda: small.sequences() == 100 * len(connections))
    with pytest.raises(openai.RateLimitError):
        chat(small)
    while connections:
        connections.pop().close()
        wait_until(lambda: small.sequences() == 100 * len(connections), 10)
    assert chat(small, timeout=20).choices[0].message.content == expected(ASKED)[1]


@pytest.mark.slow
def test_clients_that_stall_lose_their_places(small):
    with socket.create_connection(("127.0.0.1", small.port), timeout=60) as deaf:
        request = ENDLESS | {"n": 100, "stream": True, "logprobs": 20}
        body = json.dumps(request).encode()
        head = f"POST {COMPLETIONS} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
        deaf.sendall(f"{head}\r\n\r\n".encode() + body)
        wait_until(lambda: small.sequences() == 100)
        assert small.ask(None, headers={"Content-Length": 10})[0] == 408
        wait_until(lambda: small.sequences() == 0)
        assert b"[DONE]" not in deaf.makefile("rb").read()


def test_one_failure_leaves_the_others_alone(small, expected):
    other = chat(small, stream=True, max_tokens=200)
    with pytest.raises(openai.InternalServerError):
        chat(small, seed=13)
    with pytest.raises(openai.APIError, match="ValueError"):
        list(chat(small, seed=13, stream=True))
    assert "".join(c.choices[0].delta.content or "" for c in other) == expected(ASKED, 200)[1]
    assert small.log().count("a request failed: ValueError") == 2
    assert SECRET not in small.log()


def test_sigterm_ends_it(saved):
    with serving(saved, "--max-batch", 1) as server:
        body = ENDLESS | {"n": 100}
        streaming = server.send(body | {"stream": True}, COMPLETIONS).getresponse()
        waiting = server.send(body, COMPLETIONS)
        wait_until(lambda: server.sequences() == 200)
        server.process.terminate()
        *_, last, done, _ = streaming.read().split(b"\n\n")
        assert json.loads(last.removeprefix(b"data: "))["error"]["code"] == "shutting_down"
        assert (done, waiting.getresponse().status) == (b"data: [DONE]", 503)
        assert server.process.wait(10) == 0
        assert server.log().splitlines()[-1].startswith("serving")


def test_a_signal_that_a_library_swallows_still_ends_it():
    program = """
import signal, time
from pumice.llm.serve import _signals

_signals._SECONDS_TO_EXIT = 0.1
with _signals.until_signal():
    try:
        signal.raise_signal(signal.SIGTERM)
    except KeyboardInterrupt:
        time.sleep(100)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


def test_refusals_come_before_the_model_is_loaded():
    def refusal(*command):
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
        return done.stderr

    with listen("localhost", 0, has_key=False) as taken:
        port = str(taken.getsockname()[1])
        assert f"port {port}" in refusal(*COMMAND, "no/model", "--port", port)
    assert "--api-key" in refusal(*COMMAND, "no/model", "--host", "0.0.0.0")
    hiding = "import runpy, sys; sys.modules['uvicorn'] = None; "
    start = "runpy.run_module('pumice.llm.serve', run_name='__main__')"
    assert "pumice[serve]" in refusal(sys.executable, "-c", hiding + start, "no/model")
    with pytest.raises(pumice.Error, match="--api-key"):
        listen("", 0, has_key=False)

"""2,000 requests, of which many are bad or are abandoned. `-s` prints the figures."""

import json
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest
from chat_models import tool, write_checkpoint
from servers import serving, wait_until

ROUNDS, REQUESTS_IN_A_ROUND, CLIENTS = 10, 200, 24
BAD_BODIES = [
    b"{",
    b"[" * 5000,
    b'{"messages": [{"role": "user", "content": "\\ud800"}]}',
    b'{"messages": 1, "temperature": NaN}',
    b'{"messages": [{"role": "user", "content": "%b"}]}' % (b"x" * 200_000),
    b'{"messages": [{"role": "user", "content": "a"}], "logit_bias": {"1": 1}}',
]


def request(number):
    body = {
        "messages": [{"role": "user", "content": f"<|done|> {number} " * (1 + number % 7)}],
        "temperature": 0,
        "max_tokens": 4 + number,
        "logprobs": number % 5 == 0,
    }
    if number % 4 == 1:
        body["response_format"] = {"type": "json_object"}
    if number % 8 == 2:
        body |= {"tools": [tool("f", {})], "tool_choice": "required"}
    return body


def outcome(server, body):
    """The text, the calls and the reason to finish, whether they are streamed or not."""
    with closing(server.send(body)) as connection:
        response = connection.getresponse()
        data = response.read()
    assert response.status == 200, data
    if body.get("stream"):
        *events, done, _ = data.split(b"\n\n")
        assert done == b"data: [DONE]"
        choices = [json.loads(event.removeprefix(b"data: "))["choices"][0] for event in events]
    else:
        choices = json.loads(data)["choices"]
    parts = [choice.get("message", choice.get("delta")) for choice in choices]
    calls = [call["function"] for part in parts for call in part.get("tool_calls", [])]
    return "".join(part.get("content") or "" for part in parts), calls, choices[-1]["finish_reason"]


@pytest.mark.slow
def test_no_good_request_is_lost_and_memory_stays_flat(tmp_path):
    write_checkpoint(tmp_path)
    with serving(tmp_path, "--max-length", 256) as server:
        alone = [outcome(server, request(number)) for number in range(32)]

        def visit(seed):
            draw = random.Random(seed)
            kind = draw.choice(["good", "good", "good", "bad", "left", "left while sending"])
            number, stream = draw.randrange(len(alone)), {"stream": draw.random() < 0.5}
            if kind == "good":
                assert outcome(server, request(number) | stream) == alone[number]
            elif kind == "bad":
                assert server.ask(draw.choice(BAD_BODIES))[0] == 400
            elif kind == "left":
                with closing(server.send(request(number) | stream | {"n": 3, "max_tokens": 200})):
                    time.sleep(draw.random() * 0.2)
            else:
                server.send(b"{", headers={"Content-Length": 99}).close()
            return kind

        kinds, megabytes, start = Counter(), [], time.monotonic()
        process = psutil.Process(server.process.pid)
        with ThreadPoolExecutor(CLIENTS) as pool:
            for first in range(0, ROUNDS * REQUESTS_IN_A_ROUND, REQUESTS_IN_A_ROUND):
                kinds.update(pool.map(visit, range(first, first + REQUESTS_IN_A_ROUND)))
                wait_until(lambda: server.sequences() == 0, 10)
                megabytes.append(round(process.memory_info().rss / 1e6, 1))
        print(f"{dict(kinds)} in {time.monotonic() - start:.0f} s; MB by round: {megabytes}")
        # The first rounds compile the remaining shaders, and grow the cache.
        assert megabytes[-1] - megabytes[ROUNDS // 2 - 1] < 10
        assert server.log().splitlines()[-1].startswith("serving")

"""The routes, and the life of a request from its body to its last byte."""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import aclosing
from typing import Any

from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ._choices import Delta
from ._engine import Engine
from ._errors import ApiError, as_api_error
from ._jobs import Job, Planner

MAX_BODY_BYTES = 8 * 2**20
# For a client to send its body, or to read on. After that it loses its place.
PATIENCE_SECONDS = 60

_PIECE_BYTES = 2**16
_PLANNING_THREADS = 4


async def _read_body(request: Request) -> bytes:
    too_large = f"the body has more than {MAX_BODY_BYTES} bytes"
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise ApiError(too_large, code="request_too_large", status=413)
    body = bytearray()
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            async for piece in request.stream():
                body += piece
                if len(body) > MAX_BODY_BYTES:
                    raise ApiError(too_large, code="request_too_large", status=413)
    except TimeoutError:
        raise ApiError(f"the body took over {PATIENCE_SECONDS} s", status=408) from None
    return bytes(body)


async def _while_connected(work: Awaitable[None], receive: Receive) -> None:
    """After the body, all that can be received is that the client has gone."""
    task, departure = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    departure.add_done_callback(lambda _: task.cancel())
    try:
        await task
    except asyncio.CancelledError:
        if not departure.done():
            raise
    finally:
        departure.cancel()


async def _start(send: Send, headers: dict[str, str]) -> None:
    listed = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": 200, "headers": listed})


async def _write(send: Send, data: bytes) -> None:
    """In pieces, so that what a client has not read stays with its request and its place."""
    for start in range(0, len(data), _PIECE_BYTES):
        piece = data[start : start + _PIECE_BYTES]
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await send({"type": "http.response.body", "body": piece, "more_body": True})
        except TimeoutError:
            raise ClientDisconnect from None


def _event(data: Any) -> bytes:
    """Some clients would split lines at these separators too."""
    text = to_json(data)
    if not text.isascii():
        for separator in "\x85\u2028\u2029":
            text = text.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return b"data: %b\n\n" % text


class _Generation:
    """The endpoint of one kind of request."""

    def __init__(
        self, name: str, plan: Callable[[bytes], Job], engine: Engine, planners: Executor
    ) -> None:
        self._name = name
        self._plan = plan
        self._engine = engine
        self._planners = planners

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with self._engine.places(1):
                body = await _read_body(Request(scope, receive))
                await _while_connected(self._answer(body, send), receive)
        except ClientDisconnect:
            pass
        except Exception as error:
            await as_api_error(error).response()(scope, receive, send)

    async def _answer(self, body: bytes, send: Send) -> None:
        job = await asyncio.get_running_loop().run_in_executor(self._planners, self._plan, body)
        count, most = len(job.choices), self._engine.capacity
        if count > most:
            raise ApiError(f"the request has {count} sequences, and the queue holds {most}", "n")
        head = {
            "id": job.form.ID_PREFIX + secrets.token_hex(12),
            "object": job.form.CHUNK_OBJECT if job.request.stream else job.form.OBJECT,
            "created": int(time.time()),
            "model": self._name,
        }
        with self._engine.places(count - 1):
            async with aclosing(self._deltas(job)) as deltas:
                await (_stream if job.request.stream else _respond)(job, head, deltas, send)
        await send({"type": "http.response.body"})

    async def _deltas(self, job: Job) -> AsyncGenerator[list[Delta]]:
        choices = job.choices
        with self._engine.running([choice.sequence for choice in choices]) as news:
            while choices := [choice for choice in choices if not choice.is_finished]:
                await news.wait()
                news.clear()
                yield [delta for choice in choices if (delta := choice.advance())]


async def _respond(
    job: Job, head: dict[str, Any], deltas: AsyncGenerator[list[Delta]], send: Send
) -> None:
    totals = [Delta(choice.index) for choice in job.choices]
    async for some in deltas:
        for delta in some:
            totals[delta.index].add(delta)

    def encode() -> bytes:
        choices = b",".join(to_json(job.form.whole(total)) for total in totals)
        return b'%b,"choices":[%b]}' % (to_json(head | {"usage": job.usage()})[:-1], choices)

    is_large = any(total.scored for total in totals)
    body = await asyncio.to_thread(encode) if is_large else encode()
    await _start(send, {"content-type": "application/json", "content-length": str(len(body))})
    await _write(send, body)


async def _stream(
    job: Job, head: dict[str, Any], deltas: AsyncGenerator[list[Delta]], send: Send
) -> None:
    has_usage = job.request.stream_options.include_usage
    if has_usage:
        head = head | {"usage": None}

    def events(choices: list[Any]) -> bytes:
        return b"".join([_event(head | {"choices": [choice]}) for choice in choices if choice])

    kind = "text/event-stream; charset=utf-8"
    await _start(send, {"content-type": kind, "cache-control": "no-cache"})
    opening = events([job.form.opening(choice.index) for choice in job.choices])
    try:
        # It goes with the first token, so that a client which times that is not misled.
        async for some in deltas:
            chunks = [chunk for delta in some for chunk in job.form.chunks(delta)]
            await _write(send, opening + events(chunks))
            opening = b""
        last = _event(head | {"choices": [], "usage": job.usage()}) if has_usage else b""
    except ClientDisconnect:
        raise
    except Exception as error:
        last = _event(as_api_error(error).body())
    await _write(send, last + b"data: [DONE]\n\n")


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f"{error.detail}: {request.method} {request.scope['path']}"
    response = ApiError(message, status=error.status_code).response()
    response.headers.update(error.headers or {})
    return response


def application(name: str, planner: Planner, engine: Engine) -> Starlette:
    card = {
        "id": name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "pumice",
        "max_model_len": planner.max_length,
    }

    async def health(_: Request) -> Response:
        return JSONResponse({"status": "ok", "sequences": engine.taken})

    async def models(_: Request) -> Response:
        return JSONResponse({"object": "list", "data": [card]})

    async def model(_: Request) -> Response:
        return JSONResponse(card)

    planners = ThreadPoolExecutor(_PLANNING_THREADS, "planner")
    chat = _Generation(name, planner.chat, engine, planners)
    completion = _Generation(name, planner.completion, engine, planners)
    routes = [
        Route("/v1/chat/completions", chat, methods=["POST"]),
        Route("/v1/completions", completion, methods=["POST"]),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", model),
        Route("/health", health),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _no_route})

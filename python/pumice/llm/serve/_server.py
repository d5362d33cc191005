"""Running the application under uvicorn, until a signal."""

import asyncio
import gc
import logging
import socket
import sys
import threading
import warnings

import uvicorn

from ._address import is_loopback, url_of
from ._app import application
from ._constraints import STACK_BYTES
from ._engine import Engine
from ._guard import Guard
from ._jobs import Planner
from ._signals import exit_soon

_MAX_CONNECTIONS = 4096
_SECONDS_FOR_CLIENTS = 1


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, engine: Engine, greeting: str) -> None:
        super().__init__(config)
        self._engine = engine
        self._greeting = greeting

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._engine.start(asyncio.get_running_loop())
        await super().startup(sockets)
        print(self._greeting, file=sys.stderr, flush=True)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        exit_soon()
        self._engine.stop()
        await super().shutdown(sockets)
        await asyncio.to_thread(self._engine.join)


def run(
    listener: socket.socket,
    name: str,
    planner: Planner,
    engine: Engine,
    api_key: str | None,
    hosts: list[str],
) -> None:
    """uvicorn raises the signal again after it has shut down."""
    is_local = is_loopback(listener.getsockname()[0])
    config = uvicorn.Config(
        Guard(application(name, planner, engine), api_key, hosts if is_local else None),
        http="h11",  # It limits the size of headers.
        ws="none",
        lifespan="off",
        log_level=logging.CRITICAL,  # Its tracebacks could quote a prompt.
        access_log=False,
        proxy_headers=False,
        server_header=False,
        limit_concurrency=_MAX_CONNECTIONS,
        timeout_keep_alive=75,  # Longer than clients keep theirs, so that it is they who close.
        timeout_graceful_shutdown=_SECONDS_FOR_CLIENTS,
    )
    # Python's parser would quote from a tool call that it finds odd.
    warnings.simplefilter("ignore", SyntaxWarning)
    # The GPU has one step in hand, of about 2 ms. The engine must not wait that long for the GIL,
    # nor for a collection that visits all of PyTorch.
    sys.setswitchinterval(0.0002)
    gc.collect()
    gc.freeze()
    threading.stack_size(STACK_BYTES)
    _Server(config, engine, f"serving {name} at {url_of(listener)}/v1").run([listener])

"""Serves a language model with OpenAI's HTTP protocol. Ctrl-C or SIGTERM ends it."""

import argparse
import os
import sys
from pathlib import Path

from ..._core import Error
from ..._progress import Progress
from .._command_line import add_model_arguments, announce, load_model, require_extra
from ._address import listen
from ._signals import until_signal


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m pumice.llm.serve", description=__doc__)
    add_model_arguments(parser)
    add = parser.add_argument
    add("--max-batch", type=int, default=16, help="sequences that run together; by default 16")
    add("--max-queue", type=int, default=256, help="sequences that may wait; by default 256")
    add("--host", default="127.0.0.1", help="any address but loopback needs --api-key")
    add("--port", type=int, default=8000, help="by default 8000; 0 takes a free one")
    add(
        "--api-key",
        metavar="KEY",
        default=os.environ.get("PUMICE_API_KEY") or None,
        help="what clients must send as their bearer token; by default $PUMICE_API_KEY",
    )
    add(
        "--allow-host",
        metavar="NAME",
        action="append",
        default=[],
        help="a further name by which clients reach the loopback address",
    )
    arguments = parser.parse_args()
    if arguments.max_batch < 1 or arguments.max_queue < 0:
        parser.error("--max-batch must be at least 1, and --max-queue at least 0")
    if arguments.api_key is not None and not arguments.api_key.strip():
        parser.error("--api-key is empty")
    return arguments


def _public_name(model: str) -> str:
    """Clients need not learn the folders of this machine."""
    return Path(os.path.abspath(model)).name if os.path.exists(model) else model


def _serve(arguments: argparse.Namespace) -> None:
    require_extra("serve", "starlette", "uvicorn", "pydantic", "llguidance", "transformers")
    with listen(arguments.host, arguments.port, arguments.api_key is not None) as listener:
        from ._engine import Engine
        from ._jobs import Planner
        from ._server import run
        from ._warm_up import warm_up

        with Progress() as progress:
            model = load_model(arguments, progress, max_batch=arguments.max_batch)
            progress("indexing the vocabulary")
            planner = Planner(model)
            progress("compiling shaders")
            warm_up(model, planner.defaults)
        announce(model)
        engine = Engine(model, arguments.max_queue)
        hosts = [arguments.host, *arguments.allow_host]
        run(listener, _public_name(arguments.model), planner, engine, arguments.api_key, hosts)


def main() -> int:
    arguments = _arguments()
    try:
        with until_signal():
            _serve(arguments)
    except Error as error:
        print(f"pumice: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""Errors in OpenAI's form."""

import sys
import traceback
from typing import Any

from starlette.responses import JSONResponse

from ..._core import Error

_LONGEST_MESSAGE = 600
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class ApiError(Exception):
    def __init__(
        self, message: str, param: str | None = None, code: str | None = None, status: int = 400
    ) -> None:
        super().__init__(message[:_LONGEST_MESSAGE])
        self.param = param and param[:_LONGEST_MESSAGE]
        self.code = code
        self.status = status

    def body(self) -> dict[str, Any]:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        kind = "rate_limit_error" if self.status == 429 else kind
        return {
            "error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        }

    def response(self) -> JSONResponse:
        return JSONResponse(self.body(), self.status, _HEADERS.get(self.status))


def unsupported(param: str, reason: str = "is not supported") -> ApiError:
    return ApiError(f"{param} {reason}", param, "unsupported_parameter")


def as_api_error(error: BaseException) -> ApiError:
    """Logs a failure of the server's own. Only the core's messages are sure to quote no text."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, Error):
        message, frames = str(error), []
    else:
        message, frames = type(error).__name__, traceback.format_tb(error.__traceback__)
    print(f"{''.join(frames)}pumice: a request failed: {message}", file=sys.stderr, flush=True)
    return ApiError(f"the request failed: {message}", status=500)

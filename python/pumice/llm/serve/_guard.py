"""Who may talk to the server. A web page in the user's browser may not."""

import hmac
import os
import re

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from ._address import is_loopback
from ._errors import ApiError

_HOST = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::[0-9]+)?")


class Guard:
    """`hosts` are the names that a client may use beside those of loopback. With None it may use
    any, which is for a server whose key keeps out a page that has rebound its own name."""

    def __init__(self, app: ASGIApp, api_key: str | None, hosts: list[str] | None) -> None:
        self._app = app
        self._key = None if api_key is None else os.fsencode(api_key.strip())
        self._hosts = None if hosts is None else {"localhost", *map(str.lower, hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope), scope["path"])
        await (refusal.response() if refusal else self._app)(scope, receive, send)

    def _is_known(self, host: str) -> bool:
        parts = _HOST.fullmatch(host)
        name = (parts["address"] or parts["name"]) if parts else ""
        return self._hosts is None or name in self._hosts or is_loopback(name)

    def _has_key(self, authorization: str) -> bool:
        scheme, _, token = authorization.partition(" ")
        return self._key is None or (
            hmac.compare_digest(token.strip().encode("latin-1"), self._key)
            and scheme.lower() == "bearer"
        )

    def _refusal(self, headers: Headers, path: str) -> ApiError | None:
        host = headers.get("host", "").lower()
        if not self._is_known(host):
            message = "the Host header does not name this machine; --allow-host adds a name"
            return ApiError(message, code="host_not_allowed", status=403)
        if any(origin.lower() != f"http://{host}" for origin in headers.getlist("origin")):
            message = "requests from web pages of another origin are not allowed"
            return ApiError(message, code="origin_not_allowed", status=403)
        if path != "/health" and not self._has_key(headers.get("authorization", "")):
            message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`"
            return ApiError(message, code="invalid_api_key", status=401)
        # A form can carry JSON only as this type, and old browsers post forms without an Origin.
        if headers.get("content-type", "").lower().startswith("text/plain"):
            return ApiError("the Content-Type must be application/json, not text/plain")
        return None

"""What every request passes: the Host header, the password, and the limits on slow clients."""

import asyncio
from base64 import b64decode
from collections import Counter
from contextlib import suppress
from hmac import compare_digest

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..views.page.render import POLICY
from .access import Access

OPEN_PATHS = ("/metrics", "/healthz")
# An answer is in memory until its client has taken it, so these bound what slow clients can hold.
MAX_REQUESTS_AT_ONCE = 24
LONGEST_REQUEST_S = 60.0
_CHUNK_BYTES = 2**16
_HEADERS = {
    # Plotly sets its styles inline.
    "Content-Security-Policy": f"{POLICY}; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "connect-src 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def host_name(header: str) -> str:
    """Without its port."""
    name, colon, port = header.lower().rpartition(":")
    has_port = colon and port.isdecimal() and (":" not in name or name.endswith("]"))
    return (name if has_port else header.lower()).strip("[]")


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._hosts = {"localhost", "127.0.0.1", "::1", *map(host_name, access.hosts)}
        self._password = access.password
        # Each open path is counted apart, so that browsers cannot keep Prometheus out.
        self._running: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            body = message.get("body", b"")
            # In pieces, each waits until the client has taken the one before.
            last = max(len(body) - _CHUNK_BYTES, 0)
            for start in range(0, last, _CHUNK_BYTES):
                piece = body[start : min(start + _CHUNK_BYTES, last)]
                await send({**message, "body": piece, "more_body": True})
            await send({**message, "body": body[last:]} if last else message)

        kind = _kind(scope["path"])
        answer = self._refusal(scope, kind) or self._app
        self._running[kind] += 1
        try:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(answer(scope, receive, send_guarded), LONGEST_REQUEST_S)
        finally:
            self._running[kind] -= 1

    def _refusal(self, scope: Scope, kind: str) -> Response | None:
        headers = Headers(scope=scope)
        if kind not in OPEN_PATHS:
            if host_name(headers.get("host", "")) not in {*self._hosts, scope["server"][0]}:
                text = "The Host header names another host. To allow it, give --allowed-host.\n"
                return PlainTextResponse(text, 400)
            if self._password and not _has_password(headers, self._password):
                asking = {"WWW-Authenticate": 'Basic realm="pidbox-probe", charset="UTF-8"'}
                return PlainTextResponse("Give the password, with any user name.\n", 401, asking)
        if self._running[kind] >= MAX_REQUESTS_AT_ONCE:
            text = f"{MAX_REQUESTS_AT_ONCE} requests are under way. Try again in a moment.\n"
            return PlainTextResponse(text, 503, {"Retry-After": "2"})
        return None


def _kind(path: str) -> str:
    return path if path in OPEN_PATHS else "assets" if path.startswith("/assets/") else "views"


def _has_password(headers: Headers, password: str) -> bool:
    scheme, _, encoded = headers.get("authorization", "").partition(" ")
    try:
        given = b64decode(encoded, validate=True).partition(b":")[2]
    except ValueError:
        return False
    return scheme.lower() == "basic" and compare_digest(given, password.encode())

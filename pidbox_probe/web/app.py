"""The routes, and the server that runs them."""

import asyncio
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import uvicorn
from cachetools import TTLCache
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.registry import Collector
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from ..errors import ProbeError
from ..protocol.text import plain
from ..store.index import is_damage
from ..views.page.render import assets
from . import address
from .access import Access
from .connections import MAX_CONNECTIONS, BoundedConnections
from .guard import Guard
from .site import MAX_ANSWER_BYTES, Site

SHARED_FOR_S = 5.0
_HTML = "text/html"
_JSON = "application/json"
_AS_A_FILE = {"Content-Disposition": 'attachment; filename="pidbox-probe.html"'}


class Health(NamedTuple):
    """`problem` is one of the service's own, and empty if there is none."""

    problem: str = ""
    sees_broker: bool | None = None


@cache
def _asset(name: str) -> bytes:
    return assets()[name].encode()


async def _serve_asset(request: Request) -> Response:
    name = request.path_params["name"]
    if name not in assets():
        return PlainTextResponse("Not Found", 404)
    kind = "text/css" if name.endswith(".css") else "text/javascript"
    return Response(
        _asset(name), media_type=kind, headers={"Cache-Control": "private, max-age=600"}
    )


def make_app(
    site: Site,
    metrics: Collector | None = None,
    health: Callable[[], Health] = Health,
    on_damage: Callable[[BaseException], object] = lambda _: None,
) -> Starlette:
    """`on_damage` is told when the index turns out to be damaged."""
    # One thread reads the index, so that requests wait for each other and for nothing else.
    reader = ThreadPoolExecutor(1, "reader")
    # Browsers that show one view share its page, until there is news.
    pages: TTLCache[object, bytes] = TTLCache(2 * MAX_ANSWER_BYTES, SHARED_FOR_S, getsizeof=len)
    registry = CollectorRegistry()
    if metrics:
        registry.register(metrics)

    def view(
        path: str, answer: Callable[[address.Address], bytes], kind: str, **headers: str
    ) -> Route:
        allowed = address.OF_A_VIEW if path == "/" else address.OF_A_WINDOW

        def read(request: Request) -> Response:
            try:
                asked = address.parse(request.query_params.multi_items(), allowed)
                with site.index.reading():
                    # A list has no place to say that it lacks something.
                    if kind == _JSON and (why := site.lacks(asked)):
                        return PlainTextResponse(f"{why}\n", 503, {"Retry-After": "5"})
                    if path != "/":
                        return Response(answer(asked), headers=headers, media_type=kind)
                    key = (request.url.query, site.state())
                    page = pages.get(key) or pages.setdefault(key, answer(asked))
                    return Response(page, media_type=kind)
            except ProbeError as error:
                return PlainTextResponse(f"{plain(str(error))}\n", 400)
            except Exception as error:
                if not is_damage(error):
                    raise
                on_damage(error)
                return PlainTextResponse("The index is damaged, and is being rebuilt.\n", 503)

        async def endpoint(request: Request) -> Response:
            return await asyncio.get_running_loop().run_in_executor(reader, read, request)

        return Route(path, endpoint)

    def serve_metrics(request: Request) -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    async def serve_health(request: Request) -> Response:
        now = health()
        said = {"status": now.problem or "ok", "sees_broker": now.sees_broker}
        return JSONResponse(said, 503 if now.problem else 200)

    return Starlette(
        routes=[
            view("/", site.page, _HTML),
            view("/download", site.download, _HTML, **_AS_A_FILE),
            view("/api/findings", site.findings, _JSON),
            view("/api/history", site.history, _JSON),
            view("/api/bill", site.bill, _JSON),
            Route("/assets/{name}", _serve_asset),
            Route("/metrics", serve_metrics),
            Route("/healthz", serve_health),
        ]
    )


def run(app: Starlette, listener: socket.socket, access: Access) -> None:
    """It never returns, so give it a daemon thread."""
    app.router.redirect_slashes = False
    config = uvicorn.Config(
        Guard(app, access),
        loop="asyncio",
        http=BoundedConnections,
        backlog=MAX_CONNECTIONS // 2,
        ws="none",
        lifespan="off",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
    )
    uvicorn.Server(config).run([listener])

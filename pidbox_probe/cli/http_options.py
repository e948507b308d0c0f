"""The options that say where the page is served, and to whom."""

import os
from functools import wraps
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from ..errors import require
from . import options, password_file

if TYPE_CHECKING:
    import socket

    from ..web.access import Access

USUAL_PORT = 9808
_LIBRARIES = ("starlette", "uvicorn", "plotly")


class Http(NamedTuple):
    host: str
    port: int
    allowed_hosts: tuple[str, ...]
    password_file: Path | None

    def open(self) -> "tuple[socket.socket, Access]":
        if missing := [name for name in _LIBRARIES if find_spec(name) is None]:
            require(missing[0], "serve", "The live page", package=" ".join(missing))
        from ..web.access import PASSWORD_VARIABLE, Access, bind

        password = os.environ.get(PASSWORD_VARIABLE) or None
        if self.password_file:
            password = password_file.read(self.password_file)
        listener = bind(self.host, self.port, has_password=bool(password))
        return listener, Access((self.host, *self.allowed_hosts), password)


def http(command: options.Command) -> options.Command:
    """Passes them as `http`."""

    @click.option(
        "--http",
        "address",
        type=options.address,
        default=str(USUAL_PORT),
        show_default=True,
        metavar="[HOST:]PORT",
        help="Where to serve the page: on loopback, unless a host is given. Any other address "
        "needs a password.",
    )
    @click.option(
        "--allowed-host",
        "allowed_hosts",
        multiple=True,
        metavar="NAME",
        help="A host name under which the page is opened, such as a proxy's. May be repeated.",
    )
    @click.option(
        "--http-password-file",
        type=options.FILE,
        envvar="PROBE_HTTP_PASSWORD_FILE",
        help="Protect the page with the password in this file. Or set PROBE_HTTP_PASSWORD_FILE, "
        "or put the password in PROBE_HTTP_PASSWORD.",
    )
    @wraps(command)
    def with_http(
        address: tuple[str, int],
        allowed_hosts: tuple[str, ...],
        http_password_file: Path | None,
        **rest: Any,
    ) -> Any:
        if bad := next((one for one in allowed_hosts if set(one) & set("/* ,")), None):
            raise click.UsageError(
                f"--allowed-host takes one name, such as probe.example.com, and not '{bad}'."
            )
        return command(http=Http(*address, allowed_hosts, http_password_file), **rest)

    return with_http

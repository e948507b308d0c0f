"""Where the page is served, and who may open it."""

import socket
from ipaddress import ip_address

from msgspec import Struct

from ..errors import ProbeError

PASSWORD_VARIABLE = "PROBE_HTTP_PASSWORD"


class Access(Struct, frozen=True):
    """`hosts` may be in the Host header, beside localhost and the address that was connected to."""

    hosts: tuple[str, ...]
    password: str | None


def bind(host: str, port: int, has_password: bool) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (ip_address(address[0]).is_loopback or has_password):
            raise ProbeError(
                f"other hosts can reach {host}, so the page needs a password. Give "
                f"--http-password-file, or set {PASSWORD_VARIABLE}."
            )
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise ProbeError(
            f"cannot serve on {host}:{port}: {cause}. Choose another port or address with --http."
        ) from None


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    host = "localhost" if ip_address(host).is_unspecified else host
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"

"""The PROXY protocol's header, in which a proxy tells a server who the client is."""

import re
from ipaddress import ip_address

_TEXT = re.compile(rb"PROXY (?:TCP[46] (\S{2,45}) \S{2,45} (\d{1,5}) \d{1,5}|UNKNOWN.{0,92}?)\r\n")
_BINARY = b"\r\n\r\n\0\r\nQUIT\n"
_BINARY_BYTES = 16
# By the two bytes that say "version 2, proxied" and "TCP over IPv4" or "over IPv6".
_ADDRESS_BYTES = {b"\x21\x11": 4, b"\x21\x21": 16}


def split(data: bytes) -> tuple[str | None, bytes]:
    """The client that a header at the start of a connection names, and the bytes after it."""
    if match := _TEXT.match(data):
        client = _address(match[1].decode("latin-1"), int(match[2])) if match[1] else None
        return client, data[match.end() :]
    if not data.startswith(_BINARY):
        return None, data
    end = _BINARY_BYTES + int.from_bytes(data[14:16], "big")
    size = _ADDRESS_BYTES.get(data[12:14], 0)
    # The client's address, the server's, the client's port, the server's.
    fields = data[_BINARY_BYTES:end]
    port = int.from_bytes(fields[2 * size : 2 * size + 2], "big")
    client = _address(fields[:size], port) if len(fields) >= 2 * size + 4 else None
    return client, data[end:]


def _address(host: str | bytes, port: int) -> str | None:
    try:
        # Packing it drops a zone, which could be any text.
        address = ip_address(ip_address(host).packed)
    except ValueError:
        return None
    return f"{address}:{port}" if address.version == 4 else f"[{address}]:{port}"

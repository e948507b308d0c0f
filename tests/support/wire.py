"""Takes real captures apart and puts them together in other shapes, with none of our code."""

import socket
import struct
from typing import NamedTuple

from scapy.utils import RawPcapReader

SYN = 2


class Segment(NamedTuple):
    t: float
    source: int
    target: int
    seq: int
    ack: int
    flags: int
    data: bytes


def segments(path):
    found = []
    with RawPcapReader(str(path)) as reader:
        for data, about in reader:
            # Ethernet and IPv4 with no options, as loopback gives them.
            if data[23] == socket.IPPROTO_TCP:
                *ends, offset, flags = struct.unpack_from("!HHIIBB", data, 34)
                t, payload = about.sec + about.usec / 1e6, data[34 + offset // 4 :]
                found.append(Segment(t, *ends, flags, payload))
    return found


def ip(segment, version=4):
    _, source, target, seq, ack, flags, data = segment
    tcp = (
        struct.pack("!HHIIBBHHH", source, target, seq % 2**32, ack % 2**32, 0x50, flags, 1, 0, 0)
        + data
    )
    if version == 6:
        return struct.pack("!IHBB", 6 << 28, len(tcp), 6, 64) + (bytes(15) + b"\1") * 2 + tcp
    length = len(tcp) + 20 if len(tcp) < 65_000 else 0
    return struct.pack("!BBHHHBBH", 0x45, 0, length, 0, 0, 64, 6, 0) + b"\x7f\0\0\1" * 2 + tcp


def _typed(before, after=b""):
    return lambda packet: (
        before + (b"\x08\x00" if packet[0] == 0x45 else b"\x86\xdd") + after + packet
    )


LINKS = {
    "ethernet": (1, _typed(bytes(12))),
    "vlan": (1, _typed(bytes(12) + b"\x88\xa8\0\1\x81\x00\0\2")),
    "cooked v1": (113, _typed(bytes(14))),
    "cooked v2": (276, _typed(b"", bytes(18))),
    "raw": (101, lambda packet: packet),
    "bsd loopback": (0, lambda packet: b"\2\0\0\0" + packet),
}


def packets(some, link="raw", version=4):
    link_type, wrap = LINKS[link]
    return [(segment.t, link_type, wrap(ip(segment, version))) for segment in some]


def pcap(some, order="<", nano=False, snap=2**18):
    magic, unit = (0xA1B23C4D, 10**9) if nano else (0xA1B2C3D4, 10**6)
    parts = [struct.pack(order + "IHHiIII", magic, 2, 4, 0, 0, snap, some[0][1])]
    for t, _, data in some:
        stamp = divmod(round(t * 10**6) * (unit // 10**6), unit)
        parts += [struct.pack(order + "IIII", *stamp, len(data[:snap]), len(data)), data[:snap]]
    return b"".join(parts)


def block(kind, body, order="<"):
    body += bytes(-len(body) % 4)
    length = struct.pack(order + "I", len(body) + 12)
    return struct.pack(order + "I", kind) + length + body + length


def pcapng(some, order="<", options=b"", between=b""):
    """An interface for each link type, with nanosecond times."""
    links = sorted({link for _, link, _ in some})
    parts = [block(0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1), order)]
    for link in links:
        parts.append(block(1, struct.pack(order + "HHIHHB3xI", link, 0, 0, 9, 1, 9, 0), order))
    for t, link, data in some:
        stamp = divmod(round(t * 10**6) * 1000, 2**32)
        head = struct.pack(order + "5I", links.index(link), *stamp, len(data), len(data))
        parts += [block(6, head + data + bytes(-len(data) % 4) + options, order), between]
    return b"".join(parts)

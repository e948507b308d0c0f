"""Takes real captures apart and puts them together in other shapes, with none of our code."""

import socket
import struct
from typing import NamedTuple

from scapy.utils import RawPcapReader

SYN = 2
LOOPBACK = "127.0.0.1"
# Both say that the client is 192.0.2.7:4242.
PROXY_V1 = b"PROXY TCP4 192.0.2.7 192.0.2.1 4242 5672\r\n"
PROXY_V2 = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\2\7\xc0\0\2\1\x10\x92\x16\x28"


class Segment(NamedTuple):
    t: float
    source: int
    target: int
    seq: int
    ack: int
    flags: int
    data: bytes
    source_host: str = LOOPBACK
    target_host: str = LOOPBACK


def segments(path):
    found = []
    with RawPcapReader(str(path)) as reader:
        for data, about in reader:
            # Ethernet and IPv4 with no options, as loopback gives them.
            if data[23] == socket.IPPROTO_TCP:
                *ends, offset, flags = struct.unpack_from("!HHIIBB", data, 34)
                t = about.sec + about.usec / 1e6
                found.append(Segment(t, *ends, flags, data[34 + offset // 4 :]))
    return found


def in_ip(protocol, payload, version=4, hosts=("10.9.0.1", "10.9.0.2"), fragment=0):
    addresses = [socket.inet_aton(host) for host in hosts]
    if version == 6:
        header = struct.pack("!IHBB", 6 << 28, len(payload), protocol, 64)
        return header + b"".join(bytes(12) + address for address in addresses) + payload
    length = len(payload) + 20 if len(payload) < 65_000 else 0
    header = struct.pack("!BBHHHBBH", 0x45, 0, length, 0, fragment, 64, protocol, 0)
    return header + b"".join(addresses) + payload


def in_udp(port, payload, version=4):
    header = struct.pack("!HHHH", 60_000, port, len(payload) + 8, 0)
    return in_ip(socket.IPPROTO_UDP, header + payload, version)


def ip(segment, version=4):
    numbers = (segment.source, segment.target, segment.seq % 2**32, segment.ack % 2**32)
    tcp = struct.pack("!HHIIBBHHH", *numbers, 0x50, segment.flags, 1, 0, 0) + segment.data
    return in_ip(socket.IPPROTO_TCP, tcp, version, (segment.source_host, segment.target_host))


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


_ethernet = _typed(bytes(12))
_VNI = b"\0\0\7\0"
# Each wraps an IP packet in another.
TUNNELS = {
    "vxlan": lambda packet: in_udp(4789, b"\x08\0\0\0" + _VNI + _ethernet(packet)),
    "vxlan of linux": lambda packet: in_udp(8472, b"\x88\0\0\1" + _VNI + _ethernet(packet), 6),
    "vxlan on any port": lambda packet: in_udp(9999, b"\x08\0\0\0" + _VNI + _ethernet(packet)),
    "geneve": lambda packet: in_udp(6081, b"\2\0\x65\x58" + _VNI + bytes(8) + _ethernet(packet)),
    "ip in ip": lambda packet: in_ip(4 if packet[0] == 0x45 else 41, packet),
    "gre": lambda packet: in_ip(47, _typed(b"\0\0")(packet)),
    "gre with ethernet": lambda packet: in_ip(47, b"\x30\0\x65\x58" + bytes(8) + _ethernet(packet)),
}


def moved(segment, ends):
    """As NAT leaves it. `ends` has the new host and port for each old port that changes."""
    source_host, source = ends.get(segment.source, (segment.source_host, segment.source))
    target_host, target = ends.get(segment.target, (segment.target_host, segment.target))
    return segment._replace(
        source=source, target=target, source_host=source_host, target_host=target_host
    )


def raw(t, packet):
    return (t, LINKS["raw"][0], packet)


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

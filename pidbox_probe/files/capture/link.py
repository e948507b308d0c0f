"""Finds the TCP segment in a captured packet.

scapy's own dissection manages a few thousand packets a second, so this reads only what
reassembly needs.
"""

from collections.abc import Iterable
from functools import cache
from socket import AF_INET, AF_INET6, inet_ntop
from struct import Struct

# Time, link type, bytes.
Packet = tuple[float, int, bytes]
# Time, addresses and ports (source first in each), seq, ack, flags, payload, bytes cut off.
Segment = tuple[float, bytes, int, int, int, bytes, int]

FIN, SYN, RST, ACK = 1, 2, 4, 16
ETHERNET = 1

# Where the EtherType is, and where the payload starts: Ethernet, Linux cooked v1 and v2.
_TYPED = {ETHERNET: (12, 14), 113: (14, 16), 276: (0, 20)}
# Where the IP header starts: BSD loopback in two spellings, and raw IP in five.
_UNTYPED = {0: 4, 108: 4, 12: 0, 14: 0, 101: 0, 228: 0, 229: 0}
LINK_TYPES = frozenset({*_TYPED, *_UNTYPED})

_IP = (b"\x08\x00", b"\x86\xdd")
_VLAN = (b"\x81\x00", b"\x88\xa8", b"\x91\x00")
_IPV6_OPTIONS = (0, 43, 60)
_TCP = 6
_ipv4 = Struct("!BxHxxHxB").unpack_from
_tcp = Struct("!IIBB").unpack_from
# Nearly every packet is IPv4 with no options and no VLAN, which one call can read.
_PLAIN = {
    link_type: (Struct(f"!{type_at}xH{at - type_at - 2}xBxHxxHxBxx12sIIBB").unpack_from, at)
    for link_type, (type_at, at) in _TYPED.items()
}


def segments(packets: Iterable[Packet]) -> list[Segment]:
    found, known = [], None
    for t, link_type, data in packets:
        if link_type != known:
            known, plain = link_type, _PLAIN.get(link_type)
            if plain:
                unpack, at = plain
                payloads = _payloads(at + 20)
        size = len(data)
        if plain and size >= 54:
            kind, version, length, fragment, protocol, key, seq, ack, offset, flags = unpack(data)
            if (
                kind == 0x800
                and version == 0x45
                and protocol == _TCP
                and not fragment & 0x3FFF
                and at + length == size
            ):
                found.append((t, key, seq, ack, flags, data[payloads[offset]], 0))
                continue
        if segment := _segment(t, link_type, data):
            found.append(segment)
    return found


@cache
def _payloads(tcp_at: int) -> list[slice]:
    """By the byte that holds the TCP header's length."""
    return [slice(tcp_at + (offset >> 4) * 4, None) for offset in range(256)]


def _segment(t: float, link_type: int, data: bytes) -> Segment | None:
    size = len(data)
    if link_type in _TYPED:
        type_at, at = _TYPED[link_type]
        while (ether_type := data[type_at : type_at + 2]) not in _IP:
            if ether_type not in _VLAN:
                return None
            type_at, at = at + 2, at + 4
    elif link_type in _UNTYPED:
        at = _UNTYPED[link_type]
    else:
        return None
    if size < at + 40:
        return None
    version, length, fragment, protocol = _ipv4(data, at)
    if version >> 4 == 4:
        # A fragment leaves a hole, which reassembly reports.
        if protocol != _TCP or fragment & 0x3FFF:
            return None
        addresses, start = data[at + 12 : at + 20], at + (version & 15) * 4
        # Offloading may leave the length at 0.
        end = at + length if length else size
    elif version >> 4 == 6:
        addresses, start, protocol = data[at + 8 : at + 40], at + 40, data[at + 6]
        length = data[at + 4] << 8 | data[at + 5]
        end = start + length if length else size
        while protocol in _IPV6_OPTIONS and start + 2 <= size:
            protocol, start = data[start], start + 8 * (data[start + 1] + 1)
        if protocol != _TCP:
            return None
    else:
        return None
    if start + 14 > size:
        return None
    seq, ack, offset, flags = _tcp(data, start + 4)
    payload_at = start + (offset >> 4) * 4
    cut = max(end - max(size, payload_at), 0) if end > size else 0
    return t, addresses + data[start : start + 4], seq, ack, flags, data[payload_at:end], cut


def reverse(key: bytes) -> bytes:
    half = (len(key) - 4) // 2
    return key[half:-4] + key[:half] + key[-2:] + key[-4:-2]


def source(key: bytes) -> str:
    port = int.from_bytes(key[-4:-2], "big")
    if len(key) == 12:
        return f"{inet_ntop(AF_INET, key[:4])}:{port}"
    return f"[{inet_ntop(AF_INET6, key[:16])}]:{port}"

"""Finds the TCP segment in a captured packet, and counts the packets that have none.

A packet is read from the outside in: the link header, then IP, then either TCP or a tunnel. A
tunnel holds another IP packet, which is read in the same way. A packet that leads to no TCP is
skipped, for a reason that the report gives.

scapy's own dissection manages a few thousand packets a second, so this reads only what
reassembly needs.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from socket import AF_INET, AF_INET6, inet_ntop
from struct import Struct, error

# Time, link type, bytes.
Packet = tuple[float, int, bytes]
# Time, addresses and ports (source first in each), seq, ack, flags, payload, bytes cut off.
Segment = tuple[float, bytes, int, int, int, bytes, int]

MAX_TUNNELS = 4

FIN = 1
SYN = 2
RST = 4
ACK = 16

ETHERNET = 1
LINUX_COOKED = 113
# Where the EtherType is, and where the payload starts: Ethernet, Linux cooked v1 and v2.
_TYPED = {ETHERNET: (12, 14), LINUX_COOKED: (14, 16), 276: (0, 20)}
# Where the IP header starts: BSD loopback in two spellings, and raw IP in five.
_UNTYPED = {0: 4, 108: 4, 12: 0, 14: 0, 101: 0, 228: 0, 229: 0}

# EtherTypes.
_IP = (0x0800, 0x86DD)
_VLAN = (0x8100, 0x88A8, 0x9100)
_BRIDGED_ETHERNET = 0x6558
# ARP, reverse ARP, slow protocols such as LACP, EAPOL, LLDP and PTP carry no IP.
_LINK_CONTROL = (0x0806, 0x8035, 0x8809, 0x888E, 0x88CC, 0x88F7)
# Below this, the field is the length of an 802.2 frame, such as spanning tree's.
_FIRST_ETHER_TYPE = 0x0600

# IP protocols.
_TCP = 6
_UDP = 17
_GRE = 47
_ESP = 50
_AUTHENTICATION = 51
_IP_IN_IP = (4, 41)
_IPV6_FRAGMENT = 44
_IPV6_OPTIONS = (0, 43, 60)
# ICMP, IGMP, ICMPv6, no next header, OSPF, PIM, VRRP and SCTP carry no TCP stream.
_NO_TCP_INSIDE = (1, 2, 58, 59, 89, 103, 112, 132)

# UDP ports.
_VXLAN_PORTS = (4789, 8472)
_GENEVE_PORT = 6081
_IPSEC_NAT_PORT = 4500
_VXLAN_HEADER = b"\x08\0\0\0"
_WIREGUARD_DATA = b"\x04\0\0\0"
_WIREGUARD_MIN_BYTES = 32

_short = Struct("!H").unpack_from
_ipv4 = Struct("!2xHxxHxB").unpack_from
_ipv6 = Struct("!4xHB").unpack_from
_ports = Struct("!HH").unpack_from
_tcp = Struct("!4xIIBB").unpack_from
# Nearly every packet is IPv4 with no options and no VLAN, which one call can read.
_PLAIN = {
    link_type: (Struct(f"!{type_at}xH{at - type_at - 2}xBxHxxHxBxx12sIIBB").unpack_from, at)
    for link_type, (type_at, at) in _TYPED.items()
}


class _Skip(Exception):
    def __init__(self, reason: str, may_hide_tcp: bool) -> None:
        self.reason = reason
        self.may_hide_tcp = may_hide_tcp


class Dissector:
    """Its counts are those of the `Packets` event."""

    def __init__(self) -> None:
        self.read = 0
        self.unreadable = 0
        self.tunnelled: Counter[str] = Counter()
        self.skipped: Counter[str] = Counter()
        self.udp_ports: Counter[int] = Counter()
        self.unknown_link_types: set[int] = set()

    def segments(self, packets: Sequence[Packet]) -> list[Segment]:
        self.read += len(packets)
        found = []
        known = None
        for t, link_type, data in packets:
            if link_type != known:
                known = link_type
                plain = _PLAIN.get(link_type)
                if plain:
                    unpack, at = plain
                    payloads = _payloads(at + 20)
            size = len(data)
            if plain and size >= 54:
                kind, version, length, part, protocol, key, seq, ack, offset, flags = unpack(data)
                if (
                    kind == 0x800
                    and version == 0x45
                    and protocol == _TCP
                    and not part & 0x3FFF
                    and at + length == size
                ):
                    found.append((t, key, seq, ack, flags, data[payloads[offset]], 0))
                    continue
            try:
                found.append(self._segment(t, data, self._find_ip(link_type, data)))
            except _Skip as skip:
                self.skipped[skip.reason] += 1
                self.unreadable += skip.may_hide_tcp
            except (error, IndexError):
                self.skipped["cut within the headers"] += 1
                self.unreadable += 1
        return found

    def _find_ip(self, link_type: int, data: bytes) -> int:
        if link_type in _TYPED:
            type_at, at = _TYPED[link_type]
            return _ip_after(data, _short(data, type_at)[0], at)
        if link_type in _UNTYPED:
            return _UNTYPED[link_type]
        self.unknown_link_types.add(link_type)
        raise _Skip("unknown link type", may_hide_tcp=True)

    def _segment(self, t: float, data: bytes, at: int) -> Segment:
        """Reads the IP packet at `at`."""
        protocol, addresses, at, end = _ip_header(data, at)
        tunnels: list[str] = []
        while protocol != _TCP:
            tunnel, at = self._open_tunnel(protocol, data, at)
            if len(tunnels) == MAX_TUNNELS:
                raise _Skip(f"in more than {MAX_TUNNELS} tunnels", may_hide_tcp=True)
            tunnels.append(tunnel)
            protocol, addresses, at, end = _ip_header(data, at)
        seq, ack, offset, flags = _tcp(data, at)
        if tunnels:
            self.tunnelled[tunnels[0]] += 1
        payload_at = at + (offset >> 4) * 4
        cut = max(end - max(len(data), payload_at), 0) if end > len(data) else 0
        return t, addresses + data[at : at + 4], seq, ack, flags, data[payload_at:end], cut

    def _open_tunnel(self, protocol: int, data: bytes, at: int) -> tuple[str, int]:
        """The kind of the tunnel whose header is at `at`, and where its IP packet starts."""
        if protocol == _UDP:
            return self._open_udp_tunnel(data, at)
        if protocol in _IP_IN_IP:
            return "IP-in-IP", at
        if protocol == _GRE:
            # Flags announce a checksum, a key and a sequence number, of 4 bytes each (RFC 2890).
            header_bytes = 4 + 4 * (data[at] & 0xB0).bit_count()
            return "GRE", _ip_in_tunnel(data, _short(data, at + 2)[0], at + header_bytes)
        if protocol == _ESP:
            raise _Skip("IPsec", may_hide_tcp=True)
        if protocol in _NO_TCP_INSIDE:
            raise _Skip("not TCP", may_hide_tcp=False)
        raise _Skip("unknown IP protocol", may_hide_tcp=True)

    def _open_udp_tunnel(self, data: bytes, at: int) -> tuple[str, int]:
        source_port, target_port = _ports(data, at)
        at += 8
        head = data[at : at + 4]
        # Some overlays choose a port of their own, so VXLAN is also known by its looks.
        if target_port in _VXLAN_PORTS or (
            head == _VXLAN_HEADER and int.from_bytes(data[at + 20 : at + 22], "big") in _IP
        ):
            return "VXLAN", _ip_in_tunnel(data, _BRIDGED_ETHERNET, at + 8)
        if target_port == _GENEVE_PORT:
            header_bytes = 8 + 4 * (data[at] & 0x3F)
            return "Geneve", _ip_in_tunnel(data, _short(data, at + 2)[0], at + header_bytes)
        self.udp_ports[min(source_port, target_port)] += 1
        if head == _WIREGUARD_DATA and len(data) - at >= _WIREGUARD_MIN_BYTES:
            raise _Skip("WireGuard", may_hide_tcp=True)
        if _IPSEC_NAT_PORT in (source_port, target_port):
            raise _Skip("IPsec", may_hide_tcp=True)
        raise _Skip("UDP", may_hide_tcp=False)


@cache
def _payloads(tcp_at: int) -> list[slice]:
    """By the byte that holds the TCP header's length."""
    return [slice(tcp_at + (offset >> 4) * 4, None) for offset in range(256)]


def _ip_after(data: bytes, ether_type: int, at: int) -> int:
    """Where IP starts, in a payload at `at` that has this EtherType."""
    while ether_type in _VLAN:
        (ether_type,) = _short(data, at + 2)
        at += 4
    if ether_type in _IP:
        return at
    if ether_type < _FIRST_ETHER_TYPE or ether_type in _LINK_CONTROL:
        raise _Skip("not IP", may_hide_tcp=False)
    raise _Skip("unknown EtherType", may_hide_tcp=True)


def _ip_in_tunnel(data: bytes, ether_type: int, at: int) -> int:
    if ether_type == _BRIDGED_ETHERNET:
        (ether_type,) = _short(data, at + 12)
        at += 14
    return _ip_after(data, ether_type, at)


def _ip_header(data: bytes, at: int) -> tuple[int, bytes, int, int]:
    """The protocol inside, the two addresses, and where the payload starts and should end."""
    version = data[at] >> 4
    if version == 4:
        length, fragment, protocol = _ipv4(data, at)
        is_fragment = bool(fragment & 0x3FFF)
        addresses = data[at + 12 : at + 20]
        start = at + (data[at] & 15) * 4
        end = at + length
    elif version == 6:
        length, protocol = _ipv6(data, at)
        addresses = data[at + 8 : at + 40]
        start = at + 40
        end = start + length
        while protocol in _IPV6_OPTIONS:
            protocol = data[start]
            start += 8 * (data[start + 1] + 1)
        is_fragment = protocol == _IPV6_FRAGMENT
        if is_fragment:
            protocol = data[start]
    else:
        raise _Skip("damaged IP header", may_hide_tcp=True)
    if is_fragment:
        # In a known connection it also leaves a hole, which reassembly reports.
        raise _Skip("IP fragment", may_hide_tcp=protocol not in _NO_TCP_INSIDE)
    if start < at + 20:
        raise _Skip("damaged IP header", may_hide_tcp=True)
    if protocol == _AUTHENTICATION:
        # IPsec's AH signs, and does not encrypt.
        protocol = data[start]
        start += 4 * (data[start + 1] + 2)
    # Offloading may leave the length at 0.
    return protocol, addresses, start, end if length else len(data)


def reverse(key: bytes) -> bytes:
    half = (len(key) - 4) // 2
    return key[half:-4] + key[:half] + key[-2:] + key[-4:-2]


def source(key: bytes) -> str:
    port = int.from_bytes(key[-4:-2], "big")
    if len(key) == 12:
        return f"{inet_ntop(AF_INET, key[:4])}:{port}"
    return f"[{inet_ntop(AF_INET6, key[:16])}]:{port}"


def target(key: bytes) -> str:
    return source(reverse(key))

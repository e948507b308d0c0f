"""Packets from a live interface, or on Linux from all of them."""

import contextlib
import socket
import struct
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ...errors import ProbeError
from ...events import Gap, Source
from ...protocol.text import clip
from .arrivals import Arrival
from .link import LINUX_COOKED, Packet
from .pcap import load_scapy

ANY = "any"
_SNAP_BYTES = 2**18
_BUFFER_BYTES = 2**25
# Linux's numbers, which Python's socket module lacks.
_SOL_PACKET = 263
_PACKET_STATISTICS = 6
_SO_ATTACH_FILTER = 26
_SO_TIMESTAMP = 29
_ETH_P_ALL = 3
_ARPHRD_LOOPBACK = 772
_TIMEVAL = struct.Struct("@ll")
_COOKED_HEADER = struct.Struct("!14xH")

Receive = Callable[[], Packet | None]


def sniff(interface: str, capture_filter: str) -> Iterator[Arrival]:
    """Opens the interface now, so that a failure shows before the first packet."""
    load_scapy()
    from scapy.error import Scapy_Exception

    known = [name for _, name in socket.if_nameindex()]
    if sys.platform == "linux":
        known.append(ANY)
    if interface not in known:
        raise ProbeError(f"no interface {clip(interface, 40)}; this host has {', '.join(known)}.")
    try:
        if interface == ANY:
            sock, receive = _open_all(capture_filter)
        else:
            sock, receive = _open_one(interface, capture_filter)
    except PermissionError:
        raise ProbeError(
            f"capturing on {interface} needs root or CAP_NET_RAW. Use sudo, or: "
            f"sudo tcpdump -U -i {interface} -w - FILTER | probe decode -"
        ) from None
    except (Scapy_Exception, OSError, ImportError) as error:
        raise ProbeError(
            f"cannot capture on {interface} ({clip(str(error), 160)}). Check --filter, which is "
            "in tcpdump's syntax and needs libpcap."
        ) from None
    if sys.platform == "linux":
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
    return _packets(sock, receive)


def _open_one(interface: str, capture_filter: str) -> tuple[socket.socket, Receive]:
    import scapy.arch
    import scapy.layers.l2  # noqa: F401
    from scapy.config import conf

    listener: Any = conf.L2listen(iface=interface, filter=capture_filter, promisc=False)

    def receive() -> Packet | None:
        layer, data, t = listener.recv_raw(_SNAP_BYTES)
        return (t or time.time(), conf.l2types.layer2num.get(layer, -1), data) if data else None

    return listener.ins, receive


def _open_all(capture_filter: str) -> tuple[socket.socket, Receive]:
    """scapy opens one interface only. A packet socket that is bound to none hears all."""
    from scapy.arch.common import compile_filter
    from scapy.data import DLT_RAW
    from scapy.libs.structures import sock_fprog

    # Interfaces differ in their link headers. SOCK_DGRAM takes those off, also for the filter.
    program: Any = compile_filter(capture_filter, linktype=DLT_RAW)
    sock = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(_ETH_P_ALL))
    sock.setsockopt(
        socket.SOL_SOCKET, _SO_ATTACH_FILTER, bytes(sock_fprog(program.bf_len, program.bf_insns))
    )
    sock.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMP, 1)
    # What came before the filter was in place is not ours to read.
    with contextlib.suppress(BlockingIOError):
        for _ in range(1000):
            sock.recv(1, socket.MSG_DONTWAIT)
    return sock, partial(_receive_cooked, sock)


def _receive_cooked(sock: socket.socket) -> Packet | None:
    data, about, _, address = sock.recvmsg(_SNAP_BYTES, socket.CMSG_SPACE(_TIMEVAL.size))
    _, ether_type, direction, hardware, _ = address
    if hardware == _ARPHRD_LOOPBACK and direction == socket.PACKET_OUTGOING:
        # It shows again as it comes in.
        return None
    seconds, microseconds = _TIMEVAL.unpack(about[0][2])
    return seconds + microseconds / 1e6, LINUX_COOKED, _COOKED_HEADER.pack(ether_type) + data


def _packets(sock: socket.socket, receive: Receive) -> Iterator[Arrival]:
    checked = time.time()
    while True:
        if packet := receive():
            yield [packet]
        now = time.time()
        if now - checked > 1 and sys.platform == "linux":
            _, dropped = struct.unpack("II", sock.getsockopt(_SOL_PACKET, _PACKET_STATISTICS, 8))
            if dropped:
                yield Gap(checked, Source.CAPTURE, "the kernel dropped packets", until=now)
            checked = now

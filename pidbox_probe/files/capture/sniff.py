"""Packets from a live interface."""

import socket
import struct
import sys
import time
from collections.abc import Iterator
from typing import Any

from ...errors import ProbeError
from ...events import Gap
from ...protocol.text import clip
from .files import Arrival, load_scapy

_SNAP_BYTES = 2**18
_SOL_PACKET, _PACKET_STATISTICS = 263, 6


def sniff(interface: str, capture_filter: str) -> Iterator[Arrival]:
    """Opens the interface now, so that a failure shows before the first packet."""
    load_scapy()
    import scapy.arch
    import scapy.layers.l2  # noqa: F401
    from scapy.config import conf
    from scapy.error import Scapy_Exception

    known = [name for _, name in socket.if_nameindex()]
    if interface not in known:
        raise ProbeError(
            f"no interface {clip(interface, 40)}; this host has {', '.join(known)}. For all of "
            "them at once: tcpdump -U -i any -w - FILTER | probe decode -"
        )
    try:
        listener: Any = conf.L2listen(iface=interface, filter=capture_filter, promisc=False)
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
        listener.ins.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**25)
    return _packets(listener, conf.l2types.layer2num)


def _packets(listener: Any, link_types: dict[Any, int]) -> Iterator[Arrival]:
    checked = time.time()
    while True:
        layer, data, t = listener.recv_raw(_SNAP_BYTES)
        now = time.time()
        if data:
            yield [(t or now, link_types.get(layer, -1), data)]
        if now - checked > 1 and sys.platform == "linux":
            _, dropped = struct.unpack(
                "II", listener.ins.getsockopt(_SOL_PACKET, _PACKET_STATISTICS, 8)
            )
            if dropped:
                yield Gap(checked, "capture", "the kernel dropped packets", until=now)
            checked = now

"""Packets from pcap and pcapng files, through scapy's raw readers."""

import logging
import queue
import struct
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from ..errors import ProbeError, require
from ..events import MAX_TIME, Gap, Note
from ..streams import Input
from .link import Packet

PCAPNG = b"\x0a\x0d\x0d\x0a"
MAGICS = (
    PCAPNG,
    b"\xa1\xb2\xc3\xd4",
    b"\xd4\xc3\xb2\xa1",
    b"\xa1\xb2\x3c\x4d",
    b"\x4d\x3c\xb2\xa1",
)
# scapy would cut offloaded segments at 65,535 bytes.
MAX_PACKET_BYTES = 2**18
PAUSE_S = 0.1

Arrival = Packet | Note | Gap


def load_scapy() -> None:
    require("scapy", "pcap", "Reading packets")
    logging.getLogger("scapy").setLevel(logging.CRITICAL)


def read(source: Input) -> Iterator[Arrival]:
    load_scapy()
    from scapy.error import Scapy_Exception

    t, whole = 0.0, [0]
    try:
        for packet in (_pcapng if source.magic == PCAPNG else _pcap)(source, whole):
            t = packet[0]
            yield packet
    except (Scapy_Exception, EOFError, struct.error, MemoryError):
        if not whole[0]:
            raise ProbeError(
                f"{source.name} is cut or damaged in its header. Capture again."
            ) from None
    if source.broken or source.content_bytes > whole[0]:
        text = f"{source.name} is cut short or damaged. What came before that point was read."
        yield Note(t if 0 <= t < MAX_TIME else 0, "file", "cut", text)


def _pcap(source: Input, whole: list[int]) -> Iterator[Packet]:
    """`whole` receives the bytes in whole records: scapy ends a cut file as it ends any other."""
    from scapy.utils import RawPcapReader

    reader: Any = RawPcapReader.__new__(RawPcapReader)
    reader.__init__(source.name, source.stream, source.stream.read(4))
    link_type, unit, total = reader.linktype & 0xFFFF, 1e-9 if reader.nano else 1e-6, 24
    read_packet = reader._read_packet
    try:
        while True:
            data, (seconds, fraction, _, length) = read_packet(MAX_PACKET_BYTES)
            if len(data) < min(length, MAX_PACKET_BYTES - 4):
                return
            total += 16 + length
            yield seconds + fraction * unit, link_type, data
    finally:
        whole[0] = total


def _pcapng(source: Input, whole: list[int]) -> Iterator[Packet]:
    from scapy.utils import RawPcapNgReader

    class Reader(RawPcapNgReader):
        def _read_block_tail(self, blocklen: int) -> None:
            super()._read_block_tail(blocklen)
            whole[0] += blocklen + -blocklen % 4

        def _read_block_shb(self) -> None:
            # Each section numbers its interfaces afresh.
            self.interfaces = []
            super()._read_block_shb()

    reader: Any = Reader.__new__(Reader)
    reader.__init__(source.name, source.stream, source.stream.read(4))
    t = 0.0
    while True:
        data, about = reader._read_packet(MAX_PACKET_BYTES)
        if about.tshigh is not None:
            t = (about.tshigh << 32 | about.tslow) / about.tsresol
        yield t, about.linktype, data


def as_it_arrives(
    packets: Iterator[Arrival], should_stop: Callable[[], bool]
) -> Iterator[Arrival | None]:
    """Reads a pipe in a thread, and yields None ten times a second."""
    arrived: queue.Queue[Arrival | Exception | None] = queue.Queue(1000)

    def fill() -> None:
        try:
            for packet in packets:
                arrived.put(packet)
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=fill, name="pipe", daemon=True).start()
    shown = time.monotonic()
    while not should_stop():
        try:
            packet = arrived.get(timeout=PAUSE_S)
        except queue.Empty:
            yield None
            continue
        if isinstance(packet, Exception):
            raise packet
        if packet is None:
            return
        yield packet
        if time.monotonic() - shown > PAUSE_S:
            shown = time.monotonic()
            yield None

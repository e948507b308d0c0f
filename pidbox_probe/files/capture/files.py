"""Packets from capture files.

scapy's raw readers read a file's header, and any block of a pcapng that is out of the ordinary.
Plain packet records are read here: scapy takes four times as long for each.
"""

import logging
import queue
import struct
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ...errors import ProbeError, require
from ...events import MAX_TIME, Gap, Note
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
MAX_PACKET_BYTES = 2**20
PAUSE_S = 0.1
_CHUNK_BYTES = 2**18
_ENHANCED_PACKET = 6

# An empty list is a pause.
Arrival = list[Packet] | Note | Gap


def load_scapy() -> None:
    require("scapy", "pcap", "Reading packets")
    logging.getLogger("scapy").setLevel(logging.CRITICAL)


def read(source: Input) -> Iterator[Arrival]:
    load_scapy()
    from scapy.error import Scapy_Exception

    t, whole = 0.0, [0]
    try:
        for packets in (_pcapng if source.magic == PCAPNG else _pcap)(source, whole):
            if packets:
                t = packets[-1][0]
                yield packets
    except (Scapy_Exception, EOFError, struct.error, MemoryError):
        if not whole[0]:
            raise ProbeError(
                f"{source.name} is cut or damaged in its header. Capture again."
            ) from None
    if source.broken or source.content_bytes > whole[0]:
        text = f"{source.name} is cut short or damaged. What came before that point was read."
        yield Note(t if 0 <= t < MAX_TIME else 0, "file", "cut", text)


def _pcap(source: Input, whole: list[int]) -> Iterator[list[Packet]]:
    """`whole` receives the bytes in whole records, which tells a cut file from any other."""
    from scapy.utils import RawPcapReader

    reader: Any = RawPcapReader.__new__(RawPcapReader)
    reader.__init__(source.name, source.stream, source.stream.read(4))
    link_type, unit, whole[0] = reader.linktype & 0xFFFF, 1e-9 if reader.nano else 1e-6, 24
    header, data, length = struct.Struct(f"{reader.endian}III").unpack_from, b"", 0
    while length <= MAX_PACKET_BYTES and (more := source.stream.read1(_CHUNK_BYTES)):
        data += more
        packets, at, size = [], 0, len(data)
        while (start := at + 16) <= size:
            seconds, fraction, length = header(data, at)
            if (end := start + length) > size or length > MAX_PACKET_BYTES:
                break
            packets.append((seconds + fraction * unit, link_type, data[start:end]))
            at = end
        data = data[at:]
        whole[0] += at
        yield packets


def _pcapng(source: Input, whole: list[int]) -> Iterator[list[Packet]]:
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
    while data := source.stream.peek(1):
        packets, size = _enhanced_packets(data, reader.endian, reader.interfaces)
        if packets:
            whole[0] += len(source.stream.read(size))
            t = packets[-1][0]
            yield packets
        elif found := reader._read_block(MAX_PACKET_BYTES):
            data, about = found
            if about.tshigh is not None:
                t = (about.tshigh << 32 | about.tslow) / about.tsresol
            yield [(t, about.linktype, data)]


def _enhanced_packets(data: bytes, endian: str, interfaces: list[Any]) -> tuple[list[Packet], int]:
    """The whole and sound packet blocks that `data` starts with, and their size."""
    # A block ends with its size again, so one call reads that and the next block's header.
    seam = struct.Struct(f"{endian}7I").unpack_from
    packets, at, size, known = [], 0, len(data), len(interfaces)
    # The last block needs a header to follow it too.
    data += bytes(24)
    kind, block, interface, high, low, length = struct.unpack_from(f"{endian}6I", data)
    while kind == _ENHANCED_PACKET and interface < known and not block & 3:
        start, end = at + 28, at + block
        if block < length + 32 or end > size:
            break
        link_type, _, options = interfaces[interface]
        packet = (high << 32 | low) / options["tsresol"], link_type, data[start : start + length]
        again, kind, following, interface, high, low, length = seam(data, end - 4)
        if again != block:
            break
        packets.append(packet)
        at, block = end, following
    return packets, at


def as_it_arrives(
    arrivals: Iterator[Arrival], should_stop: Callable[[], bool]
) -> Iterator[Arrival]:
    """Reads a pipe in a thread, and yields a pause for each tenth of a second with no packet."""
    arrived: queue.Queue[Arrival | Exception | None] = queue.Queue(100)

    def fill() -> None:
        try:
            for arrival in arrivals:
                arrived.put(arrival)
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=fill, name="pipe", daemon=True).start()
    while not should_stop():
        try:
            arrival = arrived.get(timeout=PAUSE_S)
        except queue.Empty:
            arrival = []
        if isinstance(arrival, Exception):
            raise arrival
        if arrival is None:
            return
        yield arrival

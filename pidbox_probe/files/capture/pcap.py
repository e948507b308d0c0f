"""Packets from pcap and pcapng files.

scapy's raw readers read a file's header, and any block of a pcapng that is out of the ordinary.
Plain packet records are read here: scapy takes four times as long for each.
"""

import logging
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...errors import ProbeError, require
from ...events import MAX_TIME, Note, Source
from ..streams import Input
from .arrivals import Arrival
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
_CHUNK_BYTES = 2**18
_ENHANCED_PACKET = 6


@dataclass
class _Progress:
    """The bytes that were in whole records, which tells a cut file from any other."""

    whole_bytes: int = 0


def load_scapy() -> None:
    require("scapy", "pcap", "Reading packets")
    logging.getLogger("scapy").setLevel(logging.CRITICAL)


def read(source: Input) -> Iterator[Arrival]:
    load_scapy()
    from scapy.error import Scapy_Exception

    t = 0.0
    progress = _Progress()
    read_packets = _pcapng if source.magic == PCAPNG else _pcap
    try:
        for packets in read_packets(source, progress):
            if packets:
                t = packets[-1][0]
                yield packets
    except (Scapy_Exception, EOFError, struct.error, MemoryError):
        if not progress.whole_bytes:
            raise ProbeError(
                f"{source.name} is cut or damaged in its header. Capture again."
            ) from None
    if source.broken or source.content_bytes > progress.whole_bytes:
        text = f"{source.name} is cut short or damaged. What came before that point was read."
        yield Note(t if 0 <= t < MAX_TIME else 0, Source.FILE, "cut", text)


def _pcap(source: Input, progress: _Progress) -> Iterator[list[Packet]]:
    from scapy.utils import RawPcapReader

    reader: Any = RawPcapReader.__new__(RawPcapReader)
    reader.__init__(source.name, source.stream, source.stream.read(4))
    link_type = reader.linktype & 0xFFFF
    unit_s = 1e-9 if reader.nano else 1e-6
    progress.whole_bytes = 24
    header = struct.Struct(f"{reader.endian}III").unpack_from
    data = b""
    length = 0
    while length <= MAX_PACKET_BYTES and (more := source.stream.read1(_CHUNK_BYTES)):
        data += more
        packets = []
        at = 0
        size = len(data)
        while (start := at + 16) <= size:
            seconds, fraction, length = header(data, at)
            if (end := start + length) > size or length > MAX_PACKET_BYTES:
                break
            packets.append((seconds + fraction * unit_s, link_type, data[start:end]))
            at = end
        data = data[at:]
        progress.whole_bytes += at
        yield packets


def _pcapng(source: Input, progress: _Progress) -> Iterator[list[Packet]]:
    from scapy.utils import RawPcapNgReader

    class Reader(RawPcapNgReader):
        def _read_block_tail(self, blocklen: int) -> None:
            super()._read_block_tail(blocklen)
            progress.whole_bytes += blocklen + -blocklen % 4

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
            progress.whole_bytes += len(source.stream.read(size))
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
    packets = []
    at = 0
    size = len(data)
    known = len(interfaces)
    # The last block needs a header to follow it too.
    data += bytes(24)
    kind, block, interface, high, low, length = struct.unpack_from(f"{endian}6I", data)
    while kind == _ENHANCED_PACKET and interface < known and not block & 3:
        start = at + 28
        end = at + block
        if block < length + 32 or end > size:
            break
        link_type, _, options = interfaces[interface]
        packet = (high << 32 | low) / options["tsresol"], link_type, data[start : start + length]
        again, kind, following, interface, high, low, length = seam(data, end - 4)
        if again != block:
            break
        packets.append(packet)
        at = end
        block = following
    return packets, at

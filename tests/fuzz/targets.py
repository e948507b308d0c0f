"""One function a parser. Each takes any bytes, and raises only if our code is wrong."""

import bz2
import contextlib
import gzip
import json
import lzma
import pickle
import struct
import tempfile
import zlib
from functools import partial
from itertools import chain, cycle, islice, product
from pathlib import Path

import msgpack
import msgspec

from pidbox_probe.errors import ProbeError
from pidbox_probe.files.capture import link
from pidbox_probe.files.capture.decoder import decode
from pidbox_probe.files.capture.link import Dissector
from pidbox_probe.files.capture.tcp import Reassembler
from pidbox_probe.files.inputs import Inputs
from pidbox_probe.pipeline import Pipeline
from pidbox_probe.protocol import bodies, celeryev, messages, pidbox
from pidbox_probe.store.index import Index
from pidbox_probe.store.indexer import Indexer
from pidbox_probe.views import document, lines, summary, text_tables
from pidbox_probe.views.page import content, render

from ..support import made, wire
from ..support.probe import ROOT, SAMPLES

# Parts the two directions of a connection in one input.
TURN = b"\xfeTURN"
HEADER_END = b"\xfeHEADER"
STREAM = bytes(n * n % 251 for n in range(1024))
CONTENT_TYPES = tuple(bodies.CONTENT_TYPES.values())


def digest(events):
    """Whatever a parser yields can be recorded, counted and shown."""
    pipeline = Pipeline()
    indexer = Indexer(index := Index(), pipeline)
    text = lines.TextLines(pipeline.fleet)
    as_json = lines.JsonLines(pipeline.fleet)
    taken = []
    pipeline.on_batch = taken.extend
    result = indexer.run([list(events)])
    for event in taken:
        msgspec.json.decode(msgspec.json.encode(event), type=type(event))
    snapshot, findings, _ = result
    json.loads(document.document(snapshot, findings))
    summary.summary(snapshot, findings, False)
    text_tables.everything(snapshot)
    render.as_file(index, content.of_a_result(index, result), "input").encode()
    index.close()
    assert all(line.isprintable() for line in (*text.take(), *as_json.take()))


class _Checker:
    """Between two gaps, a side's bytes must be one run of the stream."""

    def __init__(self, *_):
        self._runs = [b"", b""]
        self.sinks = [partial(self._take, side) for side in (0, 1)]

    def _take(self, side, _t, data):
        self._runs[side] += data
        assert self._runs[side] in STREAM

    def gap(self, _t, side, _reason):
        self._runs[side] = b""

    def end(self, *_):
        pass

    close = alias = redirect = end


def tcp(data):
    streams = Reassembler(_Checker)
    t = 0.0
    for which, flags, at, ack, size, cut, pause in struct.iter_unpack("7B", data[len(data) % 7 :]):
        ports = (b"\0\1", bytes([1, which >> 1 & 3]))[:: 1 if which & 1 else -1]
        # One side's numbers wrap in the middle of the stream. Connections share their numbers,
        # so they are merged as copies.
        origins = (-100, 2**30)[:: 1 if which & 1 else -1]
        seq = (origins[0] + at - bool(flags & wire.SYN)) % 2**32
        ack = (origins[1] + ack) % 2**32
        t += (pause / 128) ** 3
        payload = STREAM[at : at + size % 64]
        streams.feed([(t, bytes(8) + b"".join(ports), seq, ack, flags, payload, max(cut - 240, 0))])
    streams.finish(t)


def _segments(data, ends=(40_000, 5672)):
    sent = [0, 0]
    segments = []
    for number, payload in enumerate(data.split(TURN)):
        side = number % 2
        ports = ends[:: -1 if side else 1]
        segments.append(wire.Segment(number, *ports, sent[side], sent[1 - side], 16, payload))
        sent[side] += len(payload)
    return segments


def _connection(data):
    digest(chain.from_iterable(decode([wire.packets(_segments(data))])))


def proxy(data):
    """The same bytes on two legs, and on the second after whatever comes before HEADER_END."""
    header, _, data = data.rpartition(HEADER_END)
    legs = _segments(data, (40_000, 5673)) + _segments(header + data, (40_002, 5672))
    legs.sort(key=lambda segment: segment.t)
    digest(chain.from_iterable(decode([wire.packets(legs)])))


def tunnel(data):
    """One IP packet. It yields a segment or is counted as skipped."""
    dissector = Dissector()
    segments = dissector.segments([wire.raw(0, data), (0, 1, bytes(12) + data)])
    assert len(segments) + dissector.skipped.total() == dissector.read == 2
    for segment in segments:
        assert link.source(link.reverse(segment[1]))


def body(data):
    """The first byte picks the serializer and the compression."""
    choice = sum(data[:1])
    data = data[1:]
    headers = {"ticket": "t", "clock": 1, "compression": choice & 4 and "application/x-gzip"}
    message = messages.Message(data, CONTENT_TYPES[choice % 4 % 3], headers)
    if choice % 4 == 3:
        message = messages.unwrap(data)
    asked = ("stats", "active", "reserved", "scheduled", "registered", "active_queues", "hello")
    events = [
        made.command(1, asked[choice // 8 % len(asked)], ticket="t"),
        pidbox.reply(made.T0 + 2, "trace", "celery", message),
        pidbox.command(made.T0 + 3, "trace", "celery", message, routed=made.FLEET),
        celeryev.heartbeat(made.T0 + 4, "heartbeat", message),
    ]
    digest(made.watch(filter(None, events)))


def _files(*contents):
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(ProbeError):
        paths = [Path(folder, str(number)) for number in range(len(contents))]
        for path, data in zip(paths, contents, strict=True):
            path.write_bytes(data)
        digest(chain.from_iterable(Inputs([str(path) for path in paths]).batches()))


TARGETS = {
    "tcp": tcp,
    "amqp": _connection,
    "resp": _connection,
    "proxy": proxy,
    "tunnel": tunnel,
    "body": body,
    "recording": _files,
    "capture": _files,
    "captures": lambda data: _files(*data.split(TURN, 2)),
}


def _conversations(*names):
    for name in names:
        talks = {}
        for one in wire.segments(SAMPLES / f"{name}.pcap"):
            if one.data:
                first, turns = talks.setdefault(frozenset(one[1:3]), (one.source, [b""]))
                turns += [b""] * ((one.source == first) != len(turns) % 2)
                turns[-1] += one.data
        yield from (TURN.join(turns)[:6000] for _, turns in talks.values())


def _bodies():
    command = {"method": "ping", "arguments": {"a": 1}, "pattern": "w.*", "matcher": "pcre"}
    values = [command, command | {"destination": ["w@a"], "ticket": "t", "reply_to": {}}]
    values.append({"hostname": "w@a", "type": "worker-heartbeat", "freq": 2, "sw_ver": "5.3"})
    for batch in Inputs([str(SAMPLES / "hoarding.pcap")]).batches():
        values += [{one.worker: one.result} for one in batch if hasattr(one, "result")]
    for value in values:
        as_json = json.dumps(value).encode()
        envelope = messages.wrap(messages.Message(as_json, bodies.JSON, {}), "celery.pidbox")
        forms = (as_json, msgpack.packb(value), pickle.dumps(value), envelope)
        for choice, form in enumerate((*forms, zlib.compress(as_json))):
            yield from (bytes([choice + 8 * asked]) + form for asked in range(4))


def _recordings():
    header, *frozen = (ROOT / "tests/frozen/format-1.jsonl").read_bytes().splitlines(keepends=True)
    yield from (header + b"".join(frozen[at : at + 8]) for at in range(0, len(frozen), 4))


def _captures():
    some = wire.segments(SAMPLES / "fanout.pcap")
    some = [one for one in some if b".pidbox" in one.data][-6:]
    for name in wire.LINKS:
        yield wire.pcap(wire.packets(some, name))
        yield wire.pcapng(wire.packets(some, name, 6))
    for compress in (gzip.compress, bz2.compress, lzma.compress):
        yield compress(wire.pcap(wire.packets(some)))


def _capture_pairs():
    some = [one for one in wire.segments(SAMPLES / "fanout.pcap") if one.data][:12]
    later = [
        wire.moved(one, {some[0].target: ("10.0.0.2", 1)})._replace(t=one.t + 9) for one in some
    ]
    yield wire.pcap(wire.packets(some)) + TURN + wire.pcapng(wire.packets(later))


def _tunnels():
    for version in (4, 6):
        packet = wire.ip(wire.Segment(0, 40_000, 5672, 1, 1, 16, b"data"), version)
        for outer, inner in product(wire.TUNNELS.values(), repeat=2):
            yield outer(inner(packet))


def _proxied():
    headers = (b"", wire.PROXY_V1, wire.PROXY_V2)
    talks = chain(islice(_conversations("fanout"), 8), islice(_conversations("redis"), 8))
    yield from (header + HEADER_END + talk for header, talk in zip(cycle(headers), talks))


SEEDS = {
    "tcp": lambda: [bytes([0, 2, 0, 0, 0, 0, 0, 0, 16, 0, 0, 9, 0, 0, 1, 16, 5, 9, 9, 0, 0])],
    "amqp": lambda: _conversations("fanout", "hoarding"),
    "resp": lambda: _conversations("redis"),
    "proxy": _proxied,
    "tunnel": _tunnels,
    "body": _bodies,
    "recording": _recordings,
    "capture": _captures,
    "captures": _capture_pairs,
}

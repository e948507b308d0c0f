"""One function a parser. Each takes any bytes, and raises only if our code is wrong."""

import contextlib
import json
import pickle
import struct
import tempfile
import zlib
from functools import partial
from itertools import chain

import msgpack
import msgspec

from pidbox_probe.errors import ProbeError
from pidbox_probe.files.capture.decoder import decode
from pidbox_probe.files.capture.tcp import Reassembler
from pidbox_probe.files.inputs import Inputs
from pidbox_probe.pipeline import Pipeline
from pidbox_probe.protocol import bodies, celeryev, messages, pidbox
from pidbox_probe.reports.call_log import Sample
from pidbox_probe.views import charts, document, lines, text_tables

from ..support import made, wire
from ..support.probe import ROOT, SAMPLES

# Parts the two directions of a connection in one input.
TURN = b"\xfeTURN"
STREAM = bytes(n * n % 251 for n in range(1024))
CONTENT_TYPES = tuple(bodies.CONTENT_TYPES.values())


def digest(events):
    """Whatever a parser yields can be recorded, counted and shown."""
    sample = Sample()
    pipeline = Pipeline(listeners=[sample])
    text = lines.TextLines(pipeline.calls)
    as_json = lines.JsonLines(pipeline.calls)
    for event in pipeline.feed(events):
        msgspec.json.decode(msgspec.json.encode(event), type=type(event))
    snapshot, findings = pipeline.finish()
    json.loads(document.document(snapshot, findings))
    text_tables.everything(snapshot)
    for chart in (charts.fanout, charts.matrix, charts.latency, charts.tasks):
        chart(snapshot)
    charts.load(snapshot, sample)
    charts.calls(snapshot, sample)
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

    close = alias = end


def tcp(data):
    streams, t = Reassembler(_Checker), 0.0
    for which, flags, at, ack, size, cut, pause in struct.iter_unpack("7B", data[len(data) % 7 :]):
        ports = (b"\0\1", bytes([1, which >> 1 & 1]))[:: 1 if which & 1 else -1]
        # Sequence numbers wrap in the middle of the stream.
        seq, ack = (at - 100 - bool(flags & wire.SYN)) % 2**32, (ack - 100) % 2**32
        t += (pause / 128) ** 3
        payload = STREAM[at : at + size % 64]
        streams.feed([(t, bytes(8) + b"".join(ports), seq, ack, flags, payload, max(cut - 240, 0))])
    streams.finish(t)


def _connection(data):
    sent, segments = [0, 0], []
    for number, payload in enumerate(data.split(TURN)):
        side = number % 2
        ports = (40_000, 5672)[:: -1 if side else 1]
        segments.append(wire.Segment(number, *ports, sent[side], sent[1 - side], 16, payload))
        sent[side] += len(payload)
    digest(chain.from_iterable(decode([wire.packets(segments)])))


amqp = resp = _connection


def body(data):
    """The first byte picks the serializer and the compression."""
    choice, data = sum(data[:1]), data[1:]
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


def _file(data):
    with tempfile.NamedTemporaryFile() as file, contextlib.suppress(ProbeError):
        file.write(data)
        file.flush()
        digest(chain.from_iterable(Inputs([file.name]).batches()))


recording = capture = _file
TARGETS = {
    name: globals()[name] for name in ("tcp", "amqp", "resp", "body", "recording", "capture")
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
    for link in wire.LINKS:
        yield wire.pcap(wire.packets(some, link))
        yield wire.pcapng(wire.packets(some, link, 6))


SEEDS = {
    "tcp": lambda: [bytes([0, 2, 0, 0, 0, 0, 0, 0, 16, 0, 0, 9, 0, 0, 1, 16, 5, 9, 9, 0, 0])],
    "amqp": lambda: _conversations("fanout", "hoarding"),
    "resp": lambda: _conversations("redis"),
    "body": _bodies,
    "recording": _recordings,
    "capture": _captures,
}

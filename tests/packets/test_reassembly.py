"""Any split, duplication or reordering of the same bytes gives the same events."""

import random
from functools import cache
from itertools import chain, pairwise

import pytest

from pidbox_probe.events import Packets
from pidbox_probe.files.capture import frames, resp, tcp
from pidbox_probe.files.capture.decoder import decode

from ..support import wire
from ..support.probe import SAMPLES

NAMES = ["fanout", "hoarding", "redis"]


@cache
def sample(name):
    return wire.segments(SAMPLES / f"{name}.pcap")


def events(segments):
    """All but the account of the packets, which tells how they were cut."""
    found = chain.from_iterable(decode([wire.packets(segments)]))
    return [event for event in found if not isinstance(event, Packets)]


def piece(segment, start, end):
    return segment._replace(seq=segment.seq + start, data=segment.data[start:end], flags=16)


def shaken(segment, chance):
    """The same bytes, in pieces that overlap, repeat and come in any order."""
    size = len(segment.data)
    if not size:
        return [segment]
    cuts = sorted({0, size, *(chance.randrange(size) for _ in range(chance.randrange(5)))})
    pieces = [piece(segment, a, b + chance.choice([0, 0, 7])) for a, b in pairwise(cuts)]
    pieces += chance.choices(pieces, k=chance.randrange(3))
    chance.shuffle(pieces)
    return pieces


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("seed", range(15))
def test_split_repeated_reordered_and_wrapped(name, seed):
    chance = random.Random(seed)
    segments = sample(name)
    # Each direction's numbers wrap somewhere in its first bytes.
    shift = {
        (s.source, s.target): -s.seq - chance.randrange(3000)
        for s in segments
        if s.flags & wire.SYN
    }
    moved = [
        s._replace(seq=s.seq + shift[s.source, s.target], ack=s.ack + shift[s.target, s.source])
        for s in segments
    ]
    assert events([part for one in moved for part in shaken(one, chance)]) == events(segments)


@pytest.mark.parametrize("name", NAMES)
def test_byte_by_byte(name):
    segments = sample(name)
    parts = ([piece(s, n, n + 1) for n in range(len(s.data))] or [s] for s in segments)
    assert events(list(chain.from_iterable(parts))) == events(segments)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("seed", range(5))
def test_packets_that_overtake_each_other(name, seed):
    chance = random.Random(seed)
    segments = list(sample(name))
    for at in chance.sample(range(len(segments) - 1), 60):
        first, second = segments[at : at + 2]
        if first.data and second.data:
            segments[at : at + 2] = second._replace(t=first.t), first._replace(t=second.t)

    def messages(some):
        return sorted(
            (type(e).__name__, getattr(e, "digest", ""), str(getattr(e, "worker", "")))
            for e in events(some)
        )

    assert messages(segments) == messages(sample(name))


def gaps(segments):
    return [event.reason for event in events(segments) if type(event).__name__ == "Gap"]


def test_past_a_limit_it_records_a_gap_and_goes_on(monkeypatch):
    segments = sample("fanout")
    lost = next(one for one in segments if b'"method"' in one.data)
    holed = [one for one in segments if one is not lost]
    patient = events(holed)
    monkeypatch.setattr(tcp, "MAX_WAITING_BYTES", 500)
    assert len(events(holed)) == len(patient) and gaps(holed) == [
        "packets are missing from the capture"
    ]

    monkeypatch.setattr(tcp, "MAX_CONNECTIONS", 2)
    assert "more than 2 open connections" in gaps(segments)
    monkeypatch.undo()

    monkeypatch.setattr(resp, "MAX_STRING_BYTES", 1500)
    assert "an oversized Redis value" in gaps(sample("redis"))
    monkeypatch.setattr(frames, "MAX_BODY_BYTES", 500)
    kinds = [type(event).__name__ for event in events(segments)]
    assert (kinds.count("Command"), kinds.count("Undecoded")) == (9, 4)


def test_work_behind_a_hole_grows_linearly(monkeypatch):
    comparisons = []
    ahead = tcp._ahead
    heartbeat = b"\x08\0\0\0\0\0\0\xce"
    monkeypatch.setattr(tcp, "_ahead", lambda *seqs: comparisons.append(0) or ahead(*seqs))
    client = wire.Segment(1.0, 50_000, 5672, 1, 1, 16, heartbeat)
    broker = client._replace(source=5672, target=50_000)
    handshake = [one._replace(seq=0, flags=wire.SYN, data=b"") for one in (client, broker)]
    # The client's first segment comes last, while the broker talks on.
    rest = [one._replace(seq=1 + 8 * n) for n in range(2000) for one in (client, broker)]
    *_, connection, _, _ = found = events([*handshake, *rest[1:], rest[0]])
    assert connection.total_bytes == 8 * len(rest)
    assert "Gap" not in [type(event).__name__ for event in found]
    assert len(comparisons) < 10 * len(rest)

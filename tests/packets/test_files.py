"""Real captures in every shape that a user may bring."""

import bz2
import gzip
import json
import lzma
import subprocess
import sys
from importlib import import_module

import pytest

from ..support import wire
from ..support.probe import SAMPLES, counts, shared
from .reading import read_files

FANOUT = SAMPLES / "fanout.pcap"
TRUTH = json.loads(FANOUT.with_suffix(".truth.json").read_text())
SEGMENTS = wire.segments(FANOUT)
PORT = SEGMENTS[0].target
ZSTD = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
TOTALS = {"commands": 9, "deliveries": 27, "discarded": 14, "replies": 11, "gaps": 0}


@pytest.fixture
def report(probe):
    def read(*files):
        for number, data in enumerate(files):
            (probe.folder / f"{number}.txt").write_bytes(data)
        return probe.json("report", *(f"{number}.txt" for number in range(len(files))))

    return read


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.pcap")), ids=lambda path: path.stem)
def test_our_samples(path, probe):
    assert counts(probe.json("report", path)) == json.loads(
        path.with_suffix(".truth.json").read_text()
    )


@pytest.mark.parametrize(
    "name",
    [
        "filtered-ping.pcap",
        "flower.pcap",
        "midstream.pcapng",
        "prefetch-hoarding.pcap",
        "redis.pcap",
    ],
)
def test_the_reference_captures(name, probe):
    truth = json.loads(shared(name).with_suffix(".truth.json").read_text())
    decoded = probe("decode", shared(name), "--json", "-o", "out.jsonl")
    report = probe.json("report", shared(name))
    assert report["totals"].items() >= {key: truth.get(key, 0) for key in TOTALS}.items()
    assert {name: row["commands"] for name, row in report["methods"].items()} == truth["methods"]
    assert counts(report) == truth["workers"]
    assert report["coverage"]["deliveries"] == "observed"
    assert (
        "s3cr3t" not in decoded.stdout + decoded.stderr + (probe.folder / "out.jsonl").read_text()
    )


def test_other_projects_captures_hold_no_command(probe):
    reports = {path.name: probe.json("report", path) for path in shared("public").iterdir()}
    assert [report["totals"]["commands"] for report in reports.values()] == [0] * 7
    assert (
        reports["ndpi_amqp.pcap"]["capture"].items()
        >= {"publishes": 23, "deliveries": 8, "acks": 5}.items()
    )
    errors = reports["deepflow_amqp-error.pcap"]["capture"]["errors"]
    assert sorted(error["code"] for error in errors for _ in range(error["count"])) == [
        312,
        406,
        530,
        530,
    ]
    assert "Redis connection" in reports["zeek_redis_pubsub.pcap"]["notes"][0]


@pytest.mark.parametrize("link", wire.LINKS)
@pytest.mark.parametrize("version", [4, 6])
def test_link_types(link, version, report):
    assert counts(report(wire.pcap(wire.packets(SEGMENTS, link, version)))) == TRUTH


def test_an_unknown_link_type_is_named_once_and_the_rest_is_read(report):
    wifi = [(t, 105, data) for t, _, data in wire.packets(SEGMENTS, "ethernet")]
    pairs = zip(wire.packets(SEGMENTS, "ethernet"), wifi, strict=True)
    mixed = report(wire.pcapng([packet for pair in pairs for packet in pair]))
    assert sum("link type 105 were skipped" in note for note in mixed["notes"]) == 1
    assert mixed["totals"] == report(wire.pcap(wire.packets(SEGMENTS)))["totals"]
    assert counts(mixed) == TRUTH


def test_file_formats(report):
    raw = wire.packets(SEGMENTS)
    cooked = wire.packets(SEGMENTS, "cooked v2")
    two_interfaces = [pair[index % 2] for index, pair in enumerate(zip(raw, cooked, strict=True))]
    expected = report(wire.pcap(raw))
    assert report(wire.pcap(raw, ">", nano=True)) == expected
    assert report(gzip.compress(wire.pcapng(two_interfaces))) == expected
    assert report(wire.pcap(raw[200:]), wire.pcapng(raw[:200])) == expected


def test_pcapng_with_sections_comments_and_other_blocks(report):
    raw = wire.packets(SEGMENTS)
    cooked = wire.packets(SEGMENTS, "cooked v2")
    # Long enough that some blocks lie across two reads.
    comment = b"\1\0\0\x10" + b"x" * 4096 + bytes(4)
    sections = (
        wire.pcapng(raw[:200], options=comment),
        wire.pcapng(cooked[200:300], ">"),
        wire.pcapng(raw[300:], between=wire.block(5, bytes(12))),
    )
    assert report(b"".join(sections)) == report(wire.pcap(raw))


def test_a_damaged_pcapng_block_ends_the_file_with_a_note(report):
    raw = wire.packets(SEGMENTS)
    damaged = report(wire.pcapng(raw[:301])[:-4] + b"junk" + wire.pcapng(raw[301:]))
    assert "damaged" in damaged["notes"][-1]
    assert damaged["totals"] == report(wire.pcap(raw[:300]))["totals"]


@pytest.mark.parametrize("write", [wire.pcap, wire.pcapng])
def test_standard_input_is_shown_as_it_arrives(write, probe):
    (path := probe.folder / "same").write_bytes(write(wire.packets(SEGMENTS)))
    run = probe.start("decode", "-", stdin=subprocess.PIPE)
    run.process.stdin.write(path.read_bytes())
    run.process.stdin.flush()
    assert "named a destination" not in run.wait_for(" copy ", times=27, where="out").out
    run.process.stdin.close()
    assert run.end(None).out.endswith(probe("report", path).stdout)


def test_midstream(report):
    first = next(n for n, one in enumerate(SEGMENTS) if b'"method"' in one.data)
    assert counts(report(wire.pcap(wire.packets(SEGMENTS[first:])))) == TRUTH


def test_bystanders_that_nothing_names_are_not_guessed(report):
    calls = [n for n, one in enumerate(SEGMENTS) if b'"method"' in one.data and one.target == PORT]
    one_ping = report(wire.pcap(wire.packets(SEGMENTS[calls[1] : calls[2]])))
    assert one_ping["totals"].items() >= {"commands": 1, "deliveries": 3, "discarded": 2}.items()
    assert sum(name.startswith("127.0.0.1:") for name in one_ping["workers"]) == 3


def test_one_direction(report):
    down = report(wire.pcap(wire.packets([one for one in SEGMENTS if one.source == PORT])))
    assert down["totals"].items() >= TOTALS.items()
    up = report(wire.pcap(wire.packets([one for one in SEGMENTS if one.target == PORT])))
    assert (up["totals"]["commands"], up["totals"]["replies"]) == (9, 11)
    assert up["coverage"]["deliveries"] != "observed"


def test_a_lost_packet_is_a_gap_and_the_rest_is_read(report):
    lost = next(one for one in SEGMENTS if b'"method"' in one.data and one.source == PORT)
    totals = report(wire.pcap(wire.packets([one for one in SEGMENTS if one is not lost])))["totals"]
    assert totals.items() >= {"commands": 9, "deliveries": 26, "replies": 11, "gaps": 1}.items()


def test_a_short_snap_length_is_a_gap(report):
    cut = report(wire.pcap(wire.packets(SEGMENTS), snap=700))
    assert (cut["totals"]["commands"], cut["totals"]["replies"]) == (9, 9)
    assert "snap length" in cut["gaps"][0]["reason"] and "silent-worker" not in str(cut["findings"])


@pytest.mark.parametrize(
    "write", [wire.pcap, wire.pcapng, lambda some: gzip.compress(wire.pcap(some))]
)
def test_a_cut_file_yields_what_it_holds(write, report):
    whole = write(wire.packets(SEGMENTS))
    cut = report(whole[: len(whole) * 3 // 4 + 1])
    assert 0 < cut["totals"]["commands"] < 9 and "cut short" in cut["notes"][-1]


@pytest.mark.parametrize(
    "compress", [ZSTD.compress, lzma.compress, bz2.compress], ids=["zstd", "xz", "bzip2"]
)
def test_compressed_in_two_parts_and_then_damaged(compress, tmp_path):
    whole = wire.pcap(wire.packets(SEGMENTS))
    at = len(whole) * 3 // 4 + 1
    first = compress(whole[:at])
    second = compress(whole[at:])
    assert counts(read_files(tmp_path, file=first + second).report) == TRUTH
    for rest in (second[:20], second[:20] + bytes(200)):
        damaged = read_files(tmp_path, file=first + rest)
        assert 0 < damaged.totals["commands"] < 9 and "cut short or damaged" in damaged.notes[-1]


def test_json_lines_are_refused_with_the_way_to_record(probe):
    (probe.folder / "lines.jsonl").write_text(probe("decode", FANOUT, "--json").stdout)
    assert "with -o FILE" in probe.refuses("report", "lines.jsonl")


def test_a_port_in_use_again(report):
    again = [
        one._replace(t=one.t + 100, seq=one.seq + 10**6, ack=one.ack + 10**6) for one in SEGMENTS
    ]
    totals = report(wire.pcap(wire.packets(SEGMENTS + again)))["totals"]
    assert totals.items() >= {key: 2 * value for key, value in TOTALS.items()}.items()


@pytest.mark.parametrize(
    "data", [b"hello\n", FANOUT.read_bytes()[:10], wire.pcapng([])[:10]], ids=range(3)
)
def test_a_file_that_is_no_capture(data, probe):
    (probe.folder / "x.pcap").write_bytes(data)
    assert "x.pcap is" in probe.refuses("decode", "x.pcap", "-o", "out.jsonl")
    assert not (probe.folder / "out.jsonl").exists()

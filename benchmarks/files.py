"""Benchmarks on captures and recordings."""

import json
import struct
import subprocess
from itertools import islice
from socket import IPPROTO_TCP

from scapy.utils import RawPcapReader

from tests.support import wire
from tests.support.capture import Capture
from tests.support.made import busy_fleet, record
from tests.support.waiting import program, until

from .measure import PROBE

TASKS, PINGS, WORKERS = 30_000, 3000, [f"celery@w{n}" for n in range(4)]
MSS, ETHERNET = 1448, 1


def startup(bench):
    """probe --help"""
    bench.check("seconds", bench.run(PROBE, "--help", times=9).wall_s, 0.3)


def _traffic(bench, events):
    """Arguments are padded to make about 100 MB."""
    vhost = bench.rabbitmq.vhost()
    fleet = bench.fleet(vhost)
    with Capture(vhost.port, bench.folder / "loopback.pcap") as path:
        fleet.start(*WORKERS, flags=["-E"] * events)
        with fleet.client() as app:
            for n in range(TASKS):
                app.send_task("nap", [0, "x" * (110 if events else 350)])
                if n % (TASKS // PINGS) == 0:
                    assert app.control.ping([WORKERS[n // 10 % 4]], timeout=60, limit=1)
        until(lambda: sum(w.counts()["started"] for w in fleet.workers.values()) == TASKS)
        fleet.wait_received(PINGS)
    fleet.stop()
    with RawPcapReader(str(path)) as reader:
        packets = [(about.sec + about.usec / 1e6, data) for data, about in reader]
    return [(t, data) for t, data in packets if data[23] == IPPROTO_TCP], vhost.port


def _cut(packet, shift):
    """Loopback's MTU is 65,536, so a segment is cut as an MTU of 1500 would have cut it.

    The headers stay as they were captured, since tshark dissects their options too.
    """
    seq, ack, offset = struct.unpack_from("!IIB", packet, 38)
    head, data = bytearray(packet[: 34 + offset // 4]), packet[34 + offset // 4 :]
    for at in range(0, len(data) or 1, MSS):
        piece = data[at : at + MSS]
        struct.pack_into("!H", head, 16, len(head) - 14 + len(piece))
        struct.pack_into("!II", head, 38, (seq + at + shift) % 2**32, ack and (ack + shift) % 2**32)
        yield bytes(head) + piece


def _write(path, packets, repeats):
    span_s = packets[-1][0] - packets[0][0] + 10
    with path.open("wb") as file:
        for lap in range(repeats):
            pieces = (
                (t + lap * span_s, ETHERNET, piece)
                for t, packet in packets
                for piece in _cut(packet, lap * 10**8)
            )
            while some := list(islice(pieces, 10_000)):
                file.write(wire.pcap(some)[24 if file.tell() else 0 :])
    return path


def _beside_tshark(bench, path, port):
    shown = 'amqp.method.arguments.exchange contains "pidbox"'
    tshark = (program("tshark"), "-r", path, "-d", f"tcp.port=={port},amqp", "-Y", shown)
    peer, ours = bench.in_turns(tshark, (PROBE, "decode", path), times=9)
    bench.say(f"tshark, {path.name}, {path.stat().st_size / 1e6:.0f} MB", peer)
    bench.say("probe decode", ours)
    return ours, ours.cpu_s / peer.cpu_s


def decode(bench):
    """30,000 tasks with events and 3,000 filtered pings on four workers; then ten times that"""
    packets, port = _traffic(bench, events=True)
    single, converted = _write(bench.folder / "single.pcap", packets, 1), bench.folder / "as.pcapng"
    subprocess.check_call([program("editcap"), single, converted])
    for path in (converted, single):
        ours, ratio = _beside_tshark(bench, path, port)
        bench.check("CPU, ours over the peer's", ratio, 0.333)
    large = _write(bench.folder / "tenfold.pcap", packets, 10)
    del packets
    _, tenfold, growth = bench.tenfold((PROBE, "decode", single), (PROBE, "decode", large))
    (check := bench.start(PROBE, "report", large, "--json")).cost()
    totals = json.loads(check.out.read_text())["totals"]
    assert [totals[key] for key in ("commands", "discarded", "gaps")] == [10 * PINGS, 30 * PINGS, 0]
    bench.say(f"probe decode, {large.stat().st_size / 1e6:.0f} MB", tenfold)
    bench.check("peak memory in MB", max(ours.peak_mb, tenfold.peak_mb), 150)
    bench.check("CPU, tenfold over single", growth, 11)


def decode_quiet(bench):
    """the same without task events, which leaves tshark less to dissect"""
    packets, port = _traffic(bench, events=False)
    _, ratio = _beside_tshark(bench, _write(bench.folder / "quiet.pcap", packets, 1), port)
    bench.say("CPU, ours over the peer's", f"{ratio:.2f}")


def _recording(bench, workers, events):
    path = bench.folder / f"{events}-events-{workers}-workers.jsonl"
    return record(path, islice(busy_fleet(workers, events), events), until=0)


def report(bench):
    """recordings of liveness pings and their replies"""
    paths = [_recording(bench, *size) for size in ((3, 10**6), (3, 10**7), (1000, 10**6))]
    single, large, growth = bench.tenfold(*((PROBE, "report", path) for path in paths[:2]))
    wide = bench.run(PROBE, "report", paths[2], times=5)
    for path, cost in zip(paths, (single, large, wide), strict=True):
        bench.say(f"{path.stem.replace('-', ' ')}, {path.stat().st_size / 1e6:,.0f} MB", cost)
    bench.check("seconds for a million", max(single.wall_s, wide.wall_s), 15)
    bench.check("peak memory in MB", max(cost.peak_mb for cost in (single, large, wide)), 1000)
    bench.check("CPU, tenfold over single", growth, 11)

"""Benchmarks on captures and recordings."""

import json
from itertools import islice

from tests.support import wire
from tests.support.capture import Capture
from tests.support.made import busy_fleet, record
from tests.support.waiting import program, until

from .measure import PROBE

TASKS, PINGS, WORKERS = 30_000, 3000, [f"celery@w{n}" for n in range(4)]
MSS = 1448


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
    return wire.segments(path), vhost.port


def _write(path, segments, repeats):
    """Loopback's MTU is 65,536, so segments are cut as an MTU of 1500 would have cut them."""
    span_s = segments[-1].t - segments[0].t + 10
    with path.open("wb") as file:
        for lap in range(repeats):
            shift = lap * 10**8
            pieces = (
                one._replace(
                    t=one.t + lap * span_s,
                    seq=one.seq + at + shift,
                    ack=one.ack + shift,
                    data=one.data[at : at + MSS],
                )
                for one in segments
                for at in range(0, len(one.data) or 1, MSS)
            )
            while some := list(islice(pieces, 10_000)):
                file.write(wire.pcap(wire.packets(some, "ethernet"))[24 if file.tell() else 0 :])
    return path


def _beside_tshark(bench, events):
    segments, port = _traffic(bench, events)
    path = _write(bench.folder / "single.pcap", segments, 1)
    shown = 'amqp.method.arguments.exchange contains "pidbox"'
    tshark = (program("tshark"), "-r", path, "-d", f"tcp.port=={port},amqp", "-Y", shown)
    peer, ours = bench.in_turns(tshark, (PROBE, "decode", path), times=7)
    bench.say(f"tshark, {path.stat().st_size / 1e6:.0f} MB", peer)
    bench.say("probe decode", ours)
    return segments, ours, ours.cpu_s / peer.cpu_s


def decode(bench):
    """30,000 tasks with events and 3,000 filtered pings on four workers; then ten times that"""
    segments, ours, ratio = _beside_tshark(bench, events=True)
    bench.check("CPU, ours over the peer's", ratio, 0.333)
    large = _write(bench.folder / "tenfold.pcap", segments, 10)
    del segments
    tenfold = bench.run(PROBE, "decode", large)
    (check := bench.start(PROBE, "report", large, "--json")).cost()
    totals = json.loads(check.out.read_text())["totals"]
    assert [totals[key] for key in ("commands", "discarded", "gaps")] == [10 * PINGS, 30 * PINGS, 0]
    bench.say(f"probe decode, {large.stat().st_size / 1e6:.0f} MB", tenfold)
    bench.check("peak memory in MB", max(ours.peak_mb, tenfold.peak_mb), 150)
    bench.check("CPU, tenfold over single", tenfold.cpu_s / ours.cpu_s, 11)


def decode_quiet(bench):
    """the same without task events, which leaves tshark less to dissect"""
    bench.check("CPU, ours over the peer's", _beside_tshark(bench, events=False)[2], 0.333)


def report(bench):
    """recordings of liveness pings and their replies"""
    costs = []
    for workers, events in ((3, 10**6), (3, 10**7), (1000, 10**6)):
        path = bench.folder / "events.jsonl"
        record(path, islice(busy_fleet(workers, events), events), until=0)
        costs.append(bench.run(PROBE, "report", path))
        bench.say(
            f"{events:,} events, {workers:,} workers, {path.stat().st_size / 1e6:,.0f} MB",
            costs[-1],
        )
        path.unlink()
    bench.check("seconds for a million", max(costs[0].wall_s, costs[2].wall_s), 15)
    bench.check("peak memory in MB", max(cost.peak_mb for cost in costs), 1000)
    bench.check("CPU, tenfold over single", costs[1].cpu_s / costs[0].cpu_s, 11)

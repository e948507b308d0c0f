"""Both legs of a proxy count once, and what only looks like two legs does not."""

from pathlib import Path

import pytest

from pidbox_probe.files.capture import proxy_header

from ..support import wire
from ..support.brokers import kill_group, spawn
from ..support.capture import Capture
from ..support.fleet import ALPHA, BETA
from ..support.probe import alarms, counts
from ..support.waiting import accepts, free_port, program, until
from .reading import read
from .test_copies import NAMES, clean, client_port, midstream, sample, source_nat

PROXY = ("10.5.0.1", 5000)


def front_leg(name, segment):
    """The same bytes between the client and the proxy, with sequence numbers of their own."""
    is_request = segment.target == sample(name)[0].target
    clients = {port: ("10.4.0.1", new) for port, (_, new) in source_nat(name).items()}
    return wire.moved(segment, clients | {sample(name)[0].target: PROXY})._replace(
        t=segment.t + (-2e-6 if is_request else 2e-6),
        seq=segment.seq + 2**30,
        ack=segment.ack + 2**30,
    )


def proxied(name, segments, is_proxied=lambda port: True):
    fronts = [front_leg(name, one) for one in segments if is_proxied(client_port(name, one))]
    return sorted([*segments, *fronts], key=lambda one: one.t)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("from_start", [True, False])
def test_both_legs(name, from_start):
    start = 0 if from_start else midstream(name)
    reading = read(wire.packets(proxied(name, sample(name)[start:])))
    assert reading.figures == clean(name, start).figures
    [note] = reading.notes
    assert note.startswith("10.5.0.1:5000 is a proxy for 127.0.0.1:") and "twice" not in note


def test_a_proxy_that_shows_long_after_the_first_connections():
    broker = sample("fanout")[0].target
    workers = {s.target for s in sample("fanout") if s.source == broker and b'"method"' in s.data}
    start = sample("fanout")[midstream("fanout")].t
    # Times are stretched so that the workers have been read for a while when the callers come.
    slow = [s._replace(t=s.t + 10 * (s.t >= start)) for s in sample("fanout")]
    early = {s.source for s in sample("fanout") if s.t < start} | workers
    reading = read(wire.packets(proxied("fanout", slow, lambda port: port not in early)))
    assert reading.figures == read(wire.packets(slow)).figures
    assert "is a proxy for" in reading.notes[0]


def redirected(name, start, is_captured):
    """A sidecar's leg: requests show the address that they were sent to, answers the broker's."""
    broker = ("127.0.0.1", sample(name)[0].target)
    shown = []
    for one in proxied(name, sample(name)[start:]):
        if one.source == PROXY[1]:
            shown.append(wire.moved(one, {PROXY[1]: broker}))
        elif is_captured(one):
            shown.append(one)
    return read(wire.packets(shown))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("from_start", [True, False])
def test_a_redirect_to_a_sidecar(name, from_start):
    start = 0 if from_start else midstream(name)
    reading = redirected(name, start, lambda _: True)
    assert reading.figures == clean(name, start).figures
    [note] = reading.notes
    assert note.startswith("10.5.0.1:5000 is a proxy for")


def test_a_redirect_of_which_the_filter_kept_only_the_answers_gets_a_warning():
    [warning] = redirected("fanout", 0, lambda one: one.target != PROXY[1]).notes
    assert "Only one direction" in warning and "sidecar" in warning


def test_one_publish_on_two_legs_gets_a_warning_that_names_them():
    ping = next(s for s in sample("fanout") if b'"method"' in s.data)
    [warning] = read(wire.packets(proxied("fanout", [ping]))).notes
    assert f"-> 10.5.0.1:5000 and 127.0.0.1:{ping.source} -> 127.0.0.1:{ping.target}" in warning


def test_a_leg_whose_other_leg_was_not_captured_is_a_gap():
    broker = sample("fanout")[0].target
    calls = [s for s in sample("fanout") if b'"ticket": "' in s.data and s.target == broker]
    port = calls[-1].source
    kept = [s for s in proxied("fanout", sample("fanout")) if port not in (s.source, s.target)]
    assert "other leg" in read(wire.packets(kept)).report["gaps"][0]["reason"]


def test_a_port_that_docker_serves_by_proxy_and_by_nat():
    by_nat = {port for port in source_nat("fanout") if port // 2 % 3 == 0}
    broker = sample("fanout")[0].target
    shown = []
    for one in proxied("fanout", sample("fanout"), lambda port: port not in by_nat):
        if by_nat & {one.source, one.target}:
            shown.append(wire.moved(one, {broker: PROXY}))
        shown.append(one)
    reading = read(wire.packets(shown))
    assert reading.packets.translated_connections == len(by_nat) > 0
    assert reading.figures == clean("fanout").figures


@pytest.mark.parametrize("name", NAMES)
def test_the_nodes_of_a_cluster_are_no_proxies(name):
    broker = sample(name)[0].target
    spread = [
        wire.moved(one, {broker: (f"10.6.0.{client_port(name, one) // 2 % 3}", broker)})
        for one in sample(name)
    ]
    reading = read(wire.packets(spread))
    assert reading.figures == clean(name).figures and not reading.notes


@pytest.mark.parametrize("header", [wire.PROXY_V1, wire.PROXY_V2], ids=["v1", "v2"])
def test_a_proxy_header_names_the_client(header):
    ping = next(s for s in sample("fanout") if b'"method"' in s.data)
    reading = read(wire.packets([ping._replace(data=header + ping.data)]))
    assert list(reading.report["senders"]) == ["192.0.2.7"] and reading.totals["gaps"] == 0


@pytest.mark.parametrize(
    ("header", "client"),
    [
        (b"PROXY TCP6 2001:db8::7 ::1 4242 5672\r\n", "[2001:db8::7]:4242"),
        (b"PROXY TCP4 \x1b[2J 192.0.2.1 4242 5672\r\n", None),
        (b"PROXY UNKNOWN\r\n", None),
        (wire.PROXY_V2[:12] + b"\x20\0\0\0", None),
    ],
)
def test_other_proxy_headers(header, client):
    assert proxy_header.split(header + b"rest") == (client, b"rest")


@pytest.fixture
def haproxy(request, tmp_path):
    def start(target, options=""):
        port = free_port()
        config = Path(tmp_path, f"haproxy-{port}.cfg")
        config.write_text(
            "defaults\n mode tcp\n timeout connect 60s\n timeout client 300s\n"
            f" timeout server 300s\nlisten broker\n bind 127.0.0.1:{port} {options}\n"
            f" server one 127.0.0.1:{target} {'' if options else 'send-proxy-v2'}\n"
        )
        process = spawn([program("haproxy"), "-db", "-f", config], config.with_suffix(".log"))
        request.addfinalizer(lambda: kill_group(process))
        until(lambda: accepts(port), "HAProxy")
        return port

    return start


@pytest.mark.full
@pytest.mark.parametrize("from_start", [True, False])
def test_two_real_proxies_in_a_row(broker, from_start, haproxy, new_fleet, probe):
    inner = haproxy(broker.port, "accept-proxy")
    outer = haproxy(inner)
    fleet = new_fleet(broker.url.replace(f":{broker.port}/", f":{outer}/"))
    if not from_start:
        fleet.start()
    legs = f"host 127.0.0.1 and (tcp port {inner} or tcp port {outer})"
    with Capture(broker.port, probe.folder / "c.pcap", also=legs) as path:
        if from_start:
            fleet.start()
        fleet.story()
    report = probe.json("report", path)
    assert counts(report) == fleet.truth()
    assert (report["totals"]["commands"], report["totals"]["gaps"]) == (9, 0)
    assert not alarms(report)
    assert sum("is a proxy for" in note for note in report["notes"]) == 2
    assert "twice" not in str(report["notes"])


@pytest.mark.full
def test_two_workers_with_one_name_behind_a_real_proxy(redis, new_fleet, probe, request):
    port = free_port()
    ends = (f"TCP-LISTEN:{port},bind=127.0.0.1,fork", f"TCP:127.0.0.1:{redis.port}")
    socat = spawn([program("socat"), *ends], probe.folder / "socat.log")
    request.addfinalizer(lambda: kill_group(socat))
    until(lambda: accepts(port), "socat")
    # On RabbitMQ a mailbox is exclusive, and the second worker would not start.
    fleet = new_fleet(f"redis://127.0.0.1:{port}/0")
    with Capture(
        redis.port, probe.folder / "c.pcap", also=f"host 127.0.0.1 and port {port}"
    ) as path:
        fleet.start(ALPHA, ALPHA, BETA)
        assert len(fleet.call("ping", limit=3)) == 3
    report = probe.json("report", path)
    assert report["totals"].items() >= {"commands": 1, "deliveries": 3, "replies": 3}.items()
    assert [s for id, s in alarms(report) if id == "duplicate-node-name"] == [ALPHA]


@pytest.mark.full
def test_a_redis_replica_is_not_a_second_publisher(redis, new_redis, new_fleet, probe):
    redis.client.config_set("repl-diskless-sync-delay", 0)
    replica = new_redis(f"replicaof 127.0.0.1 {redis.port}")
    until(lambda: replica.client.info()["master_link_status"] == "up", "the replica")
    fleet = new_fleet(redis.url).start()
    with Capture(redis.port, probe.folder / "c.pcap") as path:
        fleet.story()
        redis.client.set("the end", 1)
        assert redis.client.wait(1, 60_000) == 1
    report = probe.json("report", path)
    assert counts(report) == fleet.truth() and report["totals"]["commands"] == 9
    assert report["capture"]["protocols"]["replication"]["connections"] == 1

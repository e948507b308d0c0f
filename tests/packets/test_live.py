"""Captures of real fleets, made here, against what their workers counted."""

import contextlib
import os
import subprocess

import amqp
import pytest

from ..support.capture import Capture
from ..support.fleet import ALPHA, BETA
from ..support.marks import both_rabbits
from ..support.probe import counts
from ..support.waiting import missing


@both_rabbits
def test_taps_do_not_count_and_a_direct_ping_is_one_delivery(vhost, new_fleet, probe):
    vhost.trace()
    with Capture(vhost.port, probe.folder / "c.pcap", "any") as path:
        fleet = new_fleet(vhost.user(password="PLANTED"), control_exchange="a.b").start()
        tap = probe.listen(vhost.url, "--namespace", "a.b")
        fleet.story()
        probe("ping", BETA, "-b", vhost.url, "--namespace", "a.b")
        fleet.wait_for(BETA, "received", 10)
        tap.end()
    report = probe.json("report", path)
    assert counts(report) == fleet.truth()
    assert report["totals"].items() >= {"commands": 10, "deliveries": 28, "gaps": 0}.items()
    assert probe.json("report", path, "--namespace", "celery")["totals"]["commands"] == 0
    done = probe("decode", path, "--json", "-o", "c.jsonl")
    assert b"PLANTED" in path.read_bytes()
    assert "PLANTED" not in done.stdout + done.stderr + (probe.folder / "c.jsonl").read_text()
    assert probe.json("report", "c.jsonl") == report


@pytest.mark.parametrize("protocol", [2, 3])
def test_redis_midstream_with_a_db_and_a_prefix(redis, protocol, new_fleet, probe):
    options = {"global_keyprefix": "shop:", "protocol": protocol}
    fleet = new_fleet(redis.url[:-1] + "5", broker_transport_options=options).start()
    with Capture(redis.port, probe.folder / "c.pcap") as path:
        fleet.story()
    assert counts(probe.json("report", path)) == fleet.truth()


def test_a_live_interface(redis, new_fleet, probe):
    if os.geteuid():
        missing("the right to capture", "run the tests as root")
    fleet = new_fleet(redis.url).start()
    only = f"tcp port {redis.port}"
    live = probe.start("decode", "-i", "lo", "--filter", only, "-o", ...).wait_for("listening")
    fleet.story()
    assert counts(live.wait_for(" copy ", times=27, where="out").report()) == fleet.truth()
    assert "--filter" in probe.refuses("decode", "-i", "lo", "--filter", f"{only} and (")
    unprivileged = ["setpriv", "--bounding-set=-net_raw", "--inh-caps=-net_raw"]
    done = subprocess.run([*unprivileged, *live.process.args[:8]], capture_output=True, text=True)
    assert done.returncode == 2 and "CAP_NET_RAW" in done.stderr


def test_tls_points_to_listen(vhost, certificates, probe):
    port = vhost.server.tls_port
    query = (
        f"ssl_ca_certs={certificates}/ca.pem&ssl_certfile={certificates}/client.pem"
        f"&ssl_keyfile={certificates}/client.key"
    )
    with Capture(port, probe.folder / "c.pcap") as path:
        probe("ping", ALPHA, "-b", f"amqps://127.0.0.1:{port}/{vhost.name}?{query}", status=1)
    said = probe("report", path).stdout
    assert said.startswith("WARNING: Nothing could be checked")
    assert "TLS" in said and "probe listen" in said


def test_every_way_to_settle_a_delivery(rabbitmq, probe):
    vhost = rabbitmq("3").vhost()

    def consume(channel, queue, published, expected, **options):
        channel.queue_declare(queue)
        for _ in range(published):
            channel.basic_publish(amqp.Message(b"x" * 200_000), routing_key=queue)
        got = []
        channel.basic_consume(queue, callback=got.append, **options)
        while len(got) < expected:
            channel.connection.drain_events(timeout=30)
        return got

    with Capture(vhost.port, probe.folder / "c.pcap") as path, vhost.channel() as first:
        first.basic_qos(0, 5, False)
        got = consume(first, "mixed", 5, 5)
        shared = first.connection.channel()
        shared.basic_qos(0, 2, True)
        consume(shared, "shared", 4, 2)
        consume(first.connection.channel(), "unacked", 3, 3, no_ack=True)
        first.basic_ack(3, multiple=True)
        first.basic_reject(4, requeue=False)
        first.send_method(amqp.spec.Basic.Nack, "Lbb", (5, False, True))
        while len(got) < 6:
            first.connection.drain_events(timeout=30)
        with contextlib.suppress(amqp.PreconditionFailed):
            first.basic_ack(99)
            first.connection.drain_events(timeout=30)
    rows = {row["queue"]: row for row in probe.json("report", path)["consumers"]}
    mixed = {"prefetch_count": 5, "unacked_peak": 5, "acks": 3, "rejects": 1, "nacks": 1}
    assert rows["mixed"].items() >= (mixed | {"redeliveries": 1, "unacked": 0}).items()
    assert rows["mixed"]["closed"].startswith("406")
    assert (
        rows["shared"].items()
        >= {"prefetch_count": 2, "unacked_peak": 2, "ack_p50_s": None}.items()
    )
    assert rows["unacked"].items() >= {"no_ack": True, "deliveries": 3, "unacked_peak": 0}.items()

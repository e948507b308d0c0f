"""A broker, a network, a reader or a disk in trouble."""

import json
import os
import pickle
import resource
import signal
import subprocess
import threading
import zlib

import pytest

from ..support import raw
from ..support.brokers import RabbitMQ
from ..support.fleet import ALPHA
from ..support.marks import both_rabbits
from ..support.waiting import until


@pytest.fixture
def bare(broker):
    """A broker with the control exchange and no worker."""
    if broker.url.startswith("amqp"):
        raw.declare(broker)
    return broker


def send(broker, count=1, method="ping", **arguments):
    with raw.publisher(broker) as publish:
        for _ in range(count):
            publish(raw.body(method, "celery@none", **arguments))


@pytest.mark.parametrize("fault", ["cut", pytest.param("mute", marks=pytest.mark.full)])
def test_a_lost_connection_is_a_gap_and_the_tap_resumes(bare, fault, new_proxy, probe):
    proxy = new_proxy(bare.port)
    tap = probe.listen(proxy.url(bare))
    send(bare)
    tap.wait_for(" cast ", where="out")
    getattr(proxy, fault)()
    tap.wait_for("gap: lost the broker").wait_for("Every command is visible", times=2)
    send(bare)
    assert tap.report()["totals"].items() >= {"commands": 2, "gaps": 1}.items()


def test_a_tap_says_once_why_it_cannot_reconnect(new_redis, probe):
    redis = new_redis()
    url = redis.user("+@all ~* &*", password="PLANTED")
    tap = probe.listen(url)
    user = url[8:].partition(":")[0]
    redis.client.execute_command("ACL", "SETUSER", user, "resetpass", ">other")
    redis.client.client_kill_filter(user=user)
    tap.wait_for("refused the login")
    until(lambda: redis.client.acl_log()[0]["count"] > 1, "another try")
    redis.client.execute_command("ACL", "SETUSER", user, ">PLANTED")
    tap.wait_for("Every command is visible", times=2)
    assert tap.err.count("refused the login") == 1 and "PLANTED" not in tap.err


def test_the_gap_is_recorded_even_if_the_tap_never_reconnects(bare, new_proxy, probe):
    proxy = new_proxy(bare.port)
    tap = probe.listen(proxy.url(bare))
    proxy.refusing = True
    proxy.cut()
    tap.wait_for('"kind":"gap"', where="recording")
    assert tap.report()["totals"]["gaps"] == 1


@pytest.mark.full
@pytest.mark.parametrize("major", ["3", "4"])
def test_a_restart_of_rabbitmq_turns_tracing_off(major, request, tmp_path_factory, probe):
    server = RabbitMQ(major, tmp_path_factory.mktemp("rabbitmq"))
    request.addfinalizer(server.stop)
    vhost = server.vhost()
    raw.declare(vhost)
    vhost.trace()
    tap = probe.listen(vhost.url).wait_for("Deliveries are observed")
    server.restart()
    raw.declare(vhost)
    tap.wait_for("Tracing is off")
    send(vhost)
    report = tap.report()
    assert report["totals"]["commands"] == 1 and report["totals"]["gaps"] >= 1
    assert report["coverage"]["replies"] != "complete"


def test_a_broker_that_stalls_under_a_flood_is_no_gap(vhost, probe):
    raw.declare(vhost)
    tap = probe.listen(vhost.url, "--quiet", "--count", 300)
    resume = threading.Timer(2.5, os.kill, [vhost.server.pid, signal.SIGCONT])
    with raw.publisher(vhost) as publish:
        os.kill(vhost.server.pid, signal.SIGSTOP)
        resume.start()
        for _ in range(300):
            publish(raw.body("ping", "celery@none", padding="x" * 10_000))
    assert tap.end(None).report()["totals"].items() >= {"commands": 300, "gaps": 0}.items()


def test_a_restart_of_redis(redis, probe):
    tap = probe.listen(redis.url, "--monitor")
    redis.restart()
    tap.wait_for("Every command is visible", times=2)
    send(redis)
    assert tap.report()["totals"].items() >= {"commands": 1, "gaps": 1}.items()


@both_rabbits
def test_the_exchange_is_deleted_and_declared_again(vhost, probe):
    raw.declare(vhost)
    tap = probe.listen(vhost.url)
    with vhost.channel() as channel:
        channel.exchange_delete("celery.pidbox")
        channel.exchange_declare("celery.pidbox", "fanout", auto_delete=False)
    until(lambda: send(vhost) or "gap: the exchange" in tap.err, "the gap")
    until(lambda: send(vhost, method="after") or " after " in tap.out, "the tap to resume")
    assert tap.report()["totals"]["gaps"] == 1


@both_rabbits
@pytest.mark.parametrize(
    ("size", "count", "limit"),
    [(10_000, 12_000, 100e6), pytest.param(2_000_000, 150, 200e6, marks=pytest.mark.full)],
)
def test_a_stopped_tap_costs_rabbitmq_little(vhost, size, count, limit, new_fleet, probe):
    raw.declare(vhost)
    tap = probe.listen(vhost.url, "--quiet")
    tap.send(signal.SIGSTOP)
    send(vhost, count, padding="x" * size)
    listing = vhost.server.ctl(
        "list_queues", "-p", vhost.name, "name", "message_bytes", "--formatter", "json"
    )
    held = sum(queue["message_bytes"] for queue in json.loads(listing))
    assert 50e6 < held < limit
    assert new_fleet(vhost.url).start(ALPHA).call("ping") == [{ALPHA: {"ok": "pong"}}]
    tap.send(signal.SIGCONT)
    totals = tap.report()["totals"]
    assert totals["gaps"] >= 1 and totals["commands"] < count


@pytest.mark.parametrize("flags", [(), ("--monitor",)])
def test_a_stopped_tap_costs_redis_little(redis, flags, new_fleet, probe):
    tap = probe.listen(redis.url, "--quiet", *flags)
    tap.send(signal.SIGSTOP)
    send(redis, 10_000, padding="x" * 10_000)
    assert 20e6 < redis.client.info()["used_memory_peak"] < 50e6
    assert new_fleet(redis.url).start(ALPHA).call("ping") == [{ALPHA: {"ok": "pong"}}]
    tap.send(signal.SIGCONT)
    assert tap.report()["totals"]["gaps"] >= 1


def test_a_blocked_reader_stops_neither_the_tap_nor_the_recording(vhost, probe):
    raw.declare(vhost)
    tap = probe.listen(vhost.url, "--json", "--no-strict-mask", stdout=subprocess.PIPE)
    send(vhost, 5000, padding="x" * 2000)
    tap.wait_for('"kind":"command"', times=5000, where="recording")
    tap.end(signal.SIGTERM).process.stdout.close()
    assert "could not be printed while the output was blocked" in tap.err
    assert tap.report()["totals"].items() >= {"commands": 5000, "gaps": 0}.items()


def test_a_reader_that_leaves_ends_the_tap_quietly(redis, probe):
    tap = probe.start("listen", "-b", redis.url, stdout=subprocess.PIPE).wait_for("listening")
    tap.process.stdout.close()
    send(redis)
    assert "Error" not in tap.end(None).err


def test_a_full_disk_is_an_error_and_the_file_opens(redis, probe):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    tap = probe.listen(redis.url, "--quiet", preexec_fn=small_disk)
    send(redis, 500)
    assert "cannot write" in tap.end(None, status=2).err
    assert 20 < tap.report()["totals"]["commands"] < 500
    assert "No space left" in probe.refuses("listen", "-b", redis.url, "-o", "/dev/full")


def test_a_long_recording_is_rotated_and_read_as_one(redis, probe):
    whole, last = (
        probe.listen(redis.url, "--rotate", "20kB", *keep) for keep in ((), ("--keep", 3))
    )
    send(redis, 600)
    parts = [sorted(probe.folder.glob(f"{tap.end().recording.name}*")) for tap in (whole, last)]
    assert len(parts[0]) > 5 and len(parts[1]) == 3
    subprocess.run(["gzip", parts[0][2]], check=True)
    report = probe.json("report", *probe.folder.glob(f"{whole.recording.name}*"))
    assert (report["totals"]["commands"], report["totals"]["gaps"]) == (600, 0)
    assert "parts before it" in probe("report", *parts[1]).stdout


class Calls:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_hostile_bodies_are_counted_and_the_next_message_is_read(bare, probe):
    marker = probe.folder / "executed"
    swollen = []
    for _ in range(60):
        swollen = [swollen, swollen]
    unreadable = [
        (zlib.compress(b" " * 300_000_000), raw.JSON, {"compression": "application/x-gzip"}),
        (b"[" * 200_000, raw.JSON, {}),
        (pickle.dumps(Calls(str(marker))), raw.PICKLE, {}),
        (b'{"method": "\xff\xfe"}', raw.JSON, {}),
        (b'{"method": 5, "destination": 5}', raw.JSON, {}),
        (b"x", "text/\x1b[2J", {}),
    ]
    fields = ("arguments", "destination", "pattern", "matcher", "ticket", "reply_to")
    readable = [
        (
            pickle.dumps({"method": "a", "arguments": {"x": swollen, "y": Calls(str(marker))}}),
            raw.PICKLE,
            {},
        ),
        (
            json.dumps({"method": "b", "pattern": "(a|aa)+$", "matcher": "pcre"}).encode(),
            raw.JSON,
            {},
        ),
        (raw.body("c" * 5_000_000), raw.JSON, {}),
        (
            json.dumps({"method": "d", **dict.fromkeys(fields, 1.5)}).encode(),
            raw.JSON,
            {"clock": "x", "expires": [1]},
        ),
        (raw.body("\x1b]0;title\x07[red]", "\x1b[2J\u202e"), raw.JSON, {}),
        *((raw.body(f"method-{n}", f"worker-{n}"), raw.JSON, {}) for n in range(1000)),
        (raw.body("last"), raw.JSON, {}),
    ]
    tap = probe.listen(bare.url)
    with raw.publisher(bare) as publish:
        for body, content_type, headers in unreadable + readable:
            publish(body, content_type, **headers)
    tap.wait_for(" last ", where="out")
    with open(f"/proc/{tap.process.pid}/status") as status:
        assert next(int(line.split()[1]) for line in status if "VmHWM" in line) < 150_000
    totals = tap.report()["totals"]
    assert (totals["commands"], totals["undecoded"], totals["gaps"]) == (
        len(readable),
        len(unreadable),
        0,
    )
    assert not marker.exists()
    assert "\\x1b]0;title\\x07[red]" in tap.out
    assert (tap.out + tap.err).replace("\n", "").isprintable()

"""`probe listen` on real Redis servers, against what real workers counted."""

import json

import pytest

from ..support.fleet import ALPHA, BETA, GAMMA
from ..support.marks import celery_versions
from ..support.probe import alarms, counts, found
from ..support.waiting import free_port, until

LEAST_ACL = "resetchannels &/0.celery.pidbox +subscribe +ping"
FULL_ACL = (
    "resetchannels &/0.celery.pidbox &/0.celeryev/* %R~_kombu.binding.* %R~*.reply.celery.pidbox "
    "+subscribe +ping +smembers +sscan +llen +scan +select +pubsub|numpat +client|list +monitor"
)


@celery_versions
def test_with_monitor_every_count_is_exact(redis, version, new_fleet, probe):
    fleet = new_fleet(redis.url, version).start()
    tap = probe.listen(redis.user(FULL_ACL), "--monitor")
    fleet.story()
    report = tap.report()
    assert counts(report) == fleet.truth()
    assert report["totals"].items() >= {"commands": 9, "gaps": 0, "undecoded": 0}.items()
    assert (report["coverage"]["deliveries"], report["coverage"]["replies"]) == (
        "inferred",
        "complete",
    )
    assert alarms(report) == []


def test_without_monitor_replies_are_unknown(redis, new_fleet, probe):
    fleet = new_fleet(redis.url).start()
    tap = probe.listen(redis.url)
    fleet.story()
    report = tap.report()
    assert counts(report) == {name: row | {"replies": None} for name, row in fleet.truth().items()}
    assert (report["coverage"]["replies"], report["totals"]["replies"]) == ("none", None)
    assert "--monitor" in tap.err


def test_it_writes_nothing(redis, new_fleet, probe):
    new_fleet(redis.url).start().stop()

    def state():
        keys = {key: redis.client.dump(key) for key in redis.client.keys()}  # noqa: SIM118
        return keys, redis.client.info()["rdb_changes_since_last_save"]

    before = state()
    probe("listen", "-b", redis.url, "--monitor", "--duration", "0.5")
    assert before[0] and state() == before


def test_the_least_acl_and_a_refused_monitor(redis, new_fleet, probe):
    fleet = new_fleet(redis.url).start()
    tap = probe.listen(redis.user(LEAST_ACL), "--monitor")
    fleet.story()
    assert tap.report()["totals"].items() >= {"commands": 9, "deliveries": None, "gaps": 0}.items()
    assert "MONITOR was refused" in tap.err
    assert "Redis refused" in probe.refuses("listen", "-b", redis.user("+ping"))
    error = probe.refuses("listen", "-b", redis.url.replace("//", "//nobody:PLANTED@"))
    assert "refused the login" in error and "PLANTED" not in error


def test_a_killed_workers_binding_is_left_out(redis, new_fleet, probe):
    fleet = new_fleet(redis.url).start()
    fleet.workers.pop(GAMMA).kill()
    tap = probe.listen(redis.url, "--monitor")
    fleet.call("ping")
    fleet.wait_received(1)
    report = tap.report()
    assert counts(report) == fleet.truth()
    assert alarms(report) == []
    assert any(GAMMA in note and "may be too low" in note for note in report["notes"])


def test_another_db_prefix_and_namespace_are_found_and_reached(redis, new_fleet, probe):
    options, url = {"global_keyprefix": "shop:"}, redis.url[:-1] + "3"
    fleet = new_fleet(url, broker_transport_options=options, control_exchange="ops").start(
        ALPHA, BETA
    )
    lost = probe.listen(redis.url)
    flags = ("--transport-options", json.dumps(options), "--namespace", "ops")
    [finding] = found(lost.report(), "no-workers")
    assert f"-b {url} {flags[0]} '{flags[1]}' --namespace ops" in finding["summary"]

    taps = [
        probe.listen(url, *flags, "--monitor"),
        probe.listen(None, "-A", "fleet_app", "--monitor", env=fleet.env()),
    ]
    fleet.call("ping", ALPHA)
    fleet.wait_received(1)
    assert [counts(tap.report()) for tap in taps] == [fleet.truth()] * 2


def test_tls_and_a_unix_socket(new_redis, certificates, tmp_path_factory, new_fleet, probe):
    port, socket = free_port(), tmp_path_factory.mktemp("s") / "redis.sock"
    server = new_redis(
        f"unixsocket {socket}",
        f"tls-port {port}",
        f"tls-cert-file {certificates}/server.pem",
        f"tls-key-file {certificates}/server.key",
        f"tls-ca-cert-file {certificates}/ca.pem",
        "tls-auth-clients no",
    )
    fleet = new_fleet(server.url[:-1] + "2").start(ALPHA)
    tls = f"rediss://127.0.0.1:{port}/2"
    urls = (f"{tls}?ssl_ca_certs={certificates}/ca.pem", f"redis+socket://{socket}?virtual_host=2")
    taps = [probe.listen(url, "--monitor") for url in urls]
    fleet.call("ping")
    fleet.wait_received(1)
    assert [counts(tap.report()) for tap in taps] == [fleet.truth()] * 2
    assert "CERTIFICATE_VERIFY_FAILED" in probe.refuses("listen", "-b", tls)


@pytest.fixture
def sentinel(redis, new_redis):
    settings = (
        f"sentinel monitor main 127.0.0.1 {redis.port} 1",
        "sentinel down-after-milliseconds main 1000",
    )
    return new_redis(*settings, sentinel=True)


MASTER = {"master_name": "main"}


@pytest.mark.parametrize(
    ("version", "options"),
    [
        ("newest", {}),
        ("newest", {"sentinel_fanout_compat": True}),
        pytest.param("5.3", {}, marks=pytest.mark.full),
    ],
)
def test_sentinel(sentinel, version, options, new_fleet, probe):
    url = f"sentinel://127.0.0.1:{sentinel.port}/0"
    fleet = new_fleet(url, version, broker_transport_options=MASTER | options)
    # Only with this does the newest client reach workers that use the older spelling.
    fleet.settings["broker_transport_options"]["sentinel_fanout_compat"] = bool(
        options or version == "5.3"
    )
    fleet.start(ALPHA, BETA)
    flags = ("--transport-options", json.dumps(MASTER))
    tap = probe.listen(url, *flags, "--monitor")
    assert fleet.call("ping", ALPHA) == [{ALPHA: {"ok": "pong"}}]
    fleet.wait_received(1)
    assert tap.report()["totals"].items() >= {"commands": 1, "deliveries": 2, "replies": 1}.items()
    assert "pong" in probe("ping", BETA, "-b", url, *flags).stdout
    assert "master_name" in probe.refuses("listen", "-b", url)


@pytest.mark.full
def test_a_sentinel_failover_is_a_gap(redis, sentinel, new_redis, new_fleet, probe):
    replica = new_redis(f"replicaof 127.0.0.1 {redis.port}")
    tap = probe.listen(
        f"sentinel://127.0.0.1:{sentinel.port}/0", "--transport-options", json.dumps(MASTER)
    )
    until(
        lambda: any(
            r["master-link-status"] == "ok" for r in sentinel.client.sentinel_slaves("main")
        )
    )
    sentinel.client.sentinel_failover("main")
    tap.wait_for("gap: lost the broker").wait_for("Every command is visible", times=2)
    assert replica.client.pubsub_numsub("/0.celery.pidbox")[0][1] == 1
    new_fleet(replica.url).cast("ping")
    assert tap.report()["totals"].items() >= {"commands": 1, "gaps": 1}.items()

"""`probe listen` on real RabbitMQs, against what real workers counted."""

import json
import os
import signal
import stat
from contextlib import closing

import pytest

from pidbox_probe.brokers.rabbitmq import connection, reply_keys
from pidbox_probe.brokers.settings import from_url

from ..support import raw
from ..support.fleet import ALPHA, BETA, GAMMA, NAMES
from ..support.marks import both_rabbits, celery_versions
from ..support.probe import alarms, counts
from ..support.waiting import free_port, until

OWN = r"^pidbox-probe\."


def own_things(vhost):
    return {n for kind in ("queues", "exchanges") for n in vhost.names(kind) if "pidbox-probe" in n}


@pytest.mark.parametrize("vhost", ["3", "4"], indirect=True)
@celery_versions
def test_with_tracing_every_count_is_exact(vhost, version, new_fleet, probe):
    vhost.trace()
    fleet = new_fleet(vhost.url, version).start()
    tap = probe.listen(vhost.url)
    fleet.story()
    for _ in range(40):
        assert fleet.call("ping", BETA) == [{BETA: {"ok": "pong"}}]
    fleet.wait_received(49)
    report = tap.report()
    truth = fleet.truth()

    assert counts(report) == truth
    sums = {word: sum(row[word] for row in truth.values()) for word in truth[ALPHA]}
    assert (
        report["totals"].items()
        >= {
            "commands": 49,
            "deliveries": sums["received"],
            "discarded": sums["received"] - sums["handled"],
            "replies": sums["replies"],
            "undecoded": 0,
            "gaps": 0,
        }.items()
    )
    assert report["methods"]["revoke"]["commands"] == 2
    assert (report["coverage"]["deliveries"], report["coverage"]["replies"]) == (
        "observed",
        "complete",
    )
    assert list(report["senders"]) == ["guest@127.0.0.1"]
    assert alarms(report) == []
    assert tap.out.endswith(probe("report", tap.recording).stdout)
    assert f"to {ALPHA}; also reached {BETA}, {GAMMA}" in tap.out
    assert f"probe report {tap.recording}" in tap.err


@both_rabbits
def test_without_tracing_it_infers_and_says_so(vhost, new_fleet, probe):
    fleet = new_fleet(vhost.url).start()
    tap = probe.listen(vhost.url)
    fleet.story()
    report = tap.report()

    assert (report["coverage"]["deliveries"], report["coverage"]["replies"]) == (
        "inferred",
        "partial",
    )
    for name, row in fleet.truth().items():
        seen = counts(report)[name]
        assert (seen["received"], seen["handled"]) == (row["received"], row["handled"])
        assert seen["replies"] <= row["replies"]
    assert report["totals"]["commands"] == 9
    assert alarms(report) == []
    assert f"rabbitmqctl trace_on -p {vhost.name}" in tap.err
    assert not vhost.server.api(f"vhosts/{vhost.path}")["tracing"]


def test_with_no_roster_deliveries_are_unknown(vhost, new_fleet, probe):
    fleet = new_fleet(vhost.url).start(flags=["--without-heartbeat", "--without-gossip"])
    tap = probe.listen(vhost.url)
    fleet.call("ping")
    report = tap.report()
    assert report["coverage"]["deliveries"] == "unknown"
    assert (report["totals"]["commands"], report["totals"]["deliveries"]) == (1, None)


def test_tracing_switched_on_and_off_meanwhile(vhost, new_fleet, probe):
    fleet = new_fleet(vhost.url).start()
    tap = probe.listen(vhost.url)
    vhost.trace()
    fleet.call("ping")
    tap.wait_for("Deliveries are observed")
    vhost.trace(on=False)
    fleet.call("ping")
    tap.wait_for("Tracing is off", times=2)
    report = tap.report()
    assert (report["totals"]["commands"], report["totals"]["deliveries"]) == (2, 6)
    assert report["coverage"]["deliveries"] == "inferred"


def test_the_event_exchange_shows_replies_in_the_default_vhost(rabbitmq, new_fleet, probe):
    url = f"pyamqp://127.0.0.1:{rabbitmq('3').port}//"
    fleet = new_fleet(url).start(ALPHA)
    tap = probe.listen(url)
    tap.wait_for("Every command is visible")

    def a_reply_was_seen():
        assert fleet.call("ping", ALPHA) == [{ALPHA: {"ok": "pong"}}]
        return " reply " in tap.out

    until(a_reply_was_seen)
    report = tap.report()
    assert "queue events" in report["coverage"]["sources"]
    assert 0 < report["totals"]["replies"] <= fleet.truth()[ALPHA]["replies"]


def test_a_new_reply_key_takes_the_place_of_the_oldest(vhost, monkeypatch):
    monkeypatch.setattr(reply_keys, "MAX_KEYS", 2)
    with closing(connection.connect(from_url(vhost.url), 30)) as link:
        link.attempt("queue_declare", "q", exclusive=True)
        keys = reply_keys.ReplyKeys(link, "q", "amq.direct")
        for key in "abac":
            keys.bind(key, 0, 1)

        def bound():
            link.pump(0.05)
            rows = vhost.server.api(f"bindings/{vhost.path}/e/amq.direct/q/q")
            return {row["routing_key"] for row in rows}

        until(lambda: bound() == {"a", "c"}, "the oldest key to be unbound")


def test_workers_of_another_namespace_are_not_counted(vhost, new_fleet, probe):
    ours = new_fleet(vhost.url, control_exchange="my.app").start(ALPHA, BETA)
    theirs = new_fleet(vhost.url).start(GAMMA)
    tap = probe.listen(
        None, "--namespace", "my.app", env={**os.environ, "CELERY_BROKER_URL": vhost.url}
    )
    theirs.call("ping")
    ours.call("ping", ALPHA)
    report = tap.report()
    assert (report["totals"]["commands"], report["totals"]["deliveries"]) == (1, 2)
    assert (list(report["workers"]), report["outsiders"]) == ([ALPHA, BETA], [GAMMA])


@pytest.mark.parametrize(
    ("serializer", "compression"), [("msgpack", None), ("pickle", "zlib"), ("json", "bzip2")]
)
def test_other_serializers(vhost, new_fleet, probe, serializer, compression):
    vhost.trace()
    fleet = new_fleet(vhost.url, task_serializer=serializer, accept_content=[serializer]).start(
        ALPHA, BETA
    )
    tap = probe.listen(vhost.url)
    fleet.call("stats", ALPHA)
    with fleet.client() as app, app.producer_or_acquire() as producer:
        body = {"method": "ping", "arguments": {}, "destination": [BETA]}
        producer.publish(
            body, exchange="celery.pidbox", serializer=serializer, compression=compression
        )
    fleet.wait_received(2)
    report = tap.report()
    assert counts(report) == fleet.truth()
    assert report["workers"][ALPHA]["concurrency"] == 1


@both_rabbits
def test_a_killed_tap_leaves_nothing_and_its_recording_opens(vhost, new_fleet, probe):
    fleet = new_fleet(vhost.url).start()
    tap = probe.listen(vhost.url)
    assert own_things(vhost)
    fleet.story()
    tap.wait_for(" cast ", times=2, where="out")
    tap.end(signal.SIGKILL, status=-signal.SIGKILL)
    until(lambda: not own_things(vhost), "the tap's queues to go")
    assert tap.report()["totals"]["commands"] == 9
    assert stat.S_IMODE(tap.recording.stat().st_mode) == 0o600


def test_it_waits_for_the_exchange_and_never_declares_it(vhost, new_fleet, probe):
    tap = probe.listen(vhost.url).wait_for("does not exist")
    assert not {name for name in vhost.names("exchanges") if "celery" in name}
    fleet = new_fleet(vhost.url).start(ALPHA)
    tap.wait_for("Every command is visible")
    fleet.call("ping")
    assert tap.report()["totals"]["commands"] == 1


def test_no_planted_secret_reaches_any_output(vhost, new_fleet, probe):
    vhost.trace()
    settings = {
        "sentry_dsn": "https://PLANTED1@sentry.example/1",
        "result_backend_transport_options": {"hosts": ["redis://:PLANTED2@db/0"]},
        "broker_transport_options": {"vault_token": "PLANTED3"},
    }
    fleet = new_fleet(vhost.url, **settings).start(ALPHA, pool="threads")
    url = vhost.user(password="PLANTED4/#@ ;")
    taps = [probe.listen(url), probe.listen(url, "--json")]
    fleet.hold(2, "PLANTED5", kwargs={"note": "PLANTED6"})
    fleet.wait_for(ALPHA, "taken", 2)
    methods = ("conf", "report", "stats", "active", "reserved")
    sent = json.dumps([fleet.call(method) for method in methods])
    assert all(f"PLANTED{n}" in sent for n in (2, 3, 5, 6))
    written = "".join(tap.end().out + tap.err + tap.recording.read_text() for tap in taps)
    written += probe("report", taps[0].recording, "--json", "--html", "page.html").stdout
    written += probe("export", taps[0].recording, "--table", "replies", "-o", "-").stdout
    assert taps[0].report()["totals"]["replies"] == len(methods)
    assert "PLANTED" not in written + (probe.folder / "page.html").read_text()


def test_ways_to_end_and_to_filter(vhost, new_fleet, probe):
    vhost.trace()
    fleet = new_fleet(vhost.url).start()
    counted = probe.listen(vhost.url, "--count", 2)
    filtered = probe.listen(vhost.url, "--json", "--method", "stats", "--worker", "*beta")
    fleet.story()

    assert counted.end(None).report()["totals"].items() >= {"commands": 2, "replies": 4}.items()
    lines = [json.loads(line) for line in filtered.end(signal.SIGTERM).out.splitlines()]
    assert [(line["kind"], line["method"]) for line in lines] == [
        ("command", "stats"),
        ("reply", "stats"),
    ]
    assert (lines[0]["received_by"], lines[0]["handled_by"]) == (list(NAMES), [ALPHA, BETA])
    assert "8 of 9 commands named a destination" in filtered.err
    assert "0 commands were seen" in probe("listen", "-b", vhost.url, "--duration", "0.2").stdout


def test_a_failover_list_skips_a_dead_broker(vhost, probe):
    raw.declare(vhost)
    tap = probe.listen(f"amqp://127.0.0.1:{free_port()}//;{vhost.url}")
    assert f"127.0.0.1:{vhost.port}/{vhost.name}" in tap.end().err


@both_rabbits
def test_the_least_permissions(vhost, new_fleet, probe):
    """Those of docs/brokers.md."""
    fleet = new_fleet(vhost.url).start()
    tap = probe.listen(vhost.user(OWN, OWN, OWN + r"|^celery\.pidbox$"))
    fleet.story()
    assert (
        tap.report()["totals"].items()
        >= {"commands": 9, "replies": None, "deliveries": None}.items()
    )

    vhost.trace()
    fleet.forget()
    read = OWN + r"|^(reply\.)?celery\.pidbox$|^celeryev$|^amq\.rabbitmq\.(trace|event)$"
    tap = probe.listen(vhost.user(OWN, OWN + r"|@.*\.celery\.pidbox$", read))
    fleet.story()
    assert counts(tap.report()) == fleet.truth()

    assert "needs configure, write and read" in probe.refuses(
        "listen", "-b", vhost.user("", "", ".*")
    )


def test_tls_with_a_private_ca_and_a_client_certificate(vhost, certificates, new_fleet, probe):
    fleet = new_fleet(vhost.url).start(ALPHA)
    url = f"amqps://127.0.0.1:{vhost.server.tls_port}/{vhost.name}"
    files = {"ca_certs": "ca.pem", "certfile": "client.pem", "keyfile": "client.key"}
    files = {key: str(certificates / name) for key, name in files.items()}
    query = "&".join(f"ssl_{key}={path}" for key, path in files.items())
    (probe.folder / "proj.py").write_text(
        f"from celery import Celery\napp = Celery(broker={url!r})\n"
        f"app.conf.broker_use_ssl = {files!r}"
    )
    taps = [probe.listen(f"{url}?{query}"), probe.listen(None, "-A", "proj")]
    fleet.call("ping")
    assert [tap.report()["totals"]["commands"] for tap in taps] == [1, 1]
    assert "CERTIFICATE_VERIFY_FAILED" in probe.refuses("listen", "-b", url)
    assert (
        "certificate"
        in probe.refuses("listen", "-b", f"{url}?ssl_ca_certs={files['ca_certs']}").lower()
    )


def test_a_wrong_login_or_vhost_is_named(vhost, probe):
    kept = probe.folder / "kept.jsonl"
    kept.write_text("precious")
    wrong = vhost.url.replace(":guest@", ":PLANTED@")
    error = probe.refuses("listen", "-b", wrong, "-o", kept, "--force")
    assert "refused the login" in error and "PLANTED" not in error
    assert kept.read_text() == "precious"
    assert "has no vhost" in probe.refuses("listen", "-b", vhost.url + "x")
    assert "connect" in probe.refuses("listen", "-b", f"redis://127.0.0.1:{vhost.port}/0")

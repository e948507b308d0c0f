"""Redis's transport option `sep`. A reply binding with the wrong one stops the workers."""

import json

import pytest

from pidbox_probe.protocol import names

from ..inquiry.rights import PING_UNCHECKED
from ..support.capture import Capture
from ..support.fleet import ALPHA, BETA
from ..support.probe import alarms, found
from .checks import assert_unharmed, run_every_command

COLON = {"sep": ":", "priority_steps": list(range(10))}
MAILBOXES = "_kombu.binding.celery.pidbox"
REPLIES = "_kombu.binding.reply.celery.pidbox"
SENDERS = (("ping", ALPHA), ("prove",), ("doctor",))


def bind(redis, worker, separator):
    redis.client.sadd(MAILBOXES, f"{separator}{separator}{worker}.celery.pidbox")


def writes(redis):
    calls = redis.client.info("commandstats")
    return {name for name in ("sadd", "srem", "del", "publish") if f"cmdstat_{name}" in calls}


def recorded(path, kind):
    lines = map(json.loads, path.read_text().splitlines())
    return [line for line in lines if line.get("kind") == kind]


@pytest.mark.parametrize("separator", ["\x06\x16", ":", "::", "|", "__sep__"])
def test_a_binding_shows_its_separator(separator):
    mailbox = "w@a.b.celery.pidbox"
    assert names.split_mailbox_binding(separator * 2 + mailbox) == (separator, mailbox)
    queue = "0a-0a.reply.celery.pidbox"
    assert names.split_reply_binding(f"0a-0a{separator * 2}{queue}") == (separator, queue)


@pytest.mark.parametrize(
    ("version", "with_app"),
    [
        ("newest", False),
        pytest.param("newest", True, marks=pytest.mark.full),
        pytest.param("5.3", False, marks=pytest.mark.full),
        pytest.param("5.3", True, marks=pytest.mark.full),
    ],
)
def test_it_is_learnt(redis, version, with_app, new_fleet, probe):
    fleet = new_fleet(redis.url, version, broker_transport_options=COLON)
    with Capture(redis.port, probe.folder / "start.pcap") as start:
        fleet.start(ALPHA, BETA)
    probe("decode", start, "-o", "start.jsonl")
    mailboxes = recorded(probe.folder / "start.jsonl", "mailbox")
    assert {mailbox["worker"] for mailbox in mailboxes} == {ALPHA, BETA}

    where = ("-A", "fleet_app") if with_app else ()
    reports = run_every_command(probe, redis, fleet, *where, env=fleet.env())
    for report in (reports.listen, reports.doctor):
        assert (set(report["workers"]), alarms(report)) == ({ALPHA, BETA}, [])
    assert recorded(probe.running[0].recording, "bindings")[0]["separator"] == ":"
    assert not [member for member in redis.client.smembers(REPLIES) if b"pidbox-probe" in member]
    assert not any("ValueError" in worker.log.read_text() for worker in fleet.started)


@pytest.mark.full
def test_the_binding_of_a_killed_ping_does_no_harm(redis, new_fleet, probe):
    fleet = new_fleet(redis.url, "5.3", broker_transport_options=COLON).start(ALPHA)
    waiting = probe.start("ping", "celery@x", "-b", redis.url, "-t", 99)
    fleet.wait_received(1)
    waiting.process.kill()
    assert redis.client.scard(REPLIES) == 1
    assert_unharmed(fleet)


def test_an_option_that_disagrees_writes_nothing(redis, probe):
    bind(redis, ALPHA, ":")
    redis.client.config_resetstat()
    flags = ("-b", redis.url, "--transport-options", '{"sep": "|"}')
    for command in SENDERS:
        assert 'sep is "|", but the workers\' bindings use ":"' in probe.refuses(*command, *flags)
    assert writes(redis) == set()


def test_bindings_that_disagree_write_nothing(redis, probe):
    bind(redis, ALPHA, ":")
    bind(redis, BETA, "|")
    redis.client.config_resetstat()
    assert f'":" for {ALPHA}; "|" for {BETA}' in probe.refuses("ping", ALPHA, "-b", redis.url)
    assert writes(redis) == set()


def test_a_separator_that_is_part_of_our_name_writes_nothing(redis, probe):
    bind(redis, ALPHA, "-")
    redis.client.config_resetstat()
    assert "occurs in the name" in probe.refuses("ping", ALPHA, "-b", redis.url)
    assert writes(redis) == set()


def test_no_worker_is_made_to_reply_past_a_binding_that_it_cannot_split(redis, probe):
    bind(redis, ALPHA, ":")
    redis.client.sadd(REPLIES, "k\x06\x16\x06\x16k.reply.celery.pidbox")
    redis.client.config_resetstat()
    remedy = rf"SREM {REPLIES} $'k\x06\x16\x06\x16k.reply.celery.pidbox'"
    assert remedy in probe.refuses("ping", ALPHA, "-b", redis.url)
    assert writes(redis) == set()


def test_with_no_binding_nothing_is_written(redis, probe):
    why = "no worker's binding"
    assert why in probe("ping", ALPHA, "-b", redis.url, "-t", 999, status=1).stderr
    assert why in probe("prove", "-b", redis.url, status=1).stdout
    report = probe.doctor(redis.url, "-t", 0.5)
    assert found(report, "no-workers") and why in json.dumps(report)
    assert report["totals"]["commands"] == 0
    assert writes(redis) == set()


def test_a_user_that_may_not_read_the_bindings_is_warned(redis, new_fleet, probe):
    new_fleet(redis.url, broker_transport_options=COLON).start(ALPHA)
    url = redis.user(PING_UNCHECKED)
    done = probe("ping", ALPHA, "-b", url, "--transport-options", json.dumps(COLON))
    assert "pong" in done.stdout and '":" was used unchecked' in done.stderr

    redis.client.execute_command("ACL", "SETUSER", url[8:].split(":")[0], *done.stderr.split()[-2:])
    assert probe("ping", ALPHA, "-b", url).stderr == ""


@pytest.mark.full
def test_leaked_replies_carry_their_separator(redis, probe):
    redis.client.sadd(REPLIES, "k::k.reply.celery.pidbox")
    redis.client.lpush("k.reply.celery.pidbox", "unread")
    tap = probe.listen(redis.url).wait_for("leaked_replies", where="recording").end()
    [leaked] = recorded(tap.recording, "leaked_replies")
    assert (leaked["names"], leaked["separator"]) == (["k.reply.celery.pidbox"], ":")


@pytest.mark.full
def test_priority_steps_without_0_move_the_replies(redis, new_fleet, probe):
    options = {"sep": ":", "priority_steps": [1, 5]}
    fleet = new_fleet(redis.url, broker_transport_options=options).start(ALPHA)
    assert "pong" in probe("ping", ALPHA, "-A", "fleet_app", env=fleet.env()).stdout
    refusal = probe.refuses("listen", "-A", "fleet_app", "--monitor", env=fleet.env())
    assert "priority_steps" in refusal


@pytest.mark.full
def test_a_lesson_beside_the_fleet_leaves_it_alone(redis, new_fleet, probe):
    fleet = new_fleet(redis.url, "5.3", broker_transport_options=COLON).start(ALPHA)
    before = set(redis.client.keys())
    probe("demo", "-b", redis.url, env={"CELERY_BROKER_READ_URL": redis.url})
    assert {key for key in redis.client.keys("*") if b"unacked" not in key} <= before
    assert fleet.truth()[ALPHA]["received"] == 0
    assert_unharmed(fleet)

import os
import re
import signal
import subprocess

import pytest

from ..support.brokers import everything_on
from ..support.marks import only_in_full
from ..support.probe import counts
from ..support.waiting import until
from .conftest import processes

OUTCOMES = {
    "fanout": ["3 received it, and 1 answered: celery@alpha", "routing key ''"],
    "replies": ["2 replies carried this one", "ping celery@nobody: None", "did answer"],
    "liveness": ["4 pings made 16 deliveries"],
    "gossip": ["2 heartbeats made 4 del", "4 heartbeats made 16 del", "4 heartbeats made 0 del"],
    "mingle": ["2 peers each sent their whole list of 2,000 revoked ids"],
    "prefetch": ["1 active, 4 reserved, 1 ready", "1 active, 0 reserved, 5 ready"],
    "stuck": ["2 of 2 passed", "celery@alpha is not-consuming", "celery@beta passes, since a rate"],
    "revoke": [
        "ids in memory: celery@alpha, celery@beta.",
        "received it, and discarded it",
        "know of the revoke: celery@alpha, celery@beta, celery@gamma.",
        "celery@delta ran it",
    ],
}


def check(lesson, output):
    said = " ".join(output.split())
    assert [outcome for outcome in OUTCOMES[lesson] if outcome not in said] == []


def lessons(*quick):
    return [*quick, *only_in_full(*(name for name in OUTCOMES if name not in quick))]


@pytest.mark.parametrize("lesson", lessons("fanout", "replies", "stuck", "revoke"))
def test_a_lesson_on_the_embedded_broker(lesson, env, probe):
    assert lesson in probe("demo", "--list").stdout
    check(lesson, probe("demo", lesson, env=env).stdout)
    assert (processes(env), [path.name for path in probe.folder.rglob("*")]) == ([], ["temp"])


@pytest.mark.parametrize("lesson", lessons("liveness"))
def test_a_lesson_on_a_real_broker_leaves_it_as_it_was(lesson, broker, new_fleet, probe):
    is_redis = broker.url.startswith("redis")
    new_fleet(broker.url).hold(2)

    before = everything_on(broker)
    output = probe("demo", lesson, "-b", broker.url).stdout
    check(lesson, output)
    assert ("4 pings made 4 deliveries" in output) == (lesson == "liveness" and not is_redis)
    until(lambda: everything_on(broker) == before, "the lesson's names to go", timeout=10)
    assert broker.ready("celery") == 2


@pytest.mark.full
def test_the_lesson_on_tasks_that_run_twice(broker, probe):
    said = " ".join(probe("demo", "twice", "-b", broker.url).stdout.split())
    by_timeout = ["2"] if broker.url.startswith("redis") else []
    assert re.findall(r"It started (\d)", said) == ["1", "2", *by_timeout]


@pytest.mark.full
def test_without_a_broker_that_lesson_says_how_to_get_one_for_its_last_part(probe):
    said = " ".join(probe("demo", "twice").stdout.split())
    assert re.findall(r"It started (\d)", said) == ["1", "2"] and "`redis-server`" in said


def test_it_ignores_the_environments_broker_and_records(redis, new_fleet, probe):
    new_fleet(redis.url).hold(1)
    connections = redis.client.info()["total_connections_received"]
    variables = dict.fromkeys(
        ("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_RESULT_BACKEND"), redis.url
    )
    probe("demo", "-o", "demo.jsonl", env=variables)
    assert (redis.ready("celery"), redis.client.info()["total_connections_received"]) == (
        1,
        connections,
    )
    bystander = {"received": 1, "handled": 0, "replies": 0}
    assert counts(probe.json("report", "demo.jsonl")) == {
        "celery@alpha": {"received": 1, "handled": 1, "replies": 1},
        "celery@beta": bystander,
        "celery@gamma": bystander,
    }


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_class_leaves_no_worker(number, env, probe):
    run = probe.start("demo", "--step", env=env, stdin=subprocess.PIPE).wait_for("[Enter]")
    assert len(processes(env)) == 4 and "received by" not in run.out
    run.end(number, status=-number if number == signal.SIGKILL else 130).process.stdin.close()
    until(lambda: not processes(env), "the workers to end")
    assert number == signal.SIGKILL or os.listdir(env["TMPDIR"]) == []

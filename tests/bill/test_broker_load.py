"""The broker's units, from made-up counts. test_broker_totals.py has real brokers."""

import pytest

from pidbox_probe.advice.spelling import spelled
from pidbox_probe.events import BrokerCounts, Stack, Usage
from pidbox_probe.reports.broker_load import broker_load
from pidbox_probe.reports.verdict import verdict

from ..advice.scenes import gossiping, seen_on
from ..support.made import FLEET, T0, command, heartbeats
from ..support.probe import SAMPLES, shared


def counts(commands, pops):
    total = Usage(10 * commands, 50_000, 0)
    return [
        BrokerCounts(T0 + t, "INFO", 10, total, Usage(20, 900, 0), 30, 3, pops=10 * pops)
        for t in (10, 20, 30)
    ]


def lines_of(*more, workers=(("prefork", "5.7.0"),) * 2):
    load = broker_load(seen_on("redis", [*gossiping(*workers), *more]).snapshot)
    return load, {line.cause: line for line in load.lines}


def test_a_cache_is_unexplained_and_changes_no_other_line():
    _, alone = lines_of(*counts(6, 2))
    load, beside = lines_of(*counts(106, 2))
    rise = beside.pop("unexplained").commands_per_s - alone.pop("unexplained").commands_per_s
    assert rise == pytest.approx(100) and beside == alone
    assert sum(line.commands_per_s for line in load.lines) == pytest.approx(106, abs=0.01)
    assert load.explained_share < 0.1 and beside["probe"].commands_per_s == 2


def test_another_dbs_polling_is_not_ours():
    assert lines_of(*counts(60, 50))[1]["queue-polling"].commands_per_s < 2.2


def test_without_the_counters_it_is_inferred():
    load, lines = lines_of()
    assert (load.coverage, load.explained_share) == ("inferred", None)
    assert load.lines[0].cause == "queue-polling" and "unexplained" not in lines


@pytest.mark.parametrize(
    ("worker", "pops", "change"),
    [
        (("prefork", "5.7.0"), 2, "check first: polling_interval 10"),
        (("prefork", "5.3.6"), 2, "needs Celery 5.6"),
        (("gevent", "5.7.0"), 2, "keep: the pool needs it"),
        (("prefork", "5.7.0"), 0, "-"),
    ],
    ids=["idle", "too old", "gevent", "set already"],
)
def test_when_a_polling_interval_is_offered(worker, pops, change):
    line = lines_of(*counts(6, pops), workers=(worker,) * 2)[1]["queue-polling"]
    assert line.change == change and bool(line.saves_commands_per_s) == ("10" in change)


def test_a_short_watch_has_no_rates(probe):
    report = probe.json("report", SAMPLES / "fanout.pcap")
    assert report["bill"] == [] and report["broker_load"]["connections_per_s"] is None


def test_one_ping_of_each_worker_is_no_check():
    pings = [command(5 + n, "ping", [name], f"t{n}") for n, name in enumerate(FLEET)]
    load = broker_load(seen_on("redis", [*heartbeats("w@a", 0, 30), *pings]).snapshot)
    assert "liveness" not in {line.cause for line in load.lines}


def test_flowers_start_is_named(probe):
    rows = probe.json("report", shared("flower.pcap"))["bill"]
    assert [row["who"] for row in rows if row["cause"] == "commands"] == ["Flower's start"]


def test_a_large_estimate_of_cpu_is_in_the_verdict():
    checks = [
        command(t, "ping", ["w@a"], f"t{t}", reply_key=f"k{t}", clock=1, routed=None)
        for t in range(2, 30, 2)
    ]
    snapshot, *_ = seen_on("redis", checks)
    conclusion = verdict(snapshot, [])
    assert "If the liveness checks run `celery inspect`" in conclusion.text
    assert "estimated" in conclusion.text and "There is nothing to do" not in conclusion.first_step


@pytest.mark.parametrize(
    ("stack", "words", "wanted"),
    [
        (Stack("shop", "CELERY"), "Turn on task_acks_late.", "Turn on CELERY_TASK_ACKS_LATE."),
        (Stack("shop", "CELERY"), "Give task_mail a queue.", "Give task_mail a queue."),
        (
            Stack("shop", "CELERY"),
            "Set the transport option polling_interval to 10",
            "Set polling_interval in CELERY_BROKER_TRANSPORT_OPTIONS to 10",
        ),
        (Stack("shop.celery"), "Run it with -A and its app.", "Run it with -A shop.celery."),
        (Stack(is_airflow=True), "Set task_acks_late", "Set AIRFLOW__CELERY__TASK_ACKS_LATE"),
        (Stack(), "Turn on task_acks_late.", "Turn on task_acks_late."),
    ],
)
def test_a_remedy_is_spelled_for_the_stack(stack, words, wanted):
    assert spelled(words, stack) == wanted

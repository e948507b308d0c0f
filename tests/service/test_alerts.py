"""Alerts rise with a fault, clear in the stated time, and stand still when nothing is seen."""

import pytest

from pidbox_probe.events import (
    Bindings,
    Coverage,
    Gap,
    LeakedReplies,
    Mailbox,
    WorkerGone,
    WorkerSeen,
)
from pidbox_probe.findings import DETECTORS
from pidbox_probe.findings.alerts import Alerts
from pidbox_probe.findings.finding import Finding
from pidbox_probe.fleet.occurrences import Episode
from pidbox_probe.pipeline import Pipeline
from pidbox_probe.views.alert_gauge import AlertGauge

from ..support.made import FLEET, T0, answered, command, in_order, replace, sent_as, watch

FAULT = range(20, 200, 5)
ENDED_T = 200
SEEING = ("observed", "complete")


def follow(events, until, present=lambda t, found: found):
    """The alerts' transitions, with a refresh every 5 s."""
    pipeline = Pipeline()
    alerts = Alerts(pipeline.fleet)
    waiting = list(watch(in_order(events), until=until))[:-1][::-1]
    transitions = []
    for t in range(1, until, 5):
        while waiting and waiting[-1].t <= T0 + t:
            pipeline.feed([waiting.pop()])
        pipeline.fleet.calls.advance(T0 + t)
        transitions += alerts.update(present(t, pipeline.result().present))
    return transitions


def outage(since, until):
    return [
        Gap(T0 + since, "tap", "lost the broker"),
        Coverage(T0 + since, "tap", False, "unknown", "none"),
        Coverage(T0 + until, "tap", True, *SEEING),
    ]


def each(make, times=FAULT):
    return [event for t in times for event in make(t)]


def in_msgpack(t):
    asked, reply = answered(t, to=["w@a"])
    return [asked, sent_as(reply, "application/x-msgpack")]


def healthy(until):
    return each(answered, [10, *range(ENDED_T, until, 5)])


def bindings(t, subscribers):
    return Bindings(T0 + t, "publish", "_kombu.binding.celery.pidbox", FLEET, subscribers)


def silent():
    return each(lambda t: answered(t, by=FLEET[1:]))


def two_pids(t):
    return [WorkerSeen(T0 + t + pid, "heartbeat", "w@a", pid=pid) for pid in (1, 2)]


# By id: the events of a fault that lasts until ENDED_T, and those that show it to have ended.
FAULTS = {
    "silent-worker": (silent(), []),
    "silent-worker, replaced": (
        silent(),
        [WorkerGone(T0 + ENDED_T + 10, "heartbeat", "w@a")],
    ),
    "unknown-destination": (each(lambda t: [command(t, to=["w@typo"])]), []),
    "late-reply": (each(lambda t: answered(t, to=["w@a"], after_s=3)), []),
    "duplicate-node-name": (each(two_pids), []),
    "serializer-mismatch": (each(in_msgpack), []),
    "stale-mailbox": ([bindings(20, 2)], [bindings(ENDED_T, 3)]),
    "stale-mailbox, on RabbitMQ": (
        [Mailbox(T0 + 20, "passive declare", "w@z", True, 0)],
        [Mailbox(T0 + ENDED_T, "management API", "w@z", False)],
    ),
    "filtered-fanout": (each(lambda t: [command(t, to=["w@a"])]), []),
    "periodic-poller": (each(lambda t: answered(t, "stats")), []),
    "mingle-storm": (each(lambda t: [command(t, "hello", arguments={"from_node": "w@a"})]), []),
    "large-reply": (each(lambda t: answered(t, "revoked", ["w@a"], result="x " * 60_000)), []),
    "leaked-reply-queues": (
        [LeakedReplies(T0 + 20, "management API", 1, 1, ("q",))],
        [LeakedReplies(T0 + ENDED_T, "management API", 0, 0)],
    ),
    "secret-on-the-wire": (
        each(lambda t: answered(t, "conf", ["w@a"], result={"password": "hunter2"})),
        [],
    ),
    "state-change": (each(lambda t: [command(t, "pool_grow")]), []),
}


def story(name, events, until):
    id = name.partition(",")[0]
    ours = [one for one in follow(events, until) if one.finding.id == id]
    if id == "periodic-poller":
        ours = [one for one in ours if "stats" in one.finding.subject]
    [detector] = [one for one in DETECTORS if one.id == id]
    return [one.what for one in ours], [one.t - T0 for one in ours], detector.clears_after_s


@pytest.mark.parametrize("name", FAULTS)
def test_an_alert_rises_once_and_clears_in_the_stated_time(name):
    fault, end = FAULTS[name]
    after = each(answered, [10]) if "replaced" in name else healthy(400)
    said, times, clears_after_s = story(name, [*fault, *end, *after], until=400)
    assert said == ["raised", "cleared"]
    assert times[0] < 45 and ENDED_T < times[1] <= ENDED_T + clears_after_s + 15 + 15


@pytest.mark.parametrize("name", FAULTS)
def test_an_alert_stands_while_the_broker_is_lost(name):
    fault, _ = FAULTS[name]
    said, _, _ = story(name, [*answered(10), *fault, *outage(ENDED_T + 2, 600)], until=620)
    assert said == ["raised"]


@pytest.mark.parametrize("name", ["silent-worker", "late-reply", "secret-on-the-wire"])
def test_an_alert_that_rests_on_replies_stands_while_they_cannot_be_seen(name):
    untraced = Coverage(T0 + ENDED_T + 2, "tap", True, "inferred", "partial")
    said, _, _ = story(name, [*answered(10), *FAULTS[name][0], untraced], until=600)
    assert said == ["raised"]


FINDING = Finding(
    id="x",
    severity="info",
    subject="s",
    summary="",
    evidence={},
    remedy="",
    title="",
    episodes=(Episode(T0, None),),
    key="x/s",
    first_seen=0,
    last_seen=0,
    active=True,
    calls=(),
)


def test_a_severity_that_wavers_rises_once_and_falls_when_it_has_settled():
    def present(t, _):
        return [replace(FINDING, severity="warning" if t < 300 and t % 50 > 40 else "info")]

    said = [(one.what, one.finding.severity, one.t - T0) for one in follow([], 600, present)]
    assert said == [("raised", "info", 1), ("changed", "warning", 41), ("changed", "info", 416)]


def test_a_fault_that_keeps_coming_back_is_held():
    def present(t, _):
        return [FINDING] if t < 3000 and t % 300 < 10 else []

    said = [one.what for one in follow([], 3700, present)]
    assert said == ["raised", "cleared"] * 3


@pytest.mark.parametrize(
    "id, held_s", [("stranded-tasks", 45), ("restart-loop", 645), ("lost-revoke", 945)]
)
def test_an_alert_from_before_a_restart_has_its_time_to_be_found_again(id, held_s):
    pipeline = Pipeline()
    alerts = Alerts(pipeline.fleet)
    alerts.restore(replace(FINDING, id=id), T0 - 500)
    pipeline.feed([Gap(T0 - 400, "tap", "probe ended abruptly", until=T0), *list(watch([]))[:-1]])
    for t in range(1000):
        pipeline.fleet.calls.advance(T0 + t)
        if alerts.update([]):
            break
    assert t == held_s and not alerts.active


def test_many_silent_workers_displace_none_of_each_other():
    fleet = tuple(f"w@{n}" for n in range(70))
    calls = each(lambda t: answered(t, routed=fleet, by=fleet[t // 3 :] if t > 10 else fleet))
    transitions = follow([*answered(10, routed=fleet), *calls], until=260)
    said = [one.what for one in transitions if one.finding.id == "silent-worker"]
    assert said == ["raised"] * 65


def test_the_gauge_is_bounded_and_reads_0_for_a_while():
    def values(alerts, now):
        return {one.labels["subject"]: one.value for one in gauge.family(alerts, now).samples}

    gauge = AlertGauge()
    alerts = [replace(FINDING, subject=f"w@{n}") for n in range(5000)]
    shown = values(alerts, 0)
    assert (len(shown), shown["w@0"], shown["(other)"]) == (51, 1, 1)
    assert values(alerts[:1], 10) == dict.fromkeys(shown, 0) | {"w@0": 1}
    assert values(alerts[:1], 400) == {"w@0": 1}

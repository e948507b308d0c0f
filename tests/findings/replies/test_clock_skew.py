import json

import pytest

from pidbox_probe.events import Gap, WorkerSeen
from pidbox_probe.protocol import celeryev
from pidbox_probe.protocol.messages import Message

from ...support.made import T0, findings

ALWAYS = range(0, 100, 2)


def beats(worker, skew_s=0.0, times=ALWAYS, **fields):
    return [
        WorkerSeen(T0 + t, "heartbeat", worker, sent_t=T0 + t + skew_s, **fields) for t in times
    ]


def causes(*events):
    return [
        (one.subject, one.severity, one.evidence["cause"], one.active)
        for one in findings("clock-skew", events)
    ]


def test_a_clock_that_is_off():
    [finding] = findings("clock-skew", [*beats("w@a", -120), *beats("w@b", 15)])
    assert (finding.subject, finding.severity, finding.active) == ("w@a", "warning", True)
    assert finding.evidence["skew_s"] == -120
    assert "120 s behind" in finding.summary


def test_it_ends_when_the_clock_is_set_or_the_worker_is_gone():
    skewed = beats("w@a", 120, range(0, 50, 2))
    ended = [("w@a", "warning", "clock", False)]
    assert causes(*skewed, *beats("w@a", 0, range(50, 100, 2))) == ended
    assert causes(*skewed) == ended
    assert causes(*skewed, Gap(T0 + 50, "tap", "lost")) == [("w@a", "warning", "clock", True)]


def test_heartbeats_that_were_held_up_show_no_skew():
    held = [WorkerSeen(T0 + 60 + t / 1000, "heartbeat", "w@a", sent_t=T0 + t) for t in ALWAYS[5:30]]
    assert causes(*beats("w@a", 0, ALWAYS[:5]), *held, *beats("w@a", 0, ALWAYS[31:])) == []


def test_a_tap_that_has_fallen_behind_blames_no_clock():
    late = beats("w@a", -30, ALWAYS[10:])
    assert causes(*late) == [("w@a", "warning", "clock", True)]
    assert causes(Gap(T0 + 15, "tap", "the tap fell behind"), *late) == []


def test_a_blocked_loop():
    paused = beats("w@a", 0, [0, 2, *range(40, 100, 2)])
    assert causes(*paused) == [("w@a", "info", "blocked", False)]
    assert causes(*paused, Gap(T0 + 3, "tap", "lost", T0 + 39)) == []


def test_workers_that_agree_with_each_other():
    ours = ("this machine", "info", "our clock", True)
    fleet = [*beats("w@a", 120), *beats("w@b", 121)]
    assert causes(*fleet) == [ours]
    assert causes(*fleet, *beats("w@c", 300)) == [("w@c", "warning", "clock", True), ours]


def test_time_zones():
    fleet = [*beats("w@a", utc_offset_h=0), *beats("w@b", utc_offset_h=-2)]
    assert causes(*fleet) == [("UTC+0, UTC+2", "info", "time zones", True)]


@pytest.mark.parametrize(("sent", "hours"), [(-2, -2), (-2.0, -2), (-5.5, -6), (99.0, None)])
def test_the_zone_is_read_as_each_celery_sends_it(sent, hours):
    body = json.dumps({"type": "worker-heartbeat", "hostname": "w@a", "utcoffset": sent})
    message = Message(body.encode(), "application/json", {})
    assert celeryev.heartbeat(T0, "heartbeat", message).utc_offset_h == hours

"""What only shows with time: names that come and go, a clock that steps, several inputs."""

import pytest

from pidbox_probe.calls.selection import Moment, Selection
from pidbox_probe.events import Gap, Mailbox, Started, Stopped, WorkerSeen
from pidbox_probe.pipeline import Pipeline
from pidbox_probe.reports.comparison import compare
from pidbox_probe.reports.forecast import forecast
from pidbox_probe.views import words

from .support import made
from .support.made import FLEET, T0, answered, command, heartbeats, in_order, pods, run, tally

INFERRED = {"coverage": ("inferred", "partial")}


def test_workers_that_come_after_ten_thousand_others_count():
    old = [WorkerSeen(T0 + n / 100, "heartbeat", f"w@old-{n}") for n in range(10_050)]
    new = [beat for n in range(10) for beat in heartbeats(f"w@new-{n}", 200, 302)]
    calls = [command(200.5 + n, source="fanout", arguments={"n": n}) for n in range(100)]
    s = tally(in_order([*old, *new, *calls]), until=302, **INFERRED)
    assert (s.totals.deliveries, s.workers["w@new-0"].received) == (1000, 100)
    assert "60 workers on the roster" in words.losses(s)[0]


def test_the_oldest_rows_make_room_and_the_sums_hold():
    s = tally([command(n / 100, f"m{n}", routed=(f"w@{n}",)) for n in range(12_000)], until=121)
    assert (len(s.methods), len(s.workers), s.workers_seen) == (201, 10_001, 12_000)
    assert "m11999" in s.methods and "w@11999" in s.workers and "w@0" not in s.workers
    assert sum(row.received for row in s.workers.values()) == 12_000
    assert sum(row.commands for row in s.methods.values()) == 12_000


def test_callers_and_the_forecast_are_of_the_pods_that_ran_at_one_time():
    result = run(pods(300), until=0, **INFERRED)
    [poller] = [one for one in result.findings if one.id == "periodic-poller"]
    assert (poller.evidence["callers"], result.snapshot.fleet_size) == (10, 10)
    assert forecast(result.snapshot, 100).deliveries_per_s == pytest.approx(100 * 100 / 2)


def test_one_command_of_unknown_reach_leaves_the_rest_known():
    traced = [command(70 + n / 10, to=["w@a"]) for n in range(200)]
    s, findings, _ = run([command(1, source="fanout"), *traced])
    totals = s.totals
    assert (totals.deliveries, totals.discarded, s.deliveries_basis) == (None, None, "unknown")
    assert (totals.commands_unknown, totals.deliveries_known) == (1, 600)
    assert "discarded 400 of 600 deliveries. That leaves out 1 command" in words.answer(s)
    assert [one.evidence["discarded"] for one in findings if one.id == "filtered-fanout"] == [400]


@pytest.mark.parametrize("source", ["trace", "fanout"])
def test_a_clock_that_steps_back_changes_no_rate(source):
    def steady(since):
        beats = [beat for name in FLEET for beat in heartbeats(name, since, since + 100)]
        calls = (command(since + n / 20, source=source, arguments={"n": n}) for n in range(2000))
        return in_order([*beats, *calls])

    s = tally([*steady(0), *steady(100 - 3600)], until=200 - 3600)
    rate = s.totals.per_second["commands"]
    assert (s.duration_s, rate.mean) == pytest.approx((200, 20), rel=0.001)
    assert (rate.peak, s.totals.deliveries) == (20, 12_000)
    assert "The clock stepped back by 3,600.0 s" in words.losses(s)[0]


def test_one_off_commands_do_not_push_a_regular_caller_out():
    flower = [command(t, "enable_events") for t in range(0, 40, 5)]
    flood = [command(20.5 + n / 10**4, "revoke", [f"w@{n}"]) for n in range(6000)]
    s = tally(in_order([*flower, *flood]), until=40)
    assert [one.commands for one in s.steady_callers["Flower"]] == [8]
    assert sum(one.commands for one in s.series) == 6008


def test_a_second_input_keeps_what_the_first_knew_of_workers():
    outsider = [*heartbeats("w@far", 0, 9), Mailbox(T0 + 9, "passive declare", "w@far", False)]
    second = [Started(T0 + 200, "tap"), command(201, routed=("w@new",)), Stopped(T0 + 202, "tap")]
    s = Pipeline().run([made.watch(in_order([*outsider, *answered(5)])), second]).snapshot
    assert (s.outsiders, s.workers["w@a"].last_seen) == (("w@far",), T0 + 5.01)
    assert [name for name, row in s.workers.items() if row.present] == ["w@new"]


def test_a_baseline_keeps_two_findings_with_one_subject_apart():
    def mismatch(t, **fields):
        asked = made.replace(command(t, to=["w@a"], ticket=f"t{t}"), **fields)
        return [asked, made.sent_as(made.reply(t, "w@a", f"t{t}"), "application/x-msgpack")]

    ours = mismatch(1, reply_key="pidbox-probe.1")
    refused = mismatch(2, accepts=("application/json",))
    new = compare(run(ours), run([*ours, *refused])).findings_new
    assert [(one.id, one.severity) for one in new] == [("serializer-mismatch", "error")]


def test_what_probe_itself_asks_is_billed_to_no_caller():
    ours = [
        command(2, "stats", ticket="t", source="inquiry"),
        made.reply(2.1, "w@a", "t", "x" * 99),
    ]
    [series] = tally([command(1, "stats"), *ours]).series
    assert (series.commands, series.reply_bytes) == (1, 0)


def late_reply(until, *more, selection=made.EVERYTHING):
    late = [*answered(10, to=["w@a"], after_s=3), *answered(20, to=["w@a"], after_s=3)]
    [finding] = made.findings("late-reply", [*late, *more], until=until, selection=selection)
    return finding


def test_a_finding_is_dated_and_ends():
    assert late_reply(until=100).active
    finding = late_reply(until=200)
    assert (finding.first_seen, finding.last_seen, finding.active) == (T0 + 13, T0 + 23, False)
    assert (finding.key, finding.calls) == ("late-reply/w@a", ("ping-10-1", "ping-20-1"))
    assert late_reply(until=200, selection=Selection(until=Moment(100, True))).active


def test_a_finding_does_not_end_for_lack_of_sight():
    assert late_reply(500, Gap(T0 + 50, "tap", "lost the broker", T0 + 450)).active
    assert not late_reply(600, Gap(T0 + 50, "tap", "lost the broker", T0 + 450)).active
    untraced = made.Coverage(T0 + 50, "tap", True, "inferred", "partial")
    assert late_reply(600, untraced).active


def test_findings_past_the_limit_are_counted_and_old_ones_hide_no_new_one():
    old = [event for n in range(30) for event in answered(n, by=[f"w@{n}"], after_s=9)]
    s, findings, present = run(in_order([*old, *answered(400, by=["w@new"], after_s=2)]), until=410)
    late = [one.subject for one in findings if one.id == "late-reply"]
    assert (len(late), late[0], s.forgotten["late-reply findings"]) == (20, "w@new", 11)
    assert [one.subject for one in present if one.id == "late-reply"] == ["w@new"]

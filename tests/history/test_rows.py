"""The rows of the history, from made events."""

import re
import tracemalloc

import pytest

from pidbox_probe.calls.selection import EVERYTHING, Moment, Selection
from pidbox_probe.events import Coverage, Gap, Mailbox, Started, WorkerGone, WorkerSeen
from pidbox_probe.fleet.model import Fleet
from pidbox_probe.reports.history import history as history_module
from pidbox_probe.reports.history.history import History
from pidbox_probe.views.history import HistoryText

from ..support.made import (
    FLEET,
    T0,
    answered,
    command,
    heartbeats,
    in_order,
    replace,
    reply,
    watch,
)


def follow(events, sink, selection=EVERYTHING, tasks=()):
    fleet = Fleet(Selection(since=selection.since))
    history = History(fleet, sink, selection, tasks)
    fleet.feed(events)
    fleet.finish()
    history.finish()
    return history


def rows(events, selection=EVERYTHING, tasks=(), until=300, **options):
    found = []
    follow(watch(in_order(events), until=until, **options), found.append, selection, tasks)
    return found


def moves(events, **options):
    return [(row.time - T0, row.what, row.to, row.coverage) for row in rows(events, **options)]


def online(t, worker, pid=7):
    return WorkerSeen(T0 + t, "heartbeat", worker, starting=True, pid=pid)


def goodbye(t, worker):
    return WorkerGone(T0 + t, "heartbeat", worker)


def revoke(t, ids, **options):
    return command(t, "revoke", arguments={"task_id": ids, "signal": "SIGTERM"}, **options)


def test_only_changes_are_rows_and_they_come_oldest_first():
    events = [*answered(1), revoke(5, "t1"), online(6, "w@d"), goodbye(9, "w@d"), revoke(10, "t2")]
    assert [(row.what, row.details) for row in rows(events)] == [
        ("revoke", "task t1"),
        ("joined", "started, pid 7"),
        ("left", "said goodbye"),
        ("revoke", "task t2"),
    ]


def test_a_shutdown_is_followed_by_the_exit_of_those_that_it_was_for():
    events = [command(10, "shutdown", ["w@a", "w@b"]), goodbye(12, "w@a"), goodbye(13, "w@c")]
    row = rows(events)[0]
    assert (row.reached, row.addressed, row.left_after_s) == (FLEET, ("w@a", "w@b"), {"w@a": 2})
    assert row.effect == "w@a left 2.0 s later; not seen to leave: w@b"


@pytest.mark.parametrize(
    "after",
    [
        [],
        [goodbye(700, "w@a")],
        [online(20, "w@a"), goodbye(30, "w@a")],
        heartbeats("w@a", 0, 20),
    ],
    ids=["nothing", "much later", "another process", "only silence"],
)
def test_no_effect_is_claimed_that_was_not_seen(after):
    found = rows([command(10, "shutdown", ["w@a"]), *after], until=800)
    assert [row.effect for row in found if row.what == "shutdown"] == [None]


def test_replies_confirm_or_refuse_and_a_missing_one_does_neither():
    fleet = (*FLEET, "w@d")
    limit = {"task_name": "mail", "rate_limit": "5/m"}
    events = [
        command(1, "rate_limit", ticket="t", routed=fleet, arguments=limit),
        reply(1.1, "w@a", "t", {"ok": "set"}),
        reply(1.1, "w@c", "t", {"error": "unknown task"}),
        reply(100, "w@b", "t", {"ok": "set"}),
    ]
    [row] = rows(events)
    assert row.details == "task_name=mail rate_limit=5/m"
    assert row.effect == (
        '2 of 4 confirmed ("set"); w@c refused ("unknown task"); no reply was seen from w@d'
        ", but some replies may not have been visible"
    )


def test_a_command_for_nobody_says_so():
    assert (
        rows([revoke(1, "t", to=["w@typo"])])[0].effect
        == "it reached none of the workers that it was addressed to"
    )


def test_a_worker_that_starts_later_never_got_the_revoke_unless_it_mingled():
    hello = command(49, "hello", arguments={"from_node": "w@mingles"})
    events = [revoke(5, "t"), online(40, "w@alone"), hello, online(50, "w@mingles")]
    found = rows([*events, online(20_000, "w@far-later")], until=20_001)
    assert found[0].started_later == ("w@alone", "w@mingles")
    assert found[0].effect == (
        "w@alone started later and never got this revoke; "
        "w@mingles started later, and may have learnt of it from a peer"
    )
    assert [row.to for row in found if row.what == "joined"].count("w@mingles") == 1


def test_a_reconnect_or_another_fleets_worker_misses_no_revoke():
    outsider = [online(30, "w@far"), Mailbox(T0 + 32, "passive declare", "w@far", False)]
    found = rows([online(1, "w@a"), revoke(5, "t"), online(20, "w@a"), *outsider], until=40)
    assert (found[1].what, found[1].effect) == ("revoke", None)
    assert "reconnected" in found[2].details
    assert "no mailbox in this namespace" in found[3].details


def test_those_that_were_there_get_no_row_and_a_killed_one_is_inferred():
    events = [*heartbeats("w@a", 0, 300), *heartbeats("w@killed", 0, 51)]
    assert moves(events) == [(53, "left", "w@killed", "inferred")]
    looked = Mailbox(T0 + 54, "passive declare", "w@killed", False)
    confirmed = Mailbox(T0 + 1, "passive declare", "w@killed", True)
    assert moves([*events, confirmed, looked]) == [(53, "left", "w@killed", "observed")]


def test_a_frozen_worker_that_thaws_never_left():
    frozen = [*heartbeats("w@b", 0, 20, pid=5), *heartbeats("w@b", 200, 300, pid=5)]
    assert moves([*heartbeats("w@a", 0, 300), *frozen]) == []


def test_a_worker_that_was_too_busy_for_heartbeats_leaves_with_its_goodbye():
    busy = [*heartbeats("w@b", 0, 20, pid=5), WorkerGone(T0 + 200, "heartbeat", "w@b", 5)]
    assert moves([*heartbeats("w@a", 0, 300), *busy]) == [(200, "left", "w@b", "observed")]


def test_a_worker_that_goes_on_without_its_mailbox_never_left():
    looks = [Mailbox(T0 + t, "bindings", "w@a", exists) for t, exists in ((1, True), (41, False))]
    assert moves([*heartbeats("w@a", 0, 300, pid=5), *looks]) == []


def test_a_restart_after_a_kill_is_a_leave_and_a_join():
    events = [*heartbeats("w@a", 0, 41, pid=5), online(45, "w@a", pid=6)]
    assert moves(events, until=47) == [
        (43, "left", "w@a", "inferred"),
        (45, "joined", "w@a", "observed"),
    ]


def test_a_gap_makes_nobody_leave_and_hides_a_start():
    blind = [Gap(T0 + 20, "tap", "lost"), Coverage(T0 + 200, "tap", True, "inferred", "none")]
    beats = [*heartbeats("w@a", 0, 20), *heartbeats("w@a", 202, 300), *heartbeats("w@n", 202, 300)]
    [row] = rows([*blind, *beats])
    assert (row.to, row.coverage) == ("w@n", "inferred")
    assert "after a gap" in row.details


def test_workers_with_no_heartbeats_are_followed_by_the_trace():
    events = [command(1), command(50, routed=("w@a", "w@b", "w@d"))]
    assert [one[1:3] for one in moves(events)] == [("left", "w@c"), ("joined", "w@d")]


def test_the_sender_is_named_by_what_else_uses_its_address():
    def sent(event, client):
        return replace(event, client=client, sender=f"app@{client.rpartition(':')[0]}")

    flower = [sent(command(t, "enable_events"), "10.0.0.9:1") for t in range(0, 40, 5)]
    pong = [command(1, ticket="t"), replace(reply(1.1, "w@a", "t"), client="10.0.0.1:7")]
    asked = [sent(revoke(20 + n, "t"), f"10.0.0.{n}:55") for n in (1, 5, 9)]
    found = [row for row in rows([*flower, *pong, *asked]) if row.what == "revoke"]
    assert [row.behind for row in found] == [("w@a",), (), ("Flower",)]
    assert (found[0].user, found[0].address, found[0].connection) == (
        "app",
        "10.0.0.1",
        "10.0.0.1:55",
    )


def test_a_task_is_found_anywhere_in_a_long_list():
    ids = [f"{n:036d}" for n in range(100_000)]
    [row] = rows([revoke(1, ids), revoke(2, "other"), online(3, "w@d")], tasks=[ids[-1]])
    assert row.details.startswith(f"tasks {ids[-1]} and 99,999 more")


def test_a_list_that_an_old_recording_cut_is_a_doubt():
    ids = [f"{n:036d}" for n in range(2000)]
    old = list(watch([replace(revoke(1, ids), task_ids=())]))
    found = []
    assert follow(old, found.append, tasks=[ids[-1]]).doubts.cut_revokes == 1
    assert found == []
    follow(old, found.append, tasks=[ids[0]])
    assert len(found[0].task_ids) + found[0].task_ids_cut == 2000


def test_a_selection_narrows_the_rows_and_not_their_effects():
    events = [revoke(1, "t", to=["w@b"]), command(10, "shutdown", ["w@a"]), goodbye(12, "w@a")]
    [row] = rows(events, Selection(since=Moment(5, True), until=Moment(11, True)))
    assert row.left_after_s == {"w@a": 2}
    assert [row.what for row in rows(events, Selection(workers=("*a",)))] == ["shutdown", "left"]
    assert [row.what for row in rows(events, Selection(methods=("left",)))] == ["left"]


def test_a_broadcast_of_unknown_reach_may_concern_any_worker():
    unknown = [revoke(1, "t", source="fanout"), revoke(2, "t", to=["w@b"], source="fanout")]
    [row] = rows(unknown, Selection(workers=("w@a",)), coverage=("unknown", "none"))
    assert (row.to, row.reached) == ("all", None)


def test_a_clock_that_steps_back_ties_no_effect_to_a_later_command():
    events = [command(1000, "shutdown", ["w@a"]), command(10), goodbye(1001, "w@a")]
    found = []
    follow([Started(T0, "tap"), *events], found.append)
    assert [(row.what, row.effect) for row in found] == [("shutdown", None), ("left", None)]


def test_memory_is_flat_and_rows_that_go_early_are_counted(monkeypatch):
    monkeypatch.setattr(history_module, "MAX_WAITING_WEIGHT", 200)

    def peak_bytes(count):
        times = []
        events = list(watch((revoke(n, f"t{n}") for n in range(count)), until=count))
        tracemalloc.start()
        fleet = Fleet()
        history = History(fleet, lambda row: times.append(1))
        for event in events:
            fleet.feed([event])
        peak = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        fleet.finish()
        history.finish()
        assert len(times) == count and count - 300 < history.doubts.ended_early < count
        return peak

    assert peak_bytes(4000) < 1.5 * peak_bytes(1000)


def as_text(events):
    rows, lines = [], []
    follow(watch(in_order(events)), rows.append)
    text = HistoryText(lambda *more: lines.extend(more))
    for row in rows:
        text.add(row)
    text.finish()
    return rows, "\n".join(lines)


def test_flowers_commands_share_one_row_also_with_others_between():
    flower = [command(t, "enable_events") for t in range(10, 100, 5)]
    rows, text = as_text([revoke(1, "t0"), *flower, revoke(22, "t1"), revoke(52, "t2")])
    assert [line.split()[3] for line in text.splitlines() if line[0] != " "] == [
        "revoke",
        "enable_events",
        "revoke",
        "revoke",
    ]
    assert "17 more times" in text and "from    likely Flower" in text and len(rows) == 21


def test_a_sender_is_not_taken_for_a_worker_or_for_another_sender():
    def sent(message, port):
        return replace(message, client=f"10.0.0.1:{port}", sender="10.0.0.1")

    answer = replace(reply(1.1, "w@a", "t"), client="10.0.0.1:1")
    events = [command(1, ticket="t"), answer, sent(revoke(2, "t0"), 2), sent(revoke(3, "t0"), 3)]
    rows, text = as_text(events)
    assert rows[0].behind == ("w@a",)
    assert re.findall(r"from +(.*)", text) == ["10.0.0.1:2", "10.0.0.1:3"]

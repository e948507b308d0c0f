"""Joining and counting, against a plain count of the same story."""

import random
from collections import Counter, defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pidbox_probe.calls import copies
from pidbox_probe.calls.selection import Moment, Selection
from pidbox_probe.events import Mailbox, WorkerGone, WorkerSeen
from pidbox_probe.pipeline import Pipeline

from .support.made import FLEET, T0, busy_fleet, command, heartbeats, in_order, reply, tally, watch

stories = st.lists(
    st.tuples(
        st.sampled_from(["ping", "revoke"]),
        st.lists(st.sampled_from([*FLEET, "w@gone"]), max_size=2, unique=True),
        st.sampled_from([0.001, 0.4, 70]),
        st.sampled_from([0, 0.0005, 0.9]),
    ),
    max_size=25,
)


@given(stories, st.booleans())
def test_each_message_counts_once_however_many_sources_carry_it(story, takes_snapshots):
    events, t, handled, replies = [], 0, Counter(), 0
    for number, (method, to, pause, lag) in enumerate(story):
        t, ticket = t + pause, f"t{number}" if method == "ping" else None
        events += [
            command(t, method, to, ticket),
            command(t + lag, method, to, ticket, "fanout", timeout=1 - lag),
        ]
        for worker in set(to or FLEET) & set(FLEET):
            handled[worker] += 1
            if ticket:
                replies += 1
                events += [
                    reply(t + 0.0002, worker, ticket, source=one) for one in ("trace", "reply key")
                ]
    pipeline = Pipeline()
    for event in watch(sorted(events, key=lambda event: event.t), until=t + 2):
        pipeline.feed([event])
        if takes_snapshots:
            pipeline.result()
    s = pipeline.finish().snapshot
    assert (s.totals.commands, s.totals.deliveries, s.totals.replies) == (
        len(story),
        3 * len(story),
        replies,
    )
    assert s.totals.discarded == 3 * len(story) - handled.total()
    assert {name: row.handled for name, row in s.workers.items() if row.handled} == handled


def test_a_reply_whose_command_was_not_seen_counts():
    totals = tally([reply(1, "w@a", "unseen")]).totals
    assert (totals.commands, totals.replies, totals.latency_s.p50) == (0, 1, None)


def test_a_reply_ahead_of_its_command_is_joined():
    assert tally([reply(1, "w@a", "t"), command(1.001, ticket="t")]).methods["ping"].replies == 1


def test_rates_and_percentiles():
    events = []
    for n in range(100):
        t = 10 + n / 100 if n < 40 else n - 20
        events += [
            command(t, to=["w@a"], ticket=f"t{n}"),
            reply(t + (n + 1) / 1000, "w@a", f"t{n}"),
        ]
    totals = tally(sorted(events, key=lambda event: event.t)).totals
    rates = {name: (rate.mean, rate.peak) for name, rate in totals.per_second.items()}
    assert (rates["commands"], rates["deliveries"], totals.amplification) == ((1, 40), (3, 120), 3)
    times = totals.latency_s
    assert [round(s, 3) for s in (times.p50, times.p95, times.p99)] == [0.05, 0.095, 0.099]


@pytest.mark.parametrize("seed", range(10))
def test_each_workers_peaks_and_percentiles(seed):
    chance, events, latencies = random.Random(seed), [], defaultdict(list)
    by_second = {name: defaultdict(Counter) for name in FLEET}
    for n in range(900):
        t, routed = n / 10 + 0.01, FLEET[chance.random() < 0.05 :]
        events.append(sent := command(t, ticket=f"t{n}", routed=routed))
        for name in routed:
            by_second[name][int(t)].update(deliveries=1, bytes=sent.body_bytes)
            if chance.random() < 0.6:
                latencies[name].append(latency_s := chance.uniform(0.001, 0.08))
                events.append(
                    one := reply(t + latency_s, name, f"t{n}", "x" * chance.randrange(99))
                )
                by_second[name][int(t)].update(replies=1, bytes=one.body_bytes)
    workers = tally(sorted(events, key=lambda event: event.t)).workers
    for name, seconds in by_second.items():
        for what, rate in workers[name].per_second.items():
            assert rate.peak == max(counts[what] for counts in seconds.values())
        middle = sorted(latencies[name])[(len(latencies[name]) - 1) // 2]
        assert workers[name].latency_s.p50 == pytest.approx(middle, rel=0.0051)


def test_a_copy_of_a_reply_is_known_after_many_others(monkeypatch):
    monkeypatch.setattr(copies, "REMEMBERED_REPLIES", 10)
    events = []
    for n in range(55):
        events.append(reply(1, "w@a", f"t{n}"))
        if n >= 5:
            events.append(reply(1, "w@a", f"t{n - 5}", source="reply key"))
    assert tally(events).totals.replies == 55


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(["trace", "reply key"]))))
def test_equal_replies_count_as_often_as_one_source_showed_them(shown):
    counts = Counter(shown)
    events = [reply(1, "w@a", ticket, source=source) for ticket, source in shown]
    expected = sum(max(counts[ticket, "trace"], counts[ticket, "reply key"]) for ticket in "abc")
    assert tally(events).totals.replies == expected


@pytest.mark.parametrize("batch", [7, 500])
def test_a_result_on_the_way_is_what_an_end_there_would_give(batch):
    events = list(watch(busy_fleet(12, 2000), until=200))
    watched = Pipeline()
    for at in range(0, len(events), batch):
        watched.feed(events[at : at + batch])
        if at % 1000 < batch:
            so_far = Pipeline().run([events[: at + batch]])
            assert watched.result().snapshot == so_far.snapshot
    assert watched.finish() == Pipeline().run([events])


def test_a_flood_is_counted_whole():
    totals = tally(command(n / 10**5, arguments={"n": n}) for n in range(30_000)).totals
    assert (totals.commands, totals.per_second["deliveries"].peak) == (30_000, 90_000)


def test_a_reply_shows_that_a_worker_is_back():
    events = [
        *heartbeats("w@b", 0, 20),
        Mailbox(T0 + 1, "passive declare", "w@a", False),
        command(2, ticket="t", source="fanout"),
        reply(2.1, "w@a", "t", source="reply key"),
        command(9, "revoke", source="fanout"),
    ]
    s = tally(in_order(events), coverage=("inferred", "partial"))
    assert s.workers["w@a"].received_by_method == {"ping": 1, "revoke": 1}


def test_inferred_deliveries_rest_on_the_workers_of_the_time():
    def beats(name, since, until):
        return [
            WorkerSeen(T0 + t, "heartbeat", name, starting=t == since)
            for t in range(since, until, 2)
        ]

    events = [
        *beats("w@stays", 0, 100),
        *beats("w@killed", 0, 30),
        *beats("w@joins", 50, 100),
        *beats("w@leaves", 0, 60),
        *beats("w@foreign", 0, 100),
        WorkerGone(T0 + 59, "heartbeat", "w@leaves"),
        Mailbox(T0 + 1, "passive declare", "w@foreign", False),
        *(command(t, source="fanout", arguments={"n": t}) for t in (10, 49.5, 60)),
    ]
    s = tally(sorted(events, key=lambda event: event.t), coverage=("inferred", "partial"))
    received = {name: row.received for name, row in s.workers.items()}
    assert received == {"w@stays": 3, "w@killed": 1, "w@joins": 1, "w@leaves": 2}


def test_a_selection_narrows_every_figure():
    events = [command(t, method, ["w@a"]) for t in (10, 20, 30) for method in ("ping", "stats")]
    chosen = Selection(("p*",), ("w@[bc]",), since=Moment(15, True), until=Moment(T0 + 35))
    s = tally(events, chosen)
    assert (s.totals.commands, s.totals.deliveries, s.totals.discarded, s.duration_s) == (
        2,
        4,
        4,
        20,
    )
    assert (list(s.workers), list(s.methods)) == (["w@b", "w@c"], ["ping"])

"""Joining and counting, against a plain count of the same story."""

import random
from collections import Counter, defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pidbox_probe.accounting import latencies, load
from pidbox_probe.accounting.tally import Tally
from pidbox_probe.calls import copies as sightings
from pidbox_probe.calls import joiner as calls
from pidbox_probe.calls.roster import Roster
from pidbox_probe.calls.selection import Moment, Selection
from pidbox_probe.events import Gap, Mailbox, WorkerGone, WorkerSeen

from .support.made import FLEET, T0, busy_fleet, command, finding_ids, reply, tally, watch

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
    counter = Tally()
    for event in watch(sorted(events, key=lambda event: event.t), until=t + 2):
        counter.feed([event])
        if takes_snapshots:
            counter.snapshot()
    s = counter.finish()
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
    monkeypatch.setattr(sightings, "REMEMBERED_REPLIES", 10)
    events = []
    for n in range(55):
        events.append(reply(1, "w@a", f"t{n}"))
        if n >= 5:
            events.append(reply(1, "w@a", f"t{n - 5}", source="reply key"))
    assert tally(events).totals.replies == 55


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(["trace", "reply key"]))))
def test_equal_replies_count_as_often_as_one_source_showed_them(shown):
    seen, counts = sightings.Sightings(), Counter(shown)
    firsts = Counter(
        ticket for ticket, source in shown if seen.is_first(reply(1, "w@a", ticket, source=source))
    )
    assert firsts == Counter({t: max(counts[t, "trace"], counts[t, "reply key"]) for t in "abc"})


def test_figures_are_the_same_however_the_work_is_cut_up(monkeypatch):
    events = list(busy_fleet(12, 2000))
    whole = tally(events, until=200)
    monkeypatch.setattr(latencies, "BATCH", 7)
    monkeypatch.setattr(load, "MAX_UNSPREAD", 100)
    monkeypatch.setattr(calls, "MAX_OPEN_WEIGHT", 40)
    monkeypatch.setattr(calls, "SETTLED_WEIGHT", 9)
    assert whole.totals.replies == 2044 and tally(events, until=200) == whole


def test_a_flood_keeps_a_bounded_number_of_calls_open():
    counter = Tally()
    counter.feed(command(n / 10**5, arguments={"n": n}) for n in range(30_000))
    assert 24_000 < len(counter.calls.unsettled()) <= 25_001
    assert counter.finish().totals.commands == 30_000


def test_a_reply_shows_that_a_worker_is_back():
    roster = Roster()
    roster.routed_to(frozenset(FLEET), 1)
    roster.replied("w@a", 2, 2.1, True)
    roster.feed(Mailbox(5, "passive declare", "w@a", False))
    roster.replied("w@a", 4, 4.1, True)
    assert not roster.no_mailbox and "w@a" in roster.at(9)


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


def test_a_gap_or_an_unfinished_call_is_no_silence():
    earlier = [command(1, ticket="a"), *(reply(1.1, name, "a") for name in FLEET)]
    unanswered = [
        *earlier,
        command(20, ticket="b"),
        *(reply(20.1, name, "b") for name in FLEET[:2]),
    ]
    assert finding_ids(unanswered) == ["silent-worker"]
    assert finding_ids([*unanswered, Gap(T0 + 20.5, "tap", "lost", T0 + 25)]) == []
    assert finding_ids(unanswered, until=20.5) == []
    assert finding_ids([*unanswered, reply(95, "w@c", "b")]) == ["late-reply"]


def test_the_timeout_starts_again_with_each_reply():
    replies = [reply(1 + 0.8 * (n + 1), name, "a") for n, name in enumerate(FLEET)]
    assert finding_ids([command(1, ticket="a"), *replies]) == []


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


def test_endless_new_names_are_counted_in_bounded_tables():
    events = [command(n / 1000, f"m{n}", routed=(f"w@{n}",)) for n in range(12_000)]
    s = tally(events)
    assert (len(s.methods), s.totals.commands) == (201, 12_000) and len(s.workers) <= 20_001
    assert sum(row.received for row in s.workers.values()) == 12_000

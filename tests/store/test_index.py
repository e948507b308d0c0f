"""The index, held to the truth of seeded stories, also when it is built in pieces."""

import random
import sqlite3
from collections import Counter
from contextlib import closing
from itertools import islice

import pytest

from pidbox_probe.events import Command, EventCounts, Gap, Restated, Started, WorkerSeen
from pidbox_probe.files.recording import Writer
from pidbox_probe.files.recording import writer as writer_module
from pidbox_probe.files.recording.follower import START, Follower, end_of
from pidbox_probe.files.recording.parts import Retention, finished_parts
from pidbox_probe.pipeline import Pipeline
from pidbox_probe.reports.bill import bill
from pidbox_probe.reports.history.history import History
from pidbox_probe.service import backfill
from pidbox_probe.store import calls, history, levels, load, progress, retention, watched, workers
from pidbox_probe.store.findings import Found
from pidbox_probe.store.index import Index, Unusable, as_json
from pidbox_probe.store.indexer import Indexer
from pidbox_probe.store.steps import Stretch
from pidbox_probe.views.page import content
from pidbox_probe.views.page.labels import MAX_LABEL_CHARS, labels

from ..findings import visits
from ..fleet.stories import tell
from ..support.made import FLEET, T0, answered, command, heartbeats, in_order, reply, watch
from ..support.probe import ROOT

ALL = Stretch(T0 - 60, T0 + 10**6)


def indexed(events):
    index = Index()
    return index, Indexer(index, Pipeline()).run([list(events)])


def window(since, until):
    return Stretch(T0 + since, T0 + until)


def write(path, events, **options):
    with closing(Writer(path, append=True, **options)) as writer:
        for event in events:
            writer.write([event])


def every_call(index):
    return list(calls.at_an_end(index, ALL, 10**6, is_last=False, only_unusual=False))


def by_cause(index, stretch=ALL):
    rows = content.bill_of(index, stretch, content.watched_in(index, stretch))
    return {row.cause: row.messages_per_s for row in rows}


@pytest.mark.parametrize("seed", range(12))
def test_it_agrees_with_the_story_and_with_the_command_line(seed):
    story = tell(seed, length_s=400)
    index, result = indexed(story.events)
    sent = {(one.digest, one.t) for one in story.events if type(one) is Command}
    totals, *_ = load.totals(index, ALL)
    assert totals.commands == len(every_call(index)) == result.snapshot.totals.commands <= len(sent)
    assert totals.deliveries == result.snapshot.totals.deliveries_known
    assert content.watched_in(index, ALL).seconds(ALL) == pytest.approx(result.snapshot.watched_s)

    rows = []
    pipeline = Pipeline()
    whole = History(pipeline.fleet, rows.append)
    pipeline.run([story.events])
    whole.finish()
    stored = list(history.every_row(index, ALL))
    assert [one.time for one in stored] == [one.time for one in rows]
    assert sorted(map(as_json, stored)) == sorted(map(as_json, rows))

    assert {one.key for one in result.findings} <= Found(index, ALL).spans.keys()
    rates = by_cause(index)
    whole = {row.cause: row.messages_per_s for row in bill(result.snapshot)}
    task_events = sum(one.task_events for one in story.events if type(one) is EventCounts)
    assert rates["task-events"] * result.snapshot.watched_s == pytest.approx(task_events)
    assert rates["heartbeats"] == pytest.approx(whole["heartbeats"], rel=0.001)
    # A report shares a method's deliveries out by the whole time, and the index by the minute.
    assert rates["commands"] + rates["liveness"] == pytest.approx(
        whole["commands"] + whole["liveness"], rel=0.02
    )


@pytest.mark.parametrize("seed", range(12))
def test_a_killed_worker_died_and_one_that_said_goodbye_left(seed):
    story = tell(seed, length_s=400)
    index, _ = indexed(story.events)
    endings = dict(index.rows("SELECT pid, ending FROM workers"))
    for run in story.runs:
        outages = (*story.gaps, *story.alarms)
        is_seen = not any(start - 15 < run.end < end + 45 for start, end in outages)
        if run.heard < run.end < story.length_s - 20 and is_seen:
            assert endings[run.pid] == (workers.LEFT if run.says_goodbye else workers.DIED)


class Killed(Exception):
    pass


@pytest.mark.parametrize("seed", range(8))
def test_an_indexer_that_is_killed_again_and_again_counts_everything_once(
    seed, tmp_path, monkeypatch
):
    monkeypatch.setattr(writer_module, "RESTATE_EVERY_BYTES", 20_000)
    monkeypatch.setattr(backfill, "COMMIT_EVERY_S", 0)
    if seed % 2:
        monkeypatch.setattr(backfill, "RENEW_EVERY_S", 1)
    story = tell(seed, length_s=600)
    path = tmp_path / "control.jsonl"
    write(path, story.events, rotate_bytes=70_000, retention=Retention(compress=True))
    with closing(Index(tmp_path / "index")) as index:
        progress.begin(index, end_of(path), T0 + 700)
        index.commit()
    chance = random.Random(seed)
    kills = 0
    while tasks := progress.left_over(index := Index(tmp_path / "index")):
        commits = iter(range(chance.randint(1, 4)))

        def commit(commits=commits, index=index):
            if next(commits, None) is None:
                raise Killed
            Index.commit(index)

        index.commit = commit
        try:
            backfill.run_task(index, path, tasks[0], strict_mask=True)
        except Killed:
            kills += 1
        index.close()
    whole, _ = indexed(story.events)
    assert kills > 2
    assert load.totals(index, ALL)[0]._replace(deliveries=0, discarded=0) == load.totals(
        whole, ALL
    )[0]._replace(deliveries=0, discarded=0)
    assert load.totals(index, ALL)[0].deliveries == pytest.approx(
        load.totals(whole, ALL)[0].deliveries, rel=0.01
    )

    def seen(index):
        return (
            [(one.key, one.id, one.answered) for one in every_call(index)],
            [(one.time, one.what) for one in history.every_row(index, ALL) if one.call],
            Counter(index.rows("SELECT name FROM workers WHERE start_was_seen")),
        )

    assert seen(index) == seen(whole)
    assert by_cause(index)["heartbeats"] == pytest.approx(by_cause(whole)["heartbeats"], rel=0.001)


def test_a_follower_goes_through_rotations_and_past_a_line_that_a_kill_cut(tmp_path):
    path = tmp_path / "control.jsonl"
    options = {"rotate_bytes": 3000, "retention": Retention(compress=True)}
    blocks = Follower(path, START).blocks()

    def times():
        found = (one for block in iter(blocks.__next__, None) for b in block.batches for one in b)
        return [one.t - T0 for one in found if type(one) is Command]

    assert times() == []
    write(path, watch(map(command, range(5))), **options)
    assert times() == [*range(5)]
    with path.open("ab") as file:
        file.write(b'{"kind":"command","t":18000')
    assert times() == []
    write(path, watch(map(command, range(5, 90))), **options)
    assert times() == [*range(5, 90)] and len(finished_parts(path)) > 3
    block, *_ = islice(Follower(path, end_of(path)).blocks(), 1)
    assert block is None


def test_a_window_has_its_own_bill_and_a_gap_is_no_quiet_time():
    beats = [one for name in FLEET for one in heartbeats(name, 0, 7200)]
    beats = [one for one in beats if not 600 <= one.t - T0 < 1200]
    pings = [one for t in range(3600, 7200, 10) for one in answered(t + 0.5, to=FLEET[:1])]
    gap = Gap(T0 + 600, "tap", "lost", until=T0 + 1200)
    index, _ = indexed(watch(in_order([*beats, *pings, gap]), until=7200))
    assert by_cause(index, window(0, 3600)) == {"heartbeats": 1.5}
    # One publish, three deliveries, and a reply that is published and delivered.
    assert by_cause(index, window(3600, 7200)) == {"heartbeats": 1.5, "liveness": 0.6}
    assert by_cause(index, window(3540, 3660))["liveness"] == pytest.approx(0.3)
    assert by_cause(index, window(660, 1140)) == {}
    assert content.of_a_window(index, window(660, 1140)).verdict.text.startswith("Nothing was rec")


def test_our_own_visits_add_no_replies_to_the_bill():
    checks = [one for t in range(5, 120, 10) for one in answered(t, to=FLEET[:1])]
    own = [command(t + 0.5, ticket=f"v{t}", source="inquiry") for t in range(0, 120, 10)]
    own += [reply(t + 0.6, w, f"v{t}", source="inquiry") for t in range(0, 120, 10) for w in FLEET]
    beats = [one for name in FLEET for one in heartbeats(name, 0, 120)]
    index, _ = indexed(watch(in_order([*checks, *own, *beats]), until=120))
    assert by_cause(index)["liveness"] == pytest.approx(0.6)


def test_a_finding_is_only_in_the_windows_that_its_episodes_touch():
    events = [one for t in (100, 2000) for one in answered(t, to=["w@typo"], by=[])]
    beats = [one for name in FLEET for one in heartbeats(name, 0, 3000)]
    index, _ = indexed(watch(in_order([*events, *beats]), until=3000))

    def episodes(since, until):
        found = Found(index, window(since, until)).worst_first(10)
        wanted = (one for one in found if one.id == "unknown-destination")
        return [episode.start - T0 for one in wanted for episode in one.episodes]

    assert (episodes(0, 3000), episodes(1500, 3000), episodes(500, 1500)) == (
        [100, 2000],
        [2000],
        [],
    )


def test_half_a_visit_is_not_judged():
    visit = in_order(visits.visit([visits.Worker()], visits.on_redis(ready=40)))
    opening = Restated(visit[0].t, "file", (Started(T0, "tap", continued=True),))
    rest = [one for one in visit if not (type(one) is Command and one.method == "ping")]
    assert indexed([opening, *rest])[1].snapshot.visits.count == 0
    ping = command(9.9, ticket="roll call", source="inquiry")
    assert indexed([opening, ping, *rest])[1].snapshot.visits.count == 1


def test_a_backlog_has_its_depth_and_its_state():
    events = visits.visits([], visits.on_redis(ready=40), until=100)
    index, _ = indexed(watch(in_order(events), until=130))
    [queue] = levels.queues(index, ALL)
    assert (queue.queue, queue.state, queue.ready) == ("celery", "not-consumed", 40)
    assert {one.ready for one in levels.peaks(index, window(0, 130), 10)} <= {40, None}


def test_a_reply_that_comes_minutes_late_joins_its_call():
    events = [*answered(1, by=FLEET[:2]), *heartbeats("w@a", 2, 200), reply(200, "w@c", "ping-1-0")]
    index, _ = indexed(watch(events, until=300))
    [call] = every_call(index)
    assert (call.details.reply_ms[2], call.details.late) == (199_000, (2,))


def test_the_live_page_shows_such_replies_at_once():
    late = [reply(200, "w@b", "ping-1-0"), reply(204, "w@c", "ping-1-0")]
    events = in_order([*answered(1, by=FLEET[:1]), *heartbeats("w@a", 2, 210), *late])
    index = Index()
    indexer = Indexer(index, Pipeline())
    indexer.feed(list(watch(events, until=210))[:-1])
    for _ in range(2):
        indexer.save()
        index.commit()
        [call] = every_call(index)
        assert (call.details.replies, call.details.late) == (3, (1, 2))


def test_calls_of_one_instant_are_all_kept_and_paged_through():
    index, _ = indexed(watch([command(1, ticket=f"t{n}") for n in range(120)]))
    ids, before = [], None
    for _ in range(3):
        page, before = calls.page(index, ALL, calls.Search(), before, 50)
        ids += [call.id for call in page]
    assert before is None and ids == [f"t{n}" for n in reversed(range(120))]


def test_a_long_search_says_where_it_stopped(monkeypatch):
    monkeypatch.setattr(calls, "MAX_SEARCHED", 10)
    index, _ = indexed(watch([command(1, "stats"), *map(command, range(2, 17))]))
    search = calls.Search(search="STATS")
    found, before = calls.page(index, ALL, search, None, 50)
    assert not found and before
    found, before = calls.page(index, ALL, search, before, 50)
    assert [call.method for call in found] == ["stats"] and before is None


def test_it_forgets_what_the_recording_dropped():
    beats = [WorkerSeen(T0 + t, "heartbeat", f"w@{t // 3600}", 60) for t in range(0, 14_400, 60)]
    revokes = [command(t, "revoke", routed=(f"w@{t // 3600}",)) for t in range(1, 14_400, 600)]
    index, _ = indexed(watch(in_order([*beats, *revokes]), until=14_400))
    retention.forget_before(index, T0 + 10_830)
    index.commit()
    assert watched.extent(index) == window(10_800, 14_400)
    assert len(every_call(index)) == load.totals(index, ALL)[0].commands == 6
    assert "w@0" not in str(index.rows("SELECT * FROM worker_sets, workers, history"))


def test_an_index_that_does_not_fit_is_not_used(tmp_path):
    path = tmp_path / "index"
    Index(path, strict_mask=False).close()
    with pytest.raises(Unusable, match="masking"):
        Index(path)
    with closing(sqlite3.connect(path)) as other:
        other.execute("PRAGMA user_version = 99")
    with pytest.raises(Unusable, match="version 99"):
        Index(path, strict_mask=False)


def test_the_docs_name_every_table_and_column_and_their_queries_run():
    page = (ROOT / "docs" / "index.md").read_text()
    index, _ = indexed(tell(1, length_s=400).events)
    for (table,) in index.rows("SELECT name FROM sqlite_master WHERE type = 'table'"):
        [row] = [line for line in page.splitlines() if line.startswith(f"| `{table}` |")]
        columns = [one[1] for one in index.rows(f"PRAGMA table_info({table})")]
        assert [name for name in columns if f"`{name}`" not in row] == []
    queries = [block.partition("```")[0] for block in page.split("```sql\n")[1:]]
    assert len(queries) >= 2
    for query in queries:
        index.rows(query)


@pytest.mark.parametrize(
    "names",
    [
        [f"celery@payments-worker-high-priority-7d9f8c6b5-x{n:04}" for n in range(30)],
        [
            f"{kind}@worker-{n}.workers.production.svc.cluster.local"
            for n in range(12)
            for kind in "ab"
        ],
        [f"celery@{kind}-worker-high-priority-7d9f8c6b5-same" for kind in ("mail", "payments")],
    ],
)
def test_labels_keep_the_part_that_differs(names):
    found = labels(names).values()
    assert len(set(found)) == len(names) and max(map(len, found)) <= MAX_LABEL_CHARS

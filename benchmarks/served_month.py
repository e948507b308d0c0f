"""`probe serve` rebuilds the index of a simulated month, and serves its pages."""

import json
import time
from collections import defaultdict
from contextlib import suppress
from statistics import mean

from tests.support.brokers import Redis

from .made_month import DEPLOY_HOUR, HOUR_S, Month
from .measure import PROBE, cpu_of, memory_mb, middle
from .service import Service

DAYS = 30
ROUNDS = 5
REQUESTS = 20
IDLE_S = 10
MOST_GROWTH = 1.1


def _megabytes(paths):
    return sum(path.stat().st_size for path in paths) / 1e6


def _rebuild(bench, service, month):
    """Memory is the most that was resident in each third of the month."""
    began = time.monotonic()
    cpu_s, thirds_mb = {}, defaultdict(lambda: [0, 0, 0])
    while True:
        pids = service.pids()
        done_t = service.value("SELECT min(done_time) FROM progress WHERE end_part NOT NULL")
        # After the last row, the backfill checks the index.
        if done_t is None and "backfill" not in pids:
            break
        share = 1 if done_t is None else (done_t - month.start) / (month.end - month.start)
        third = min(max(int(3 * share), 0), 2)
        for name, pid in pids.items():
            with suppress(OSError):
                cpu_s[name] = cpu_of(pid)
                thirds_mb[name][third] = max(thirds_mb[name][third], memory_mb(pid))
        time.sleep(0.5)
    bench.say("the rebuild", f"{time.monotonic() - began:.0f} s in all")
    for name, sizes in thirds_mb.items():
        thirds = ", ".join(f"{size:.0f}" for size in sizes)
        bench.say(f"{name}, and its MB in each third", f"{cpu_s[name]:.1f} s of CPU; {thirds}")
        bench.check("memory, the last third over the first", sizes[2] / sizes[0], MOST_GROWTH)


def _sizes(bench, service):
    bench.say("the index", f"{service.index_bytes() / 1e6:.0f} MB")
    query = (
        "SELECT tbl_name, sum(pgsize) / 1e6 AS mb FROM dbstat JOIN sqlite_master USING (name) "
        "GROUP BY tbl_name HAVING mb >= 0.1 ORDER BY mb DESC"
    )
    for table, megabytes in service.rows(query):
        rows = service.value(f"SELECT count(*) FROM {table}")
        bench.say(f"  {table}", f"{megabytes:.1f} MB, {rows:,} rows")


def _counts(bench, service, month):
    queries = [
        ("commands", "calls", "SELECT count(*) FROM calls"),
        ("started", "starts", "SELECT total(start_was_seen) FROM workers"),
        ("left", "goodbyes", "SELECT count(*) FROM workers WHERE ending = 'left'"),
        ("died", "deaths", "SELECT count(*) FROM workers WHERE ending = 'died'"),
        ("Gap", "gaps", f"SELECT count(*) FROM gaps WHERE start < {month.end - 1}"),
    ]
    for method in ("revoke", "enable_events"):
        queries.append((method, method, f"SELECT count(*) FROM history WHERE what = '{method}'"))
    for step_s in (60, HOUR_S):
        for key, column in {
            "commands": "commands",
            "Reply": "replies",
            "Visited": "visits",
        }.items():
            query = f"SELECT total({column}) FROM totals WHERE step = {step_s}"
            queries.append((key, f"{column}, by {step_s} s", query))
    for key, what, query in queries:
        count = month.truth[key]
        bench.check(f"error in {count:,} {what}", abs(service.value(query) - count), 0)


def _page_cpu_s(service, path):
    """It includes what the process does anyway. No two addresses are alike, so none is cached."""
    pid = service.pids()["page"]
    before = cpu_of(pid)
    for _ in range(REQUESTS):
        # Only a browser reads this parameter.
        service.get(f"{path}&table={time.monotonic_ns()}")
    return (cpu_of(pid) - before) / REQUESTS


def _pages(bench, service, month, hour):
    since = month.start + hour * HOUR_S
    until = since + HOUR_S
    alone = month.record_alone(hour, bench.folder / f"served-hour-{hour}.jsonl")
    parts = sorted(service.data.glob("control.jsonl*"))
    peers = {
        f"probe report, hour {hour} alone": (alone,),
        "the same hour of the month": (*parts, "--since", since, "--until", until),
    }
    pages = {
        "the hour's page": (f"?since={since}&until={until}", 0.1),
        "the month's page": (f"?since={month.start}&until={month.end}", 0.5),
        "the month's page, live": ("?since=-31d", 0.5),
    }
    costs = defaultdict(list)
    for _ in range(ROUNDS):
        for name, arguments in peers.items():
            costs[name].append(bench.run(PROBE, "report", *arguments))
        for name, (path, _) in pages.items():
            costs[name].append(_page_cpu_s(service, path))
    reports = {name: middle(costs[name], mean) for name in peers}
    for name, cost in reports.items():
        bench.say(name, cost)
    peer_s = min(cost.cpu_s for cost in reports.values())
    for name, (path, at_most) in pages.items():
        cpu_s = mean(costs[name])
        bench.say(name, f"{cpu_s * 1000:.0f} ms of CPU, {len(service.get(path)) / 1000:.0f} kB")
        bench.check("CPU, over the cheaper report", cpu_s / peer_s, at_most)

    (run := bench.start(PROBE, "history", alone, "--json")).cost()
    served = service.get(f"api/history?since={since}&until={until}")
    ours, peer = (
        {(row["time"], row["what"]) for row in json.loads(text)}
        for text in (served, run.out.read_text())
    )
    bench.check(f"rows unlike the {len(peer)} of probe history", len(ours ^ peer), 0)


def serve_month(bench, days=DAYS):
    """30 days of 50 workers: the rebuild of the index, and the pages of an hour and of all"""
    data = bench.folder / "served-month"
    data.mkdir()
    # It ends with a minute, so its hours need not be those by which the index sums.
    month = Month(int(time.time()) // 60 * 60 - days * 24 * HOUR_S, days * 24)
    month.record(data / "control.jsonl")
    parts = list(data.glob("*.gz"))
    bench.say("events", f"{month.truth['events']:,}")
    bench.say(f"{len(parts)} compressed parts of 100 MB", f"{_megabytes(parts):.0f} MB")
    bench.say("the live part", f"{_megabytes(data.glob('*.jsonl')):.0f} MB")

    redis = Redis(bench.folder)
    bench.callback(redis.stop)
    service = Service(bench, redis.url, data, "--passive")
    _rebuild(bench, service, month)
    _sizes(bench, service)
    _counts(bench, service, month)

    pid = service.pids()["page"]
    before = cpu_of(pid)
    time.sleep(IDLE_S)
    bench.say("the page's process, idle", f"{(cpu_of(pid) - before) / IDLE_S:.1%} of a core")
    sizes = []
    # One in the middle, which has a deploy, and the last.
    for hour in (days // 2 * 24 + DEPLOY_HOUR, month.hours - 1):
        _pages(bench, service, month, hour)
        sizes.append(memory_mb(pid))
    bench.say("its MB after each hour's requests", ", ".join(f"{size:.0f}" for size in sizes))
    bench.check("memory, the second over the first", sizes[1] / sizes[0], MOST_GROWTH)
    service.stop()

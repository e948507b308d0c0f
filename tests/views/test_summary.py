"""The report in a terminal, and its verdict."""

import pytest

from pidbox_probe.calls.selection import Moment, Selection
from pidbox_probe.events import Gap
from pidbox_probe.reports.verdict import verdict
from pidbox_probe.views.summary import summary, visit

from ..support import stories
from ..support.made import FLEET, T0, answered, busy_fleet, command, heartbeats, in_order, run
from ..support.probe import SAMPLES, shared


def shown(events, view=summary, details=False, **options):
    snapshot, findings, _ = run(in_order(events), **options)
    return view(snapshot, findings, False, details=details).splitlines()


def fits(lines):
    return len(lines) <= 45 and max(map(len, lines)) <= 100


def pods(count):
    return tuple(f"celery@payments-worker-high-priority-7d9f8c6b5-x{n:04}" for n in range(count))


@pytest.mark.parametrize("view", [summary, visit])
@pytest.mark.parametrize("workers", [3, 2000])
def test_the_odd_worker_stands_out_on_one_screen(workers, view):
    fleet = pods(workers)
    events = [
        *answered(1, routed=fleet),
        *stories.look(5, dict.fromkeys(fleet, (1, 0)), fleet),
        *answered(20, routed=fleet, by=fleet[:-1]),
    ]
    lines = shown(events, view)
    assert fits(lines)
    assert lines[0] == f"ERROR: A worker does not answer: {fleet[-1]}."
    assert lines[1].startswith("First step: ")
    heading = next(n for n, line in enumerate(lines) if line.startswith("Worker "))
    odd, alike = lines[heading + 1 : heading + 3]
    assert odd.startswith("! ") and fleet[-1][-5:] in odd
    assert f"and {workers - 2:,} other" in alike


def test_a_worker_that_is_odd_with_no_finding_gets_its_own_line():
    names = tuple(sorted(f"celery@pod-{n}" for n in range(200)))
    extra = [command(n / 9 + n % 3, "stats", ["celery@pod-77"], routed=names) for n in range(40)]
    rows = [line for line in shown([*busy_fleet(200, 1000), *extra]) if line.startswith("celery@")]
    assert rows[0].startswith("celery@pod-77 ") and "others" in rows[-1] and len(rows) <= 3


def test_every_kind_of_finding_at_once_still_fits_and_details_has_them_whole():
    events = stories.tell(stories.troubled, 0)
    findings = run(events).findings
    lines = shown(events)
    assert fits(lines) and all(f"[{finding.id}]" in "".join(lines) for finding in findings)
    whole = " ".join(" ".join(shown(events, details=True)).split())
    assert all(" ".join(finding.remedy.split()) in whole for finding in findings)
    assert all(title in whole for title in ("Method", "Consumer", "Late acks", "Peak/s"))


@pytest.mark.parametrize("details", [False, True])
def test_replies_that_could_not_be_seen_are_not_shown_as_0(details):
    events = [beat for name in FLEET for beat in heartbeats(name, 0, 20)]
    events += answered(5, source="fanout", by=["w@a"])
    lines = shown(events, details=details, until=20, coverage=("inferred", "partial"))
    heading = next(line for line in lines if line.startswith("Worker "))
    end = heading.index("Replies") + len("Replies")
    cells = [line[:end].split()[-1] for line in lines if line.startswith("w@")]
    assert cells == (["1+", "?", "?"] if details else ["?"])


@pytest.mark.parametrize(
    ("events", "options", "level", "words"),
    [
        ([*answered(1)], {}, "ok", "No problem was found."),
        ([command(1, "revoke")], {}, "info", "1 finding for information"),
        ([*answered(1), Gap(T0 + 5, "tap", "lost", T0 + 9)], {}, "ok", "some messages were missed"),
        ([], {}, "ok", "no worker and no command was seen"),
        ([*answered(1, after_s=3)], {"until": 500}, "warning", "over now. There are 2 more"),
        ([], {"selection": Selection(since=Moment(T0 + 999))}, "warning", "Nothing could be"),
    ],
)
def test_the_verdict_claims_no_more_than_was_seen(events, options, level, words):
    found = verdict(*run(events, **options)[:2])
    assert found.level == level and words in found.text and found.first_step


@pytest.mark.parametrize("name", ["fanout", "hoarding", "liveness", "no-reply", "redis", "gossip"])
def test_a_real_capture_fits_and_json_has_the_same_verdict(name, probe):
    path = SAMPLES / f"{name}.pcap" if name != "gossip" else shared("gossip.pcap")
    text = probe("report", path).stdout
    report = probe.json("report", path)
    assert fits(text.splitlines())
    assert report["verdict"]["text"] in " ".join(text.split()[:40])
    assert ("named a destination" in text) == bool(report["totals"]["addressed"])

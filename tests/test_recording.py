import gzip
import json
from pathlib import Path

import pytest

from pidbox_probe.events import KINDS, Command, Delivery
from pidbox_probe.files.inputs import Inputs
from pidbox_probe.files.recording import Writer, reader
from tests.support.made import T0, command, record, watch

FROZEN = Path(__file__).parent / "frozen"
SAMPLE = (FROZEN / "format-1.jsonl").read_bytes()
EXPECTED = json.loads((FROZEN / "format-1.report.json").read_text())
# The frozen report has a wrong null here: a second watch in a file used to wipe these times.
EXPECTED["workers"]["celery@alpha"]["last_seen"] = 1798237344.296017
EXPECTED["workers"]["celery@beta"]["last_seen"] = 1798237344.29535
# Its mean rates are wrong too: they were over the whole time, with a gap of 2 s in it.
for row in (EXPECTED["totals"], *EXPECTED["methods"].values(), *EXPECTED["workers"].values()):
    for rate in filter(None, row["per_second"].values()):
        corrected = rate["mean"] * EXPECTED["duration_s"] / (EXPECTED["duration_s"] - 2)
        rate["mean"] = pytest.approx(corrected, abs=0.0011)


def contains(new, old):
    """A later release may add keys and reword prose, and nothing else."""
    if isinstance(old, dict):
        return all(key in new and contains(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == old


@pytest.fixture
def report(probe):
    def read(data, name="sample.bin"):
        (probe.folder / name).write_bytes(data)
        return probe.json("report", name)

    return read


def test_the_frozen_samples_hold_every_kind_and_open_whole(report):
    samples = [path.read_bytes() for path in FROZEN.glob("format-1*.jsonl")]
    lines = [line for sample in samples for line in sample.splitlines()]
    events = [json.loads(line) for line in lines]
    events += [inner for one in events for inner in one.get("events", ())]
    assert {one.get("kind") for one in events} == {None, *KINDS}
    assert contains(report(SAMPLE), EXPECTED)


SAVED_AGAIN = {
    "crlf": SAMPLE.replace(b"\n", b"\r\n"),
    "byte-order mark": b"\xef\xbb\xbf" + SAMPLE,
    "blank lines": b"\n" + SAMPLE.replace(b"\n", b"\n \n"),
    "no last newline": SAMPLE.rstrip(),
    "two lines run together": SAMPLE.replace(b'}\n{"kind":"reply"', b'}{"kind":"reply"'),
    "gzip": gzip.compress(SAMPLE),
    "a kind from a later release": SAMPLE + b'{"kind": "novel", "t": 1}\n',
    "a field from a later release": SAMPLE.replace(
        b'"kind":"reply",', b'"kind":"reply","novel":1,'
    ),
}


@pytest.mark.parametrize("how", SAVED_AGAIN)
def test_saved_again_it_reads_the_same(how, report):
    assert report(SAVED_AGAIN[how]) == report(SAMPLE)


def test_joined_with_cat_it_reads_as_its_parts_do(report, probe):
    for name in ("fanout", "liveness"):
        probe("decode", FROZEN.parents[1] / "captures" / f"{name}.pcap", "-o", name)
    joined = b"".join(
        b"\xef\xbb\xbf" + (probe.folder / n).read_bytes() for n in ("fanout", "liveness")
    )
    assert report(joined) == probe.json("report", "liveness", "fanout")
    assert report(joined)["totals"]["commands"] == 24


def test_a_cut_last_line_is_reported_and_skipped(report):
    cut = report(SAMPLE[:-9])
    assert cut["totals"]["commands"] == EXPECTED["totals"]["commands"]
    assert "cut short" in cut["notes"][-1]
    assert "cut short" in report(gzip.compress(SAMPLE)[:-200])["notes"][-1]


@pytest.mark.parametrize(
    "damage", [b"\xff\xfe{", b"[1]", b'{"kind":"command","t":"x"}', b"[" * 99_999], ids=range(4)
)
def test_a_damaged_line_is_counted_and_skipped(damage, report):
    lines = SAMPLE.splitlines()
    damaged = report(b"\n".join([*lines[:5], damage, damage, *lines[5:]]))
    assert damaged["totals"]["commands"] == EXPECTED["totals"]["commands"]
    assert damaged["totals"]["gaps"] == EXPECTED["totals"]["gaps"] + 1
    assert "A damaged line of sample.bin was skipped. (2 times)" in damaged["notes"]


@pytest.mark.parametrize("batch_bytes", [1, 300, 1500])
def test_where_a_batch_ends_changes_nothing(batch_bytes, tmp_path, monkeypatch):
    def read():
        return [event for batch in Inputs([str(path)]).batches() for event in batch]

    lines = SAMPLE.splitlines()
    lines[7:9] = [b"junk", b"", lines[7][:-1], b"\xef\xbb\xbf" + lines[7]]
    (path := tmp_path / "x").write_bytes(b"\n".join(lines)[:-5])
    whole = read()
    topics = [event.topic for event in whole if event.source == "file" and hasattr(event, "topic")]
    assert topics == ["damaged", "damaged", "cut"]
    monkeypatch.setattr(reader, "BATCH_BYTES", batch_bytes)
    assert read() == whole


def test_an_overlong_line_is_damage(report):
    first, rest = SAMPLE.split(b"\n", 1)
    long = b'{"kind":"note","t":1,"source":"","topic":"","text":"%s"}' % (b"x" * 2**23)
    damaged = report(b"\n".join([first, long, rest]))
    assert damaged["totals"]["commands"] == EXPECTED["totals"]["commands"]
    assert "A damaged line" in str(damaged["notes"])


PODS = tuple(f"celery@pod-{n:03}" for n in range(200))


def commands_in(*paths):
    batches = Inputs([*map(str, paths)]).batches()
    return [event for batch in batches for event in batch if isinstance(event, Command)]


@pytest.mark.parametrize("rotate_bytes", [None, 20_000])
def test_a_large_fleet_is_not_listed_on_every_line(rotate_bytes, tmp_path):
    sent = [command(n / 10, routed=PODS[n // 150 : 3 if n % 7 == 0 else None]) for n in range(400)]
    writer = Writer(tmp_path / "out", rotate_bytes=rotate_bytes)
    writer.write([*watch(sent)])
    writer.close()
    parts = sorted(tmp_path.iterdir())
    assert commands_in(*parts) == sent
    # Each part also restates who was there.
    assert sum(part.read_text().count(PODS[-1]) for part in parts) < 15 + len(parts)
    assert all(one.routed for part in parts for one in commands_in(part))


def test_a_lost_list_of_workers_is_not_replaced_by_an_older_one(tmp_path, report):
    path = record(tmp_path / "out", [command(n / 10, routed=PODS[n > 0 :]) for n in range(104)])
    lines = path.read_bytes().splitlines(keepends=True)
    del lines[4]
    path.write_bytes(b"".join(lines))
    assert [one.routed for one in commands_in(path)] == [PODS, *[None] * 100, PODS[1:], PODS[1:]]
    assert report(path.read_bytes())["coverage"]["deliveries"] == "inferred"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (SAMPLE.replace(b'"version":1', b'"version":2', 1), "Upgrade"),
        (SAMPLE.decode().encode("utf-16"), "UTF-8"),
        (b"", "is empty"),
        (b'{"totals": {}}', "not a capture"),
    ],
    ids=range(4),
)
def test_what_is_no_recording_is_named(data, cause, probe):
    (probe.folder / "x").write_bytes(data)
    assert cause in probe.refuses("report", "x")


def test_force_with_rotate_names_the_parts_that_it_deletes(probe):
    record(probe.folder / "in", [command(n) for n in range(20)])
    arguments = ("decode", "in", "-q", "-o", "out", "--rotate", "2kB")
    probe(*arguments)
    parts = sorted(part.name for part in probe.folder.glob("out.*"))
    assert "delete its finished parts: out.0001" in probe.refuses(*arguments)
    said = probe(*arguments, "--force").stderr
    assert parts and all(f"--force deleted {part}\n" in said for part in parts)
    assert "finished parts" in " ".join(probe("listen", "--help").stdout.split())


def ids(count, width=36):
    return [f"{n:0{width}}" for n in range(count)]


@pytest.mark.parametrize(
    ("method", "given", "kept", "cut"),
    [
        ("revoke", "one", ["one"], 0),
        ("terminate", ids(2000), ids(2000), 0),
        ("revoke", ids(100_005), ids(100_000), 5),
        ("revoke", ["a", {}, None, "x" * 300, "password=x"], ["a"], 4),
        ("custom", "one", [], 0),
    ],
    ids=range(5),
)
def test_a_revoke_keeps_its_ids(method, given, kept, cut, tmp_path):
    path = record(tmp_path / "out", [command(1, method, arguments={"task_id": given})])
    [read] = commands_in(path)
    assert (list(read.task_ids), read.task_ids_cut) == (kept, cut)


def test_ids_too_long_for_a_line_are_counted(tmp_path):
    given = ids(100_000, width=120)
    [read] = commands_in(
        record(tmp_path / "out", [command(1, "revoke", arguments={"task_id": given})])
    )
    assert 60_000 < len(read.task_ids) == 100_000 - read.task_ids_cut < 100_000
    assert list(read.task_ids) == given[: len(read.task_ids)]


def test_long_revokes_that_share_a_digest_keep_their_own_ids(tmp_path):
    sent = [command(1, "revoke", arguments={"task_id": [*ids(200), last]}) for last in "aaba"]
    path = record(tmp_path / "out", [Delivery(T0 + 1, "capture", "w@a", one) for one in sent])
    events = [event for batch in Inputs([str(path)]).batches() for event in batch]
    assert len({one.digest for one in sent}) == 1
    assert [event.command for event in events if isinstance(event, Delivery)] == sent


@pytest.mark.parametrize("saw_publish", [True, False])
def test_deliveries_do_not_repeat_the_ids(saw_publish, tmp_path):
    def delivered():
        events = [event for batch in Inputs([str(path)]).batches() for event in batch]
        return [event.command for event in events if isinstance(event, Delivery)]

    sent = command(1, "revoke", source="capture", arguments={"task_id": ids(2000)})
    copies = [Delivery(T0 + 1, "capture", pod, sent) for pod in PODS[:20]]
    path = record(tmp_path / "out", [sent, *copies] if saw_publish else copies)
    assert path.read_text().count(sent.task_ids[-1]) == 1
    assert delivered() == [sent] * 20
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(line for line in lines if sent.task_ids[-1] not in line))
    assert {(one.task_ids, one.task_ids_cut) for one in delivered()} == {((), 2000)}

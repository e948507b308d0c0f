"""A recording that is stopped, killed and continued, and the parts that it keeps."""

import gzip
import os
import resource
import signal
import sys
import time
from contextlib import closing
from itertools import count

import pytest

from pidbox_probe.errors import ProbeError
from pidbox_probe.events import Command, Coverage, Gap, Note, Started, Stopped
from pidbox_probe.files import outputs
from pidbox_probe.files.inputs import Inputs
from pidbox_probe.files.recording import RecordingOptions, Writer, new_file, parts
from pidbox_probe.files.recording.parts import Retention
from tests.support.fleet import ALPHA
from tests.support.made import T0, command
from tests.support.waiting import until

COMPRESSED = {"rotate_bytes": 1000, "retention": Retention(compress=True)}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "control.jsonl"


def run(path, times, on_written=lambda t: None, **options):
    """A watch that sees one command at each of the times."""
    with closing(RecordingOptions(path, append=True, **options).open()) as writer:
        start = T0 + times[0]
        writer.write([Started(start, "tap"), Coverage(start, "tap", True, "observed", "complete")])
        for t in times:
            writer.write([command(t)])
            on_written(t)
        writer.write([Stopped(T0 + times[-1], "tap")])


def read(path, kind):
    batches = Inputs([str(one) for one in path.parent.glob(f"{path.name}*")]).batches()
    return [event for batch in batches for event in batch if isinstance(event, kind)]


def times(path):
    return [event.t - T0 for event in read(path, Command)]


def names(path):
    return sorted(one.name.removeprefix(path.name) for one in path.parent.iterdir())


@pytest.mark.parametrize("options", [{}, {"rotate_bytes": 1000}, COMPRESSED], ids=range(3))
def test_after_a_clean_stop_the_time_between_is_a_gap(options, path):
    run(path, range(10), **options)
    run(path, range(50, 60), **options)
    assert times(path) == [*range(10), *range(50, 60)]
    assert [(gap.t - T0, gap.until - T0) for gap in read(path, Gap)] == [(9, 50)]
    assert read(path, Note) == []


def test_cut_at_any_byte_it_goes_on(path):
    run(path, [1, 2])
    whole = path.read_bytes()
    ends = [whole.index(b"\n", whole.index(b'"command","t":%d' % (T0 + t))) for t in (1, 2)]
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        run(path, [50])
        assert times(path) == [*(t for t, end in enumerate(ends, 1) if size >= end), 50]
        assert read(path, Note) == []
        assert len(read(path, Gap)) == (size >= whole.index(b"\n", whole.index(b"started")))


def test_killed_at_any_step_nothing_is_lost_or_counted_twice(tmp_path):
    """A child kills itself before its Nth call to the file system, for every N."""

    def die_at(step):
        calls = count()

        def on_call(_frame, event, function):
            is_io = event == "c_call" and function.__name__ in (
                *("open", "write", "rename", "replace", "unlink", "truncate", "utime", "flock"),
            )
            if is_io and next(calls) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.setprofile(on_call)
        parts.threading.setprofile(on_call)

    states = set()
    for step in count():
        path = tmp_path / str(step) / "control.jsonl"
        path.parent.mkdir()
        run(path, [0], **COMPRESSED)
        heard, told = os.pipe()
        if not (child := os.fork()):
            try:
                die_at(step)
                run(path, range(1, 9), lambda t, to=told: os.writev(to, [bytes([t])]), **COMPRESSED)
            finally:
                os._exit(0)
        os.close(told)
        was_killed = os.WIFSIGNALED(os.waitpid(child, 0)[1])
        with open(heard, "rb") as pipe:
            written = [0, *pipe.read()]
        states |= set(names(path)) if path.exists() else {"no live file"}
        # The other thread may end the process between a write and the word of it.
        before = times(path)
        assert before in (written, [*written, written[-1] + 1])
        run(path, [50], **COMPRESSED)
        assert times(path) == [*before, 50]
        assert all(name == "" or name.endswith(".gz") for name in names(path))
        assert read(path, Gap)[-1].until == T0 + 50 and read(path, Note) == []
        if not was_killed:
            break
    assert states >= {"no live file", ".0001", ".0001.gz", ".control.jsonl.compressing"}


@pytest.mark.parametrize("size", [0, 20])
def test_a_live_file_with_no_header_yet_does_not_hide_the_parts(size, path):
    run(path, range(10), rotate_bytes=1000)
    path.rename(parts.part_path(path, len(names(path))))
    path.write_bytes(parts.part_path(path, 1).read_bytes()[:size])
    assert times(path) == [*range(10)]


def test_a_second_writer_is_refused_also_during_a_rotation(path, monkeypatch):
    refusals = []

    def try_to_write():
        for options in ({"append": True}, {"force": True}, {"force": True, "rotate_bytes": 1000}):
            with pytest.raises(ProbeError, match="another probe is writing"):
                Writer(path, **options)
            refusals.append(path.exists())

    def claim(target, wait=False, original=outputs.claim):
        if wait:
            try_to_write()
        return original(target, wait=wait)

    monkeypatch.setattr(outputs, "claim", claim)
    run(path, range(10), lambda _: try_to_write(), rotate_bytes=1000)
    assert times(path) == [*range(10)] and set(refusals) == {True, False}


def test_no_other_output_replaces_a_live_recording(path):
    (link := path.with_name("link")).symlink_to(path)
    with (
        closing(Writer(path)),
        pytest.raises(ProbeError, match="another probe"),
        new_file(link, True),
    ):
        pass
    assert path.read_bytes().startswith(b'{"format"')


def test_parts_are_kept_by_number_across_restarts(path):
    run(path, range(40), **COMPRESSED)
    run(path, range(50, 60), rotate_bytes=1000, retention=Retention(keep=3, compress=True))
    live, older, newer = names(path)
    assert live == "" and int(older[1:5]) + 1 == int(newer[1:5]) > 5
    assert times(path)[-5:] == [*range(55, 60)]
    assert {one.stat().st_mode & 0o777 for one in path.parent.iterdir()} == {0o600}


def test_parts_are_kept_by_age_also_while_nothing_is_written(path, monkeypatch):
    def age(number, days):
        [part] = path.parent.glob(f"*.{number:04}*")
        os.utime(part, (time.time() - days * 86400,) * 2)

    monkeypatch.setattr(parts, "AGE_CHECK_S", 0.01)
    run(path, range(20), rotate_bytes=1000)
    age(1, days=31)
    age(2, days=29)
    retention = Retention(keep_s=30 * 86400, compress=True)
    with closing(Writer(path, rotate_bytes=1000, retention=retention, append=True)):
        until(lambda: all(name.endswith(".gz") for name in names(path)[1:]))
        assert names(path)[1] == ".0002.gz"
        assert time.time() - path.with_name(f"{path.name}.0002.gz").stat().st_mtime > 28 * 86400
        age(2, days=31)
        until(lambda: names(path)[1] == ".0003.gz")


def test_a_part_that_cannot_be_compressed_stays(path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    said = []
    run(path, range(10), announce=said.append, **COMPRESSED)
    assert times(path) == [*range(10)] and names(path)[:2] == ["", ".0001"]
    assert len(said) == 1 and "No space left" in said[0]


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda _: b"my notes", {}, "not a capture"),
        (gzip.compress, {}, "compressed"),
        (lambda data: data.replace(b'"version":1', b'"version":2'), {}, "Upgrade"),
        (bytes, {"strict_mask": False}, "is marked as strictly masked"),
    ],
)
def test_what_cannot_be_continued_is_left_alone(change, options, cause, path):
    run(path, [1])
    path.write_bytes(before := change(path.read_bytes()))
    with pytest.raises(ProbeError, match=cause):
        run(path, [2], **options)
    assert path.read_bytes() == before


def test_listen_goes_on_after_a_stop_a_kill_and_a_full_disk(redis, new_fleet, probe):
    path = probe.folder / "control.jsonl"
    fleet = new_fleet(redis.url).start(ALPHA)
    arguments = ("listen", "-b", redis.url, "-o", path, "--rotate", "4kB", "--compress")

    def listen(**options):
        return probe.start(*arguments, "--append", **options).wait_for("listening")

    def revoke(tap, name):
        for n in range(15):
            fleet.cast("revoke", task_id=f"{name}-{n}")
        tap.wait_for("revoke", 15, where="out")
        return [f"{name}-{n}" for n in range(15)]

    sent = revoke(tap := listen(), "stopped")
    for flag in ("--append", "--force"):
        assert "another probe is writing" in probe.refuses(*arguments, flag)
    tap.end(signal.SIGTERM)
    sent += revoke(tap := listen(), "killed")
    tap.end(signal.SIGKILL, status=-signal.SIGKILL)

    # A limit on a file's size fails a write halfway, as a full disk does.
    room = (path.stat().st_size + 700,) * 2
    full = probe(
        *arguments[:5],
        "--append",
        status=2,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, room),
    )
    assert "--append" in full.stderr and path.stat().st_size == room[0]

    sent += revoke(tap := listen(), "last")
    tap.end()
    assert [event.task_ids[0] for event in read(path, Command)] == sent
    report = probe.json("report", *probe.folder.glob("control.jsonl*"))
    # The last two gaps are one if the full disk left room for no later line.
    assert report["totals"]["commands"] == 45 and report["totals"]["gaps"] in (2, 3)
    for words in ("was stopped", "ended abruptly", "middle of a line"):
        assert words in str(report["notes"])


def test_only_parts_that_are_missing_are_said_to_be(path):
    run(path, range(20), rotate_bytes=1000)
    path.rename(parts.part_path(path, len(names(path))))
    path.touch()
    assert read(path, Note) == []
    parts.part_path(path, 2).unlink()
    [note] = read(path, Note)
    assert "missing between" in note.text and ".0003" in note.text

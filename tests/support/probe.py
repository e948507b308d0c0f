"""Runs `probe` as a user would: as a process."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from .brokers import kill_group
from .waiting import until

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "captures"
PROBE = [sys.executable, "-m", "pidbox_probe"]


def shared(name):
    path = ROOT.parent / "shared" / "captures" / name
    return (
        path if path.exists() else pytest.skip("the reference captures are not beside the checkout")
    )


def counts(report):
    """A report's workers in the shape of `Fleet.truth`."""
    words = ("received", "handled", "replies")
    return {name: {word: row[word] for word in words} for name, row in report["workers"].items()}


def found(report, id):
    return [finding for finding in report["findings"] if finding["id"] == id]


def alarms(report):
    return sorted((f["id"], f["subject"]) for f in report["findings"] if f["severity"] != "info")


class Running:
    def __init__(self, probe, arguments, **options):
        stem = probe.folder / f"run-{len(probe.running)}"
        self._probe, self.recording = probe, stem.with_suffix(".jsonl")
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        arguments = [self.recording if word is ... else word for word in arguments]
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = subprocess.Popen(
                [*PROBE, *map(str, arguments)],
                **{"stdout": out, "stderr": err, "stdin": subprocess.DEVNULL, **options},
                cwd=probe.folder,
                start_new_session=True,
            )

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    def wait_for(self, text, times=1, where="err"):
        def is_there():
            has_ended = self.process.poll() is not None
            has_come = self._text(where).count(text) >= times
            assert has_come or not has_ended, self.err
            return has_come

        until(is_there, f"{text!r} on {where}")
        return self

    def _text(self, where):
        if where == "recording":
            return self.recording.read_text() if self.recording.exists() else ""
        return getattr(self, where)

    def send(self, number):
        self.process.send_signal(number)

    def end(self, number=signal.SIGINT, status=0):
        if number:
            self.send(number)
        assert self.process.wait(60) == status, self.err
        assert "Traceback" not in self.err
        return self

    def report(self):
        if self.process.poll() is None:
            self.end()
        return self._probe.json("report", self.recording)


class Probe:
    def __init__(self, folder):
        self.folder, self.running = folder, []

    def __call__(self, *arguments, status=0, env=None, **options):
        done = subprocess.run(
            [*PROBE, *map(str, arguments)],
            capture_output=True,
            text=True,
            env={**os.environ, **(env or {})},
            timeout=120,
            **{"cwd": self.folder, **options},
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def refuses(self, *arguments, **options):
        """Returns the one line that says why."""
        done = self(*arguments, status=2, **options)
        assert done.stdout == "" and done.stderr.count("\n") == 1, done.stderr
        return done.stderr

    def start(self, *arguments, **options):
        """`...` stands for a recording of the run's own."""
        self.running.append(Running(self, arguments, **options))
        return self.running[-1]

    def listen(self, url, *arguments, **options):
        where = ("-b", url) if url else ()
        return self.start("listen", *where, "-o", ..., *arguments, **options).wait_for("listening")

    def doctor(self, url, *arguments, **options):
        return self.json("doctor", "-b", url, *arguments, **options)

    def stop(self):
        for one in self.running:
            kill_group(one.process)

"""A real `probe serve`, and its processes."""

import signal
import sqlite3
import urllib.request
from contextlib import closing, suppress
from pathlib import Path

from tests.support.waiting import accepts, free_port, until

from .measure import PROBE

_MODULES = {"pidbox_probe.service.live": "page", "pidbox_probe.service.backfill": "backfill"}


def descendants(pid):
    with suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, listing.read_text().split()):
                yield child
                yield from descendants(child)


class Service:
    def __init__(self, bench, broker_url, data, *flags):
        self.data = data
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/"
        address = f"127.0.0.1:{self.port}"
        self._run = bench.start(
            PROBE, "serve", "-b", broker_url, "--data", data, "--http", address, *flags
        )
        until(lambda: accepts(self.port), "the service")
        self.get("healthz")

    def pids(self):
        """Of the recorder, the page and, while it runs, the backfill."""
        found = {"recorder": self._run.process.pid}
        for pid in descendants(found["recorder"]):
            with suppress(OSError):
                words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
                # A child that has only just been forked has its parent's words.
                for name in (_MODULES[word] for word in words if word in _MODULES):
                    found.setdefault(name, pid)
        return found

    def get(self, path):
        with urllib.request.urlopen(self.url + path, timeout=60) as answer:
            return answer.read()

    def rows(self, query, *values):
        uri = f"file:{self.data}/index.sqlite?mode=ro"
        with closing(sqlite3.connect(uri, uri=True)) as index:
            return index.execute(query, values).fetchall()

    def value(self, query, *values):
        return self.rows(query, *values)[0][0]

    def index_bytes(self):
        """With what is still in its write-ahead log."""
        return self.value("PRAGMA page_count") * self.value("PRAGMA page_size")

    def stop(self):
        self._run.process.send_signal(signal.SIGINT)
        self._run.cost()

"""A running `probe serve`, and requests to it."""

import json
import re
import signal
import sqlite3
import urllib.error
import urllib.request
from contextlib import closing
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from .waiting import free_port, until


class Answer(NamedTuple):
    status: int
    text: str
    headers: object


class Served:
    """`arguments` name the files, or the broker. A broker gets the folder `self.data`."""

    def __init__(self, probe, *arguments, host="127.0.0.1", **options):
        self._probe = probe
        self._options = options
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/"
        self.data = probe.folder / "data"
        folder = ("--data", self.data) if "-b" in arguments else ()
        self.arguments = ("serve", *arguments, *folder, "--http", f"{host}:{self.port}")
        self.start()

    def start(self):
        """Also again, on the same port and folder."""
        self.run = self._probe.start(*self.arguments, **self._options).wait_for("serving http")
        assert self.get("healthz").status in (200, 503)

    def kill(self):
        self.run.end(signal.SIGKILL, status=-signal.SIGKILL)

    def get(self, path="", method="GET", **headers):
        request = urllib.request.Request(self.url + path, headers=headers, method=method)
        try:
            with urllib.request.urlopen(request, timeout=60) as answer:
                return Answer(answer.status, answer.read().decode(), answer.headers)
        except urllib.error.HTTPError as error:
            with error:
                return Answer(error.code, error.read().decode(), error.headers)

    def api(self, path):
        """It waits while the index catches up."""
        answer = until(lambda: (one := self.get(f"api/{path}")).status != 503 and one, "the index")
        assert answer.status == 200, answer.text
        return json.loads(answer.text)

    def verdict(self, query=""):
        return " ".join(
            re.sub("<.*?>", "", re.search("<h1>.*</h1>", self.get(query).text)[0]).split()
        )

    def samples(self, name):
        families = text_string_to_metric_families(self.get("metrics").text)
        return [one for family in families for one in family.samples if one.name == name]

    def alarms(self):
        active = (one.labels for one in self.samples("pidbox_finding_active") if one.value)
        return {(one["id"], one["subject"]) for one in active if one["severity"] != "info"}

    def sql(self, query, *values):
        with closing(sqlite3.connect(f"file:{self.data}/index.sqlite?mode=ro", uri=True)) as index:
            return index.execute(query, values).fetchall()

    def wait_for_visits(self, count=1):
        def visits():
            return self.sql("SELECT total(visits) FROM totals WHERE step = 60")[0][0]

        wanted = visits() + count
        until(lambda: visits() >= wanted, "a visit")

    def checkpoint(self):
        """Moves all of the index into its main file."""
        with closing(sqlite3.connect(self.data / "index.sqlite")) as index:
            index.execute("PRAGMA wal_checkpoint(TRUNCATE)")

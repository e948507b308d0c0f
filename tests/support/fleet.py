"""Real Celery workers, and clients that call them."""

import contextlib
import json
import os
import sys
from collections import Counter
from pathlib import Path

from celery import Celery
from kombu import pools

from .brokers import kill_group, spawn
from .waiting import TOOLS, missing, until

NAMES = ("celery@alpha", "celery@beta", "mail@gamma.example.org")
ALPHA, BETA, GAMMA = NAMES


def python_for(version):
    if version == "newest":
        return sys.executable
    python = TOOLS / f"celery-{version}" / "bin" / "python"
    return python if python.exists() else missing(f"Celery {version}", "run make test-full")


class Worker:
    def __init__(self, fleet, name, flags, settings):
        stem = fleet.folder / f"worker-{len(fleet.started)}"
        self.name = name
        self.truth = stem.with_suffix(".truth")
        self.log = stem.with_suffix(".log")
        self.truth.touch()
        command = [python_for(fleet.version), "-m", "celery", "-A", "fleet_app", "worker"]
        env = fleet.env(**settings) | {"FLEET_TRUTH": str(self.truth)}
        self.process = spawn([*command, "-n", name, *flags], self.log, env=env, cwd=fleet.folder)

    def counts(self):
        return Counter(self.truth.read_text().split())

    def is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        return self.counts()["ready"]

    def kill(self):
        kill_group(self.process)


class Fleet:
    def __init__(self, url, folder, version="newest", **settings):
        self.folder = folder
        self.version = version
        self.settings = {"broker_url": url, **settings}
        self.started = []
        self.workers = {}
        self.monitors = []
        self.base = {}
        self.gate = folder / "gate"

    def env(self, **settings):
        return os.environ | {
            "FLEET_SETTINGS": json.dumps(self.settings | settings),
            "PYTHONPATH": str(Path(__file__).parent),
            "C_FORCE_ROOT": "1",
        }

    def start(self, *names, **options):
        return self.wait_ready([self.launch(name, **options) for name in names or NAMES])

    def launch(self, name, pool="solo", concurrency=1, flags=(), mingle=False, **settings):
        """Does not wait, so that unlike workers can start side by side."""
        flags = ["-P", pool, "-c", concurrency, *flags, *([] if mingle else ["--without-mingle"])]
        self.workers[name] = Worker(self, name, flags, settings)
        self.started.append(self.workers[name])
        return self.workers[name]

    def wait_ready(self, workers=None):
        for worker in workers or self.workers.values():
            until(worker.is_ready, f"{worker.name} to start", timeout=120)
        self.forget()
        return self

    def start_monitor(self, **settings):
        """A process that reads every event, from the queue `celeryev.<its pid>`."""
        log = self.folder / f"monitor-{len(self.monitors)}.log"
        command = [sys.executable, "-c", "import fleet_app; fleet_app.monitor()"]
        self.monitors.append(spawn(command, log, env=self.env(**settings)))
        until(lambda: "an event" in log.read_text(), "the monitor's first event")
        return self.monitors[-1]

    def forget(self):
        """Counts the truth from now on."""
        self.base = {name: worker.counts() for name, worker in self.workers.items()}

    def truth(self):
        since = {name: w.counts() - self.base[name] for name, w in self.workers.items()}
        words = ("received", "handled", "replies")
        return {name: {word: counts[word] for word in words} for name, counts in since.items()}

    def wait_received(self, count):
        until(lambda: all(row["received"] >= count for row in self.truth().values()), "deliveries")

    def wait_for(self, name, word, count):
        until(lambda: self.workers[name].counts()[word] >= count, f"{count} {word} on {name}")

    @contextlib.contextmanager
    def client(self, **settings):
        """A new client: its own connections, reply key and clock."""
        with Celery(set_as_current=False) as app:
            app.conf.update(self.settings | settings)
            try:
                yield app
                # A reset only drops the sockets, and RabbitMQ may then lose the last publishes.
                for connection in [app.pool.acquire() for _ in range(app.pool.limit)]:
                    connection.close()
            finally:
                pools.reset()

    def call(self, method, *destination, limit=None, timeout=20, arguments=None, **options):
        with self.client(**options.pop("settings", {})) as app:
            return app.control.broadcast(
                method,
                arguments=arguments,
                destination=list(destination) or None,
                reply=True,
                timeout=timeout,
                limit=limit or len(destination) or len(self.workers),
                **options,
            )

    def cast(self, method, *destination, **arguments):
        with self.client() as app:
            app.control.broadcast(method, arguments, destination=list(destination) or None)

    def hold(self, count, *args, **options):
        """Sends tasks that run until the fleet is stopped."""
        with self.client() as app:
            for _ in range(count):
                app.send_task("hold", [str(self.gate), *args], **options)

    def nap(self, count, seconds=0, **options):
        with self.client() as app:
            for _ in range(count):
                app.send_task("nap", [seconds], **options)

    def story(self):
        """Nine commands from new clients, in every way of addressing. Each caller is answered."""
        assert len(self.call("ping")) == 3
        for name in NAMES:
            assert self.call("ping", name) == [{name: {"ok": "pong"}}]
        assert len(self.call("stats", ALPHA, BETA)) == 2
        assert len(self.call("ping", pattern="celery@*", matcher="glob", limit=2)) == 2
        assert len(self.call("ping", pattern=r"mail@\w+", matcher="pcre", limit=1)) == 1
        for _ in range(2):
            self.cast("revoke", BETA, task_id="twice-the-same")
        self.wait_received(9)

    def stop(self):
        for worker in self.started:
            worker.kill()
        for monitor in self.monitors:
            kill_group(monitor)

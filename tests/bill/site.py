"""A fleet with what runs beside one: a monitor, a stream of tasks, and liveness checks."""

import contextlib
import itertools
import sys
import threading
import time
from collections import Counter

from celery import Celery

from pidbox_probe.brokers.settings import from_url
from pidbox_probe.inquiry.ping import ping

from ..support.brokers import kill_group, spawn
from ..support.waiting import free_port

FIGURES = ("worker_events", "task_events", "gossip_deliveries", "monitor_deliveries")
# It says when it is bound, and sends no command.
MONITOR = """
import event_truth
from fleet_app import app, note

with app.connection() as connection:
    receiver = app.events.Receiver(connection)
    receiver.on_iteration = lambda: note("ready")
    receiver.capture(wakeup=False)
"""


class Site:
    def __init__(self, request, url, **settings):
        self.url = url
        self.fleet = request.getfixturevalue("new_fleet")(url, imports=["event_truth"], **settings)
        self.hush = self.fleet.folder / "hush"
        self._monitor_truth = self.fleet.folder / "monitor.truth"
        self._monitor_truth.touch()
        self._monitor = None
        request.addfinalizer(self.stop_monitor)

    def _start_monitor(self, *arguments):
        self.stop_monitor()
        env = self.fleet.env() | {"FLEET_TRUTH": str(self._monitor_truth)}
        log = self.fleet.folder / "monitor.log"
        self._monitor = spawn([sys.executable, *arguments], log, env=env, cwd=self.fleet.folder)

    def start_monitor(self):
        self._start_monitor("-c", MONITOR)

    def start_flower(self, *flags):
        where = ("--address=127.0.0.1", f"--port={free_port()}")
        self._start_monitor("-m", "celery", "-A", "fleet_app", "flower", *where, *flags)

    def stop_monitor(self):
        if self._monitor:
            kill_group(self._monitor)
            self._monitor = None

    def monitor_counts(self):
        return Counter(self._monitor_truth.read_text().split())

    def counts(self):
        """All that was ever counted inside the workers and the monitor."""
        return sum((worker.counts() for worker in self.fleet.started), self.monitor_counts())

    @contextlib.contextmanager
    def driven(self, tasks_per_s, check_period_s=None, check="celery"):
        """Calls keep to a timetable, so that one which comes late does not lower the rate."""
        stopping = threading.Event()
        names = list(self.fleet.workers)
        jobs = [(1 / tasks_per_s, 0, lambda app: app.send_task("nap", [0]))]
        for place, name in enumerate(names if check_period_s else ()):
            jobs.append((check_period_s, place / len(names), self._check(name, check)))

        def run(period_s, phase, job):
            began = time.monotonic() + phase * period_s
            with Celery(set_as_current=False) as app:
                app.conf.update(self.fleet.settings, broker_pool_limit=len(jobs) * 3)
                for turn in itertools.count():
                    if stopping.wait(began + turn * period_s - time.monotonic()):
                        return
                    job(app)

        threads = [threading.Thread(target=run, args=job) for job in jobs]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stopping.set()
            for thread in threads:
                thread.join()

    def _check(self, name, kind):
        if kind == "probe":
            return lambda _: ping(from_url(self.url), name, 5)
        return lambda app: app.control.ping([name], timeout=0.5, limit=1)

"""Stands for someone who runs a fleet under a supervisor, and does what a remedy says."""

import contextlib
import subprocess
import sys
from pathlib import Path

from ..support.waiting import until
from .forms import lines_to_paste, unsafe_in

# As long as a supervisor waits for a warm shutdown, before it kills.
GRACE_S = 15


def own_queue(name):
    return f"only-{name}"


class Operator:
    """Each worker also has a queue to itself, so that it can be shown to run tasks."""

    def __init__(self, broker, fleet):
        self.broker = broker
        self.fleet = fleet
        self.is_redis = broker.url.startswith("redis")
        self._commands = {}
        self._sent = []

    def start(self, *names, queues=("celery",), flags=(), pool="prefork", **options):
        for name in names:
            self._commands[name] = {"queues": queues, "flags": flags, "pool": pool, **options}
            consumed = ["-Q", ",".join([*queues, own_queue(name)])]
            self.fleet.launch(name, pool, flags=[*consumed, *flags], **options)
        self.fleet.wait_ready([self.fleet.workers[name] for name in names])

    def stop(self, name):
        worker = self.fleet.workers[name]
        worker.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            worker.process.wait(GRACE_S)
        worker.kill()
        self.forget(name)

    def forget(self, name):
        del self.fleet.workers[name]

    def restart(self, *names, add=(), **changes):
        """One at a time, each with its own command line and the flags to `add`."""
        for name in names:
            command = self._commands[name]
            self.stop(name)
            self.start(name, **command | {"flags": [*command["flags"], *add]} | changes)

    def send(self, count, queue="celery", seconds=0, task="mark", settings=None, **options):
        labels = [f"task-{len(self._sent) + n}" for n in range(count)]
        self._sent += labels
        with self.fleet.client(**settings or {}) as app:
            for label in labels:
                app.send_task(task, [label, seconds], queue=queue, **options)
        return labels

    def ended(self, *workers):
        words = (word for worker in workers or self.fleet.started for word in worker.counts())
        return {word.removeprefix("ended:") for word in words if word.startswith("ended:")}

    def run(self, line):
        """In a shell that has the broker's URL, as a worker's container does."""
        env = self.fleet.env() | ({} if self.is_redis else self.broker.server.env)
        path = f"{Path(sys.executable).parent}:{env['PATH']}"
        env |= {"PATH": path, "CELERY_BROKER_URL": self.broker.url}
        shell = ["bash", "-c", line]
        return subprocess.run(shell, env=env, cwd=self.fleet.folder, capture_output=True, text=True)

    def read(self, remedy, *phrases):
        """The remedy must say, in this order, what the test is about to do."""
        assert unsafe_in(remedy) == []
        rest = remedy
        for phrase in phrases:
            assert phrase in rest, remedy
            rest = rest.partition(phrase)[2]

    def follow(self, remedy, *phrases):
        """As `read`, and pastes each of its lines."""
        self.read(remedy, *phrases)
        for line in lines_to_paste(remedy):
            done = self.run(line)
            assert done.returncode == 0, done

    def check_no_harm(self, **options):
        """Every task that was sent has run to its end, and every worker runs a new one."""
        for name, worker in self.fleet.workers.items():
            [label] = self.send(1, own_queue(name), **options)
            until(lambda: label in self.ended(worker), f"{name} to run a task")  # noqa: B023
        until(lambda: self.ended().issuperset(self._sent), "every task to end", timeout=120)

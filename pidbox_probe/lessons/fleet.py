"""A lesson's workers, a client that calls them, and a kombu consumer that taps them."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import kombu
from kombu.exceptions import KombuError

from ..errors import Lost, ProbeError
from ..events import Event, Mailbox, QueueDepth, Source, WorkerSeen
from ..protocol import names, pidbox
from ..protocol.masking import mask_text
from ..protocol.text import clip
from . import embedded, worker
from .app import make_app
from .journal import Journal, TaskNews
from .venue import Venue
from .worker import SOURCE

PATIENCE_S = 30.0


class Fleet:
    """Unless it `notes_copies`, its workers do not note the commands and gossip they get."""

    def __init__(self, venue: Venue, folder: Path, notes_copies: bool = True) -> None:
        self.venue = venue
        self.folder = folder
        self.app = make_app(venue.settings, folder)
        self.workers: dict[str, subprocess.Popen[bytes]] = {}
        self.seen: list[Event] = []
        self.tasks: list[TaskNews] = []
        # The last that the tap took from the exchange, as kombu gave it.
        self.last_tapped: Any = None
        # The copies of heartbeats that workers received.
        self.gossip: list[WorkerSeen] = []
        self._notes_copies = notes_copies
        self._journal = Journal(folder)
        self._failure: Exception | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        stopping = threading.Event()
        is_bound = threading.Event()
        tap = threading.Thread(target=self._tap, args=(is_bound, stopping), daemon=True)
        with ExitStack() as stack:
            stack.callback(kombu.pools.reset)
            tap.start()
            stack.callback(tap.join, 5)
            stack.callback(stopping.set)
            stack.callback(lambda: self.stop(*self.workers))
            self.until(is_bound.is_set, "the tap")
            try:
                yield
            except (KombuError, OSError) as error:
                raise Lost(clip(str(error), 160)) from None

    def _tap(self, is_bound: threading.Event, stopping: threading.Event) -> None:
        namespace = self.venue.namespace

        def on_message(message: Any) -> None:
            self.last_tapped = message
            t = message.properties.get(embedded.SENT_T) or time.time()
            self.seen.append(pidbox.command(t, SOURCE, namespace, worker.from_kombu(message)))

        queue = kombu.Queue(
            f"{names.OWN_PREFIX}{namespace}", self.app.control.mailbox.exchange, exclusive=True
        )
        try:
            with (
                self.app.connection() as connection,
                connection.Consumer([queue], no_ack=True, on_message=on_message),
            ):
                while not stopping.is_set():
                    with suppress(TimeoutError):
                        connection.drain_events(timeout=0.05)
                    # On Redis, kombu subscribes only when it first waits.
                    is_bound.set()
        except Exception as error:
            self._failure = error

    def until(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while True:
            self.read_journal()
            if condition():
                return
            for name, process in self.workers.items():
                if process.poll() is not None:
                    raise ProbeError(f"the lesson's worker {name} ended: {self.last_words(name)}")
            if self._failure:
                raise Lost(clip(str(self._failure), 160))
            if time.monotonic() > deadline:
                raise ProbeError(f"gave up waiting for {what}. Is the machine overloaded?")
            time.sleep(0.02)

    def last_words(self, name: str) -> str:
        log = (self.folder / f"{name}.log").read_text(errors="replace")
        return clip(mask_text(log.strip().rpartition("\n")[2]), 200)

    def read_journal(self) -> None:
        for news in self._journal.read():
            if isinstance(news, TaskNews):
                self.tasks.append(news)
            elif isinstance(news, WorkerSeen) and news.source == Source.GOSSIP:
                self.gossip.append(news)
            elif news.source != Source.GOSSIP:
                self.seen.append(news)

    def start(
        self,
        *workers: str,
        pool: str = "solo",
        slots: int = 1,
        mingle: bool = False,
        gossip: bool = False,
        heartbeats: bool = False,
        **settings: Any,
    ) -> None:
        flags = ["-P", pool, "-c", str(slots), *([] if mingle else ["--without-mingle"])]
        flags += [] if gossip else ["--without-gossip"]
        flags += ["--heartbeat-interval", "1"] if heartbeats else ["--without-heartbeat"]
        seen_before = len(self.seen)
        for name in workers:
            self.launch(name, flags, **settings)
        self.wait_until_ready(*workers, since=seen_before)

    def wait_until_ready(self, *workers: str, since: int = 0) -> None:
        """`since` is a place in `seen`."""
        self.until(lambda: self._ready(since) >= set(workers), "the workers to start")

    def launch(self, name: str, flags: Sequence[str], **settings: Any) -> None:
        """It does not wait. A later flag overrides an earlier one."""
        settings = self.venue.settings | settings
        with (self.folder / f"{name}.log").open("wb") as log:
            # A group of its own keeps Ctrl-C away, so that it is ended in order. And if we are
            # killed, the kernel wakes a frozen member of that group, which then ends itself.
            self.workers[name] = process = subprocess.Popen(
                [sys.executable, "-m", worker.__name__],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=os.environ | {"TMPDIR": str(self.folder)},
                preexec_fn=os.setpgrp,
            )
        # Not arguments, which anyone can read: the URL may hold a password.
        orders = {
            "name": name,
            "folder": str(self.folder),
            "flags": ["-Q", settings["task_default_queue"], *flags],
            "settings": settings,
            "notes_copies": self._notes_copies,
        }
        assert process.stdin
        process.stdin.write(json.dumps(orders).encode() + b"\n")
        process.stdin.flush()

    def _ready(self, since: int) -> set[str]:
        return {event.worker for event in self.seen[since:] if isinstance(event, Mailbox)}

    def stop(self, *workers: str) -> None:
        """As `kill -9` does, and with the children of each one's pool."""
        for name in workers:
            with self.workers.pop(name) as process, suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            if not self.venue.broker:
                embedded.return_unacked(self.folder, process.pid)

    def shut_down(self, *workers: str) -> None:
        """Each first acknowledges the tasks that it has finished."""
        for name in workers:
            self.workers[name].terminate()
        for name in workers:
            with suppress(subprocess.TimeoutExpired):
                self.workers[name].wait(PATIENCE_S)
        self.stop(*workers)

    def hold(self, count: int, queue: str, task_id: str | None = None) -> None:
        """Sends tasks that run until `release`."""
        for _ in range(count):
            self.app.send_task("hold", queue=queue, task_id=task_id)

    def is_busy(self, name: str) -> bool:
        """Whether it has started a task."""
        return any(news.worker == name and news.what == "started" for news in self.tasks)

    def fates(self, task_id: str, what: str) -> list[str]:
        """The workers on which this happened to the task, in order."""
        return [news.worker for news in self.tasks if (news.id, news.what) == (task_id, what)]

    def release(self) -> None:
        (self.folder / "gate").touch()

    def close_gate(self) -> None:
        """Undoes `release`."""
        (self.folder / "gate").unlink()

    def note_depth(self, queue: str) -> int:
        with self.app.connection() as connection:
            declared = self.app.amqp.queues[queue](connection.default_channel).queue_declare()
        self.seen.append(QueueDepth(time.time(), SOURCE, queue, declared.message_count))
        return int(declared.message_count)

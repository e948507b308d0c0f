"""A lesson's workers, a client that calls them, and a kombu consumer that taps them."""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import kombu
import msgspec
from celery import Celery
from kombu.exceptions import KombuError

from ..errors import Lost, ProbeError
from ..events import Delivery, Event, Mailbox, QueueDepth, Reply, Source, Undecoded, WorkerSeen
from ..protocol import names, pidbox
from ..protocol.masking import mask_text
from ..protocol.text import clip
from . import worker
from .venue import Venue
from .worker import SOURCE

PATIENCE_S = 30.0
_NOTED = msgspec.json.Decoder(Delivery | Reply | Undecoded | Mailbox | WorkerSeen)


class Fleet:
    def __init__(self, venue: Venue, folder: Path) -> None:
        self.venue = venue
        self._folder = folder
        self.app = Celery("lesson", set_as_current=False, fixups=[])
        self.app.conf.update(venue.settings)
        self.workers: dict[str, subprocess.Popen[bytes]] = {}
        self.seen: list[Event] = []
        # What the tap took from the exchange, as kombu gave it.
        self.tapped: list[Any] = []
        # The copies of heartbeats that workers received.
        self.gossip: list[WorkerSeen] = []
        self._journal = folder / "journal"
        self._read_bytes = 0
        self._journal.touch()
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
            self.tapped.append(message)
            self.seen.append(
                pidbox.command(time.time(), SOURCE, namespace, worker.from_kombu(message))
            )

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
            self._read_journal()
            if condition():
                return
            for name, process in self.workers.items():
                if process.poll() is not None:
                    log = (self._folder / f"{name}.log").read_text(errors="replace")
                    last = mask_text(log.strip().rpartition("\n")[2])
                    raise ProbeError(f"the lesson's worker {name} ended: {clip(last, 200)}")
            if self._failure:
                raise Lost(clip(str(self._failure), 160))
            if time.monotonic() > deadline:
                raise ProbeError(f"gave up waiting for {what}. Is the machine overloaded?")
            time.sleep(0.02)

    def _read_journal(self) -> None:
        with self._journal.open("rb") as file:
            file.seek(self._read_bytes)
            whole, newline, _ = file.read().rpartition(b"\n")
        self._read_bytes += len(whole + newline)
        for event in _NOTED.decode_lines(whole):
            (self.gossip if event.source == Source.GOSSIP else self.seen).append(event)

    def start(
        self,
        *workers: str,
        pool: str = "solo",
        mingle: bool = False,
        gossip: bool = False,
        heartbeats: bool = False,
        **settings: Any,
    ) -> None:
        flags = ["-P", pool, "-c", "1", *([] if mingle else ["--without-mingle"])]
        flags += [] if gossip else ["--without-gossip"]
        flags += ["--heartbeat-interval", "1"] if heartbeats else ["--without-heartbeat"]
        seen_before = len(self.seen)
        for name in workers:
            with (self._folder / f"{name}.log").open("wb") as log:
                # A session of its own keeps Ctrl-C away, so that the lesson ends it in order.
                self.workers[name] = process = subprocess.Popen(
                    [sys.executable, "-m", worker.__name__],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    cwd=self._folder,
                    start_new_session=True,
                )
            # Not arguments, which anyone can read: the URL may hold a password.
            orders = {
                "name": name,
                "folder": str(self._folder),
                "flags": flags,
                "settings": self.venue.settings | settings,
            }
            assert process.stdin
            process.stdin.write(json.dumps(orders).encode() + b"\n")
            process.stdin.flush()
        self.until(lambda: self._ready(seen_before) >= set(workers), "the workers to start")

    def _ready(self, since: int) -> set[str]:
        return {event.worker for event in self.seen[since:] if isinstance(event, Mailbox)}

    def stop(self, *workers: str) -> None:
        for name in workers:
            with self.workers.pop(name) as process:
                process.kill()

    def hold(self, count: int, queue: str) -> None:
        """Sends tasks that run until `release`."""
        for _ in range(count):
            self.app.send_task("lesson.hold", queue=queue)

    def is_busy(self, name: str) -> bool:
        return (self._folder / f"{name}.busy").exists()

    def release(self) -> None:
        (self._folder / "gate").touch()

    def note_depth(self, queue: str) -> int:
        with self.app.connection() as connection:
            declared = kombu.Queue(queue)(connection.default_channel).queue_declare()
        self.seen.append(QueueDepth(time.time(), SOURCE, queue, declared.message_count))
        return int(declared.message_count)

"""`probe demo --play`: keeps a fleet running, serves its page, and obeys the student's terminal."""

import queue
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from kombu.exceptions import KombuError
from msgspec.structs import replace

from ..brokers.tap import Tap, open_tap
from ..events import Command, Event, Mailbox, Reply
from ..files.recording import RecordingOptions
from ..files.recording.parts import Retention
from ..inquiry.doctor import Plan
from ..protocol import names
from ..protocol.masking import mask_text
from ..protocol.text import counted, plain
from ..service.folder import RECORDING
from ..service.live_process import LiveProcess, Settings
from ..service.recorder import Recorder, Visits
from ..web.access import Access, url_of
from . import WORKERS, embedded, second_terminal
from .controls import HELP, Controls
from .fleet import Fleet
from .session import EmbeddedSession
from .venue import QUEUES, open_venue
from .worker import SOURCE

WATCH_S = 10.0
_ROTATE_BYTES = 20_000_000
_KEPT_PARTS = 10


class Playground:
    """All of it runs in the recorder's thread, between two batches."""

    def __init__(self, fleet: Fleet, say: Callable[[str], object], url: str) -> None:
        self._fleet = fleet
        self._say = say
        self._url = url
        self._controls = Controls(fleet, self._quit)
        self._typed: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._ready: set[str] = set()
        # The first workers started before the recording did.
        self._unannounced: list[str] = []

    def open(self, workers: int) -> None:
        """It waits for them, since a visit would find fault with workers that are starting."""
        fleet = self._fleet
        self._say(f"Starting {counted(workers, 'real Celery worker')}.")
        for _ in range(workers):
            self._controls.add([])
        fleet.wait_until_ready(*fleet.workers)
        fleet.seen.clear()
        self._ready = set(fleet.workers)
        self._unannounced = sorted(fleet.workers)

    def _quit(self) -> None:
        signal.raise_signal(signal.SIGINT)

    def _read_terminal(self) -> None:
        with open(sys.stdin.fileno(), errors="replace", closefd=False) as terminal:
            for line in terminal:
                self._typed.put(line)
            if terminal.isatty():
                self._typed.put("quit")

    def welcome(self) -> None:
        venue = self._fleet.venue
        join = second_terminal.prepare(venue, self._fleet.folder)
        doctor = f"    probe doctor -A {second_terminal.MODULE}\n" if venue.broker else ""
        commands = "\n".join(f"    {line}" for line in HELP.splitlines())
        more = "" if venue.broker else "\nTo see the queues' states too, start it with -b URL."
        self._say(
            f"\n1. Open the live page: {self._url}\n"
            "\n2. Paste this into a second terminal (bash or zsh), and watch the page:\n\n"
            f"    {join}\n"
            f"    celery inspect ping -d {WORKERS[0]}\n"
            f"    celery control rate_limit slow 1/m -d {WORKERS[0]}\n"
            f"    python -c 'from {second_terminal.MODULE} import app; "
            "print(app.control.ping())'\n"
            f"{doctor}"
            "\n   There, celery and Python then reach only this fleet."
            "\n   Each new playground prints a new source line, which you paste again.\n"
            f"\n3. Change the fleet by typing here:\n\n{commands}\n{more}\nReady."
        )
        threading.Thread(target=self._read_terminal, name="terminal", daemon=True).start()

    def news(self) -> list[Event]:
        """What the page should show, beside what a tap sees of a real broker."""
        fleet = self._fleet
        ended = [name for name, process in fleet.workers.items() if process.poll() is not None]
        fleet.read_journal()
        # The tap's thread may add to it meanwhile.
        events = fleet.seen[: len(fleet.seen)]
        del fleet.seen[: len(events)]
        for news in fleet.tasks:
            self._say(f"{news.worker}: {plain(news.task)} {plain(news.id)[:8]} {news.what}")
        fleet.tasks.clear()
        for event in events:
            if isinstance(event, Mailbox):
                self._ready.add(event.worker)
                self._say(f"{event.worker} is ready.")
        events += [Mailbox(time.time(), SOURCE, name, exists=True) for name in self._unannounced]
        self._unannounced = []
        for name in ended:
            events.append(Mailbox(time.time(), SOURCE, name, exists=False))
            self._on_ended(name)
        while not self._typed.empty():
            self._obey(self._typed.get())
        if fleet.venue.broker:
            # These show every reply, which a tap could not without changing the broker.
            return [one for one in events if isinstance(one, (Command, Reply))]
        return sorted(map(self._with_its_route, events), key=lambda event: event.t)

    def _obey(self, line: str) -> None:
        try:
            said = self._controls.run(line)
        except (KombuError, OSError) as error:
            said = f"That failed: {plain(mask_text(str(error)))}"
        if said:
            self._say(said)

    def _on_ended(self, name: str) -> None:
        status = self._fleet.workers[name].returncode
        self._fleet.stop(name)
        if status == -signal.SIGKILL:
            self._say(f"{name} was killed.")
        elif name in self._ready:
            self._say(f"{name} has stopped.")
        else:
            self._say(f"{name} could not start: {self._fleet.last_words(name)}")
        self._ready.discard(name)

    def _with_its_route(self, event: Event) -> Event:
        if not isinstance(event, Command):
            return event
        bound = embedded.bindings(self._fleet.folder, names.exchange(event.namespace))
        owners = (names.mailbox_owner(queue, event.namespace) for _, _, queue in bound)
        # A worker says hello before it has a mailbox.
        sender = event.sender if event.method == "hello" else None
        return replace(event, routed=tuple(sorted(one for one in owners if one and one != sender)))


@contextmanager
def playing(
    url: str | None,
    workers: int,
    listener: socket.socket,
    access: Access,
    strict_mask: bool,
    say: Callable[[str], object],
) -> Iterator[Recorder]:
    """Run the recorder until the student has had enough. All is taken away at the end."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="probe-demo-")))
        venue = stack.enter_context(open_venue(url, folder))
        fleet = Fleet(venue, folder, notes_copies=False)
        stack.enter_context(fleet.running())
        playground = Playground(fleet, say, url_of(listener))
        playground.open(workers)
        broker = venue.broker
        settings = Settings(
            folder=str(folder),
            source="the playground",
            labels={"command": "demo"},
            access=access,
            strict_mask=strict_mask,
            watch_s=WATCH_S if broker else None,
            logs_news=False,
            leads_with_messages=True,
        )
        retention = Retention(keep=_KEPT_PARTS, compress=True)
        yield Recorder(
            open_tap=partial(open_tap, broker, count_events=True)
            if broker
            else lambda: Tap(lambda _: EmbeddedSession(venue)),
            visits=Visits(broker, Plan(default_queue=venue.queue(QUEUES[0])), WATCH_S)
            if broker
            else None,
            recording=RecordingOptions(
                folder / RECORDING,
                rotate_bytes=_ROTATE_BYTES,
                retention=retention,
                append=True,
                strict_mask=strict_mask,
            ),
            live=stack.enter_context(closing(LiveProcess(settings, listener, say))),
            say=say,
            on_serving=playground.welcome,
            more_events=playground.news,
        )

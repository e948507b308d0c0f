"""Keeps a tap connected, in a thread of its own, and says when it was not."""

import queue
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from ..errors import Lost, ProbeError
from ..events import Command, Coverage, Event, Gap, Note, Reply, Source, Started, Stopped, Undecoded
from ..protocol.masking import mask_text
from .settings import BrokerSettings

FIRST_CONNECT_S = 7.0
RECONNECT_S = 3.0
RETRY_PAUSE_S = 1.0
MAX_FAILURES_SAID = 20
# A little over Celery's heartbeat period.
ROLL_CALL_S = 2.3
# Waking the reader for each message would cost more than reading the message.
HAND_OVER_S = 0.02


class Session(ABC):
    """One connection's worth of tapping. Any method may raise Lost."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._coverage: Coverage | None = None

    def announce(self, coverage: Coverage, again: bool = False) -> None:
        """Emits the coverage if it has changed."""
        old = self._coverage
        if again or old is None or (old.sources, old.advice) != (coverage.sources, coverage.advice):
            self._coverage = coverage
            self.events.append(coverage)

    @abstractmethod
    def open(self) -> Started: ...

    @abstractmethod
    def poll(self, timeout_s: float) -> None: ...

    @abstractmethod
    def drain(self) -> None:
        """Reads what the broker already holds for us."""

    @abstractmethod
    def close(self) -> None: ...

    @property
    @abstractmethod
    def heard(self) -> float:
        """When the broker was last known to be there."""

    @property
    @abstractmethod
    def awaits_roster(self) -> bool: ...


class Tap:
    started: Started

    def __init__(self, connect: Callable[[float], Session]) -> None:
        self._connect = connect
        # When this is full the tap stops reading, and the broker's own bounds take over.
        self._batches: queue.Queue[list[Event] | BaseException | None] = queue.Queue(100)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="tap", daemon=True)
        self._session: Session | None = None
        # Why the tries to reconnect have failed, since the broker was lost.
        self._failures: set[str] = set()

    def start(self, roll_call: Literal["none", "as needed", "full"] = "as needed") -> list[Event]:
        """Returns once the tap is in place and knows the workers, with the events so far."""
        session = self._connect(FIRST_CONNECT_S)
        try:
            self.started = session.open()
            deadline = time.monotonic() + ROLL_CALL_S
            while time.monotonic() < deadline and len(session.events) < 50_000:
                if roll_call == "none" or not (session.awaits_roster or roll_call == "full"):
                    break
                session.poll(0.05)
        except BaseException as error:
            session.close()
            if isinstance(error, Lost):
                raise ProbeError(f"lost the broker while starting ({error}). Try again.") from None
            raise
        # News of the roster goes first, so that the first commands are shown against it.
        early = sorted(session.events, key=lambda e: isinstance(e, (Command, Reply, Undecoded)))
        session.events = []
        self._session = session
        self._thread.start()
        return [self.started, *early]

    def take(self, timeout_s: float) -> list[Event]:
        """What has arrived, waiting at most this long. After `stop`, the last is Stopped."""
        events: list[Event] = []
        try:
            batch = self._batches.get(timeout=timeout_s)
            while True:
                if isinstance(batch, BaseException):
                    raise batch
                events += [Stopped(time.time(), Source.TAP)] if batch is None else batch
                if len(events) > 2000:
                    return events
                batch = self._batches.get_nowait()
        except queue.Empty:
            return events

    def stop(self, sink: Callable[[list[Event]], object]) -> None:
        """Hands `sink` the rest, and leaves the broker."""
        self._stopping.set()
        while True:
            events = self.take(0.1)
            sink(events)
            if events and isinstance(events[-1], Stopped):
                return

    def abandon(self) -> None:
        """Leaves the broker, if it has not yet, and drops what was not taken."""
        self._stopping.set()
        while self._thread.is_alive():
            with suppress(Exception):
                self.take(0.1)

    def _run(self) -> None:
        try:
            while not self._stopping.is_set() or self._session:
                if self._session:
                    self._serve(self._session)
                    self._session = None
                elif not self._stopping.wait(RETRY_PAUSE_S):
                    self._reconnect()
            self._batches.put(None)
        except BaseException as error:
            self._batches.put(error)

    def _serve(self, session: Session) -> None:
        try:
            due = 0.0
            while not self._stopping.is_set():
                session.poll(HAND_OVER_S if session.events else 0.05)
                if session.events and (now := time.monotonic()) >= due:
                    due = now + HAND_OVER_S
                    self._hand_over(session)
            session.drain()
        except Lost as why:
            reason = f"lost the broker ({why})"
            session.events.append(Gap(session.heard, Source.TAP, reason))
            session.events.append(
                Coverage(
                    time.time(),
                    Source.TAP,
                    commands=False,
                    deliveries="unknown",
                    replies="none",
                    advice="Reconnecting.",
                )
            )
        finally:
            self._hand_over(session)
            session.close()

    def _hand_over(self, session: Session) -> None:
        if session.events:
            events = session.events
            session.events = []
            self._batches.put(events)

    def _reconnect(self) -> None:
        session = None
        try:
            session = self._connect(RECONNECT_S)
            session.open()
            self._session = session
            self._failures.clear()
        except (ProbeError, Lost) as error:
            if session:
                session.close()
            self._say_once(mask_text(str(error)).rstrip("."))

    def _say_once(self, why: str) -> None:
        if why not in self._failures and len(self._failures) < MAX_FAILURES_SAID:
            self._failures.add(why)
            text = f"Could not reconnect: {why}."
            self._batches.put([Note(time.time(), Source.TAP, "reconnect", text)])


def open_tap(broker: BrokerSettings, *, monitor: bool = False, count_events: bool = False) -> Tap:
    """With `count_events` it also counts task events, the queues that get them, and the load."""
    broker = replace(broker, is_metered=count_events)
    # Each client library takes a tenth of a second to import.
    if broker.transport == "rabbitmq":
        from .rabbitmq.tap import RabbitSession

        return Tap(lambda timeout_s: RabbitSession(broker, timeout_s, count_events))
    from .redis.tap import RedisSession

    return Tap(lambda timeout_s: RedisSession(broker, timeout_s, monitor, count_events))

"""What the service knows of the present: its alerts, its metrics, and whether it can see."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from ..bounded import Recent
from ..events import Event, Note, Visited
from ..findings.alerts import Transition
from ..fleet.occurrences import Episode
from ..fleet.snapshot import Snapshot
from ..pipeline import Result
from ..protocol.text import period, plain, timestamp
from ..store.indexer import LONGEST_VISIT_S, Indexer
from ..views import words
from ..views.lines import alert_line
from ..views.live import LONGEST_PAUSE_S, MAX_REMEMBERED_NOTES
from ..views.metrics import Metrics
from ..views.page.now import Now, Trouble
from ..web.app import Health
from .live_process import Pulse, Settings

# The page is stale if the recorder has not been heard for this long, or its lines lie unread.
STALE_AFTER_S = 15.0
# The service is unhealthy only later, since a broker that hangs can hold up the recorder too.
UNHEALTHY_AFTER_S = 120.0
_READ_THE_LOG = "Read the log of `probe serve`, and check that its host has CPU to spare."


class Present:
    """One thread feeds it, and others ask it. Each value is replaced whole, with no lock."""

    def __init__(self, indexer: Indexer, settings: Settings, say: Callable[[str], object]) -> None:
        self._indexer = indexer
        self._watch = indexer.pipeline.fleet.watch
        self._watch_s = settings.watch_s
        self._say = say if settings.logs_news else lambda _: None
        self.metrics = Metrics(settings.labels)
        self.pulse = Pulse(time.time())
        # Until when the recording has been read, and how long the reader now rests.
        self.read_t = time.time()
        self.pause_s = 0.0
        self.index_failure = ""
        self._judged = Now(None, [], None)
        self._visited_t = time.time()
        self._visit_failure = ""
        self._lost_t: float | None = None
        self._said: Recent[str, None] = Recent(MAX_REMEMBERED_NOTES)
        indexer.on_judged = self._on_judged
        indexer.pipeline.on_batch = self._on_batch
        self._show_alerts(None)
        self.metrics.show_alerts(indexer.alerts.active, time.time())
        self.refresh()

    def _on_batch(self, events: list[Event]) -> None:
        for event in events:
            if type(event) is Visited:
                self._visited_t = event.t
                self._visit_failure = ""
            elif type(event) is Note and event.topic == "visit":
                self._visit_failure = event.text
            # Each visit repeats its notes.
            is_repeat = type(event) is Note and event.topic != "visit" and event.text in self._said
            if not is_repeat and (line := words.status(event)):
                self._said[line] = None
                self._say(plain(line))

    def _on_judged(self, result: Result, transitions: list[Transition]) -> None:
        for transition in transitions:
            self._say(alert_line(transition))
        self.metrics.show(result, self._watch.coverage, self._indexer.alerts.active)
        # Before the first visit, nothing has been checked.
        is_checked = result.snapshot.visits.count or result.snapshot.broker.has_blocked_a_visit
        self._show_alerts(result.snapshot if is_checked or not self._watch_s else None)

    def _show_alerts(self, snapshot: Snapshot | None) -> None:
        alerts = self._indexer.alerts
        dated = [
            replace(
                one,
                active=one.key not in alerts.clearing,
                episodes=(Episode(alerts.since_t(one.key) or one.first_seen, None),),
            )
            for one in alerts.active
        ]
        self._judged = Now(snapshot, dated, None)

    def refresh(self) -> None:
        """For what changes between two judgements."""
        self._lost_t = self._watch.lost_since
        if self._lost_t or self.pulse.trouble:
            self._visited_t = time.time()
        coverage = self._watch.coverage if self.is_recording else None
        self.metrics.show_health(coverage, self._watch.gaps.count)

    @property
    def is_recording(self) -> bool:
        return not self.pulse.trouble and time.time() - self.pulse.t < STALE_AFTER_S

    def now(self) -> Now:
        return self._judged._replace(trouble=self._trouble())

    def _trouble(self) -> Trouble | None:
        t = time.time()
        pulse = self.pulse
        stale = "What is shown here is stale."
        if pulse.trouble:
            step = "Free some space." if pulse.cannot_write else "Check on the broker."
            text = f"Nothing is being recorded: {pulse.trouble} {stale}"
            return Trouble(text, f"{step} The service tries again by itself.")
        if self._lost_t:
            text = f"The broker was lost at {timestamp(self._lost_t)}. {stale}"
            return Trouble(text, "Check on the broker. The service reconnects by itself.")
        if not self.is_recording:
            return Trouble(
                f"Nothing has been recorded since {timestamp(pulse.t)}. {stale}", _READ_THE_LOG
            )
        if t - self.read_t > STALE_AFTER_S + self.pause_s:
            return Trouble(f"The page is {period(t - self.read_t)} behind. {stale}", _READ_THE_LOG)
        if self.index_failure:
            text = f"The index cannot be written: {self.index_failure}. The timeline is stale."
            return Trouble(text, "Free some space. The index then catches up by itself.")
        is_overdue = self._watch_s and t - self._visited_t > self._watch_s + LONGEST_VISIT_S
        if self._visit_failure or is_overdue:
            text = "The workers cannot be asked, so their states and those of the queues are stale."
            return Trouble(text, self._visit_failure or _READ_THE_LOG)
        return None

    def health(self) -> Health:
        """A broker that is down is no fault of the service, and a restart would not mend it."""
        t = time.time()
        coverage = self._watch.coverage
        sees_broker = self.is_recording and coverage is not None and coverage.commands
        if self.pulse.cannot_write:
            return Health("cannot write the recording", sees_broker)
        is_stalled = t - min(self.pulse.t, self.read_t) > UNHEALTHY_AFTER_S + LONGEST_PAUSE_S
        return Health("stalled" if is_stalled else "", sees_broker)

"""Which workers existed when. Inferred deliveries rest on this.

A heartbeat vouches for a worker a little before and after it. Heartbeats do not name their
namespace, so a worker that turns out to have no mailbox here is struck off.
"""

from math import inf

from ..bounded import has_room
from ..events import Bindings, Event, Mailbox, WorkerGone, WorkerSeen

MAX_WORKERS = 10_000
HEARTBEAT_PERIODS = 1.5
# The tap looks at the mailbox of a quiet worker again within this time.
MAILBOX_VOUCHES_S = 15.0


class _Spans:
    """For each name, the last few stretches of time in which it was present."""

    def __init__(self) -> None:
        self.by_name: dict[str, list[list[float]]] = {}
        self._answers: list[tuple[float, float, frozenset[str]]] = []

    def cover(self, name: str, since: float, until: float) -> None:
        spans = self.by_name.get(name)
        if spans and since <= spans[-1][1]:
            last = spans[-1]
            if since < last[0] or (last[1] == inf and until != inf):
                self._answers = []
            elif self._answers and until > last[1]:
                self._answers = [answer for answer in self._answers if answer[0] < last[1]]
            if since < last[0]:
                last[0] = since
            if until > last[1] or last[1] == inf:
                last[1] = until
        elif has_room(self.by_name, name, MAX_WORKERS):
            self.by_name[name] = [*(spans or [])[-3:], [since, until]]
            self._answers = []

    def end(self, name: str, t: float) -> None:
        if (spans := self.by_name.get(name)) and spans[-1][1] > t:
            spans[-1][1] = t
            self._answers = []

    def forget(self, name: str) -> None:
        if self.by_name.pop(name, None):
            self._answers = []

    def at(self, t: float) -> frozenset[str]:
        for since, until, names in self._answers:
            if since <= t < until:
                return names
        edges = [edge for spans in self.by_name.values() for span in spans for edge in span]
        names = frozenset(
            name for name, spans in self.by_name.items() if any(a <= t < b for a, b in spans)
        )
        # Equal sets are one object, so that comparing them is free.
        names = next((known for _, _, known in self._answers if known == names), names)
        since = max((edge for edge in edges if edge <= t), default=-inf)
        until = min((edge for edge in edges if edge > t), default=inf)
        self._answers = [(since, until, names), *self._answers[:3]]
        return names


class Roster:
    def __init__(self) -> None:
        self._present, self._bound = _Spans(), _Spans()
        self._routed: frozenset[str] = frozenset()
        self._listed: set[str] = set()
        self._confirmed: set[str] = set()
        self._started: dict[str, float] = {}
        # Until there is news of a worker, a reply within this span tells nothing new.
        self._vouched: dict[str, list[float]] = {}
        self.heartbeat: dict[str, float] = {}
        self.alive: dict[str, float] = {}
        self.left: dict[str, float] = {}
        self.no_mailbox: dict[str, float] = {}
        self.firsthand: set[str] = set()
        self.bindings: Bindings | None = None

    def feed(self, event: Event) -> None:
        if isinstance(event, Bindings):
            self._on_bindings(event)
        elif isinstance(event, (WorkerSeen, WorkerGone, Mailbox)):
            self._vouched.pop(event.worker, None)
            self._on_news(event)

    def _on_news(self, event: WorkerSeen | WorkerGone | Mailbox) -> None:
        if isinstance(event, WorkerSeen):
            self._on_heartbeat(event)
        elif isinstance(event, WorkerGone):
            if event.worker in self.heartbeat:
                self.left[event.worker] = event.t
                self._present.end(event.worker, event.t)
        elif event.exists:
            self._on_mailbox(event)
        elif has_room(self.no_mailbox, event.worker, MAX_WORKERS):
            self.no_mailbox[event.worker] = event.t
            self._present.end(event.worker, event.t)
            if event.worker not in self._confirmed:
                self._present.forget(event.worker)
                self._listed.discard(event.worker)

    def _on_heartbeat(self, seen: WorkerSeen) -> None:
        name, reach_s = seen.worker, HEARTBEAT_PERIODS * seen.period_s
        if not has_room(self.heartbeat, name, MAX_WORKERS):
            return
        self.heartbeat[name] = self.alive[name] = seen.t
        if seen.starting:
            self.no_mailbox.pop(name, None)
        if name in self.no_mailbox:
            return
        if seen.starting:
            self._started[name] = seen.t
        self._present.cover(
            name, max(seen.t - reach_s, self._started.get(name, 0)), seen.t + reach_s
        )
        self._listed.add(name)
        if seen.source != "gossip":
            self.firsthand.add(name)

    def _on_mailbox(self, mailbox: Mailbox) -> None:
        name, t = mailbox.worker, mailbox.t
        lately = max(t - 3, self._started.get(name, 0))
        if mailbox.source == "capture":
            if self._vouch(name, t, t + 3):
                self._listed.add(name)
                self._started[name] = t
        elif mailbox.source == "bindings":
            # Redis keeps the bindings of killed workers, so this shows no life.
            self._vouch(name, lately, t + 3)
        elif self._vouch(name, lately, t + MAILBOX_VOUCHES_S):
            self.alive[name] = t

    def _on_bindings(self, bindings: Bindings) -> None:
        names = () if bindings.subscribers == 0 else bindings.workers
        for name in self._bound.by_name.keys() - set(names):
            self._bound.end(name, bindings.t)
        for name in names:
            self._bound.cover(name, bindings.t if self.bindings else -inf, inf)
        self.bindings = bindings

    def _vouch(self, name: str, since: float, until: float) -> bool:
        """False if there is no room for another name."""
        if not has_room(self._confirmed, name, MAX_WORKERS):
            return False
        self._confirmed.add(name)
        self.no_mailbox.pop(name, None)
        if name in self.heartbeat:
            self._listed.add(name)
        else:
            until = inf
        self._present.cover(name, since, until)
        return True

    def replied(self, name: str, asked_t: float, t: float, firsthand: bool) -> None:
        span = self._vouched.get(name)
        if not (span and span[0] <= asked_t <= t < span[1]):
            if not self._vouch(name, asked_t, t + 1e-6):
                return
            if spans := self._present.by_name.get(name):
                self._vouched[name] = spans[-1]
        self.alive[name] = t
        if firsthand:
            self.firsthand.add(name)

    def routed_to(self, names: frozenset[str], t: float) -> None:
        """Takes in the broker's own list."""
        if names is self._routed:
            return
        self._vouched.clear()
        for name in names - self._routed:
            self._vouch(name, t, t + 1e-6)
        for name in self._routed - names:
            self._present.end(name, t)
        self._listed |= names & self._confirmed
        self._routed = names

    def at(self, t: float) -> frozenset[str] | None:
        """None without a roster: replies alone never name a bystander."""
        if self._listed:
            return self._present.at(t)
        return self._bound.at(t) if self.bindings else None

    def candidates(self, t: float) -> frozenset[str]:
        """Who an unnamed connection could be. Workers known by replies alone have no dates."""
        undated = self._confirmed - self._listed
        return self._present.at(t) | undated if undated else self._present.at(t)

    @property
    def members(self) -> set[str]:
        fallback = () if self._listed else self._bound.at(1e18)
        return {*self._present.by_name, *fallback}

    @property
    def outsiders(self) -> set[str]:
        """They send heartbeats, but have no mailbox in this namespace."""
        return {name for name in self.no_mailbox if name in self.heartbeat} - self._confirmed

"""What was seen to follow a command. A reply that is missing is never read as a refusal."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ...calls.model import Call, Reach
from ...events import Command, Reply
from ...fleet.model import Fleet
from ...fleet.thresholds import LONGEST_PAUSE_S, START_UP_S
from ...fleet.work import SOLO, THREADS
from ...protocol import values
from ...protocol.addressing import addressed
from ...protocol.methods import REVOKE_EXPIRES_S, REVOKES
from ...protocol.text import clip, counted, duration, some
from .change import JOINED, LEFT
from .comings import JoinOrLeave

MAX_STARTED_LATER = 100
MAX_ANSWER_CHARS = 200
GEVENT_TERMINATES_SINCE = (5, 5)


@dataclass(slots=True)
class Effects:
    """`confirmed` and `refused` hold each worker's own words."""

    confirmed: dict[str, str] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    left: dict[str, JoinOrLeave] = field(default_factory=dict)
    started_later: dict[str, JoinOrLeave] = field(default_factory=dict)
    # By worker, its pool.
    cannot_terminate: dict[str, str] = field(default_factory=dict)

    def of_replies(self) -> "Effects":
        """A copy, with none of what the workers' starts and ends add."""
        pools = dict(self.cannot_terminate)
        return Effects(dict(self.confirmed), dict(self.refused), cannot_terminate=pools)

    def add_pools(self, command: Command, reach: Reach, fleet: Fleet) -> None:
        """Of the workers that still run as the process that got the command."""
        if not _terminates(command):
            return
        for name in reach.handled:
            look = fleet.looks.latest.workers.get(name)
            worker = fleet.workers.of(name)
            if not (look and look.stats.pool) or (worker.started_t or 0) > min(look.t, command.t):
                continue
            version = values.version_of(worker.heartbeat.version if worker.heartbeat else None)
            if _cannot_terminate(look.stats.pool, version):
                self.cannot_terminate[name] = look.stats.pool

    def add_reply(self, reply: Reply) -> None:
        result = values.table(reply.result)
        if "error" in result:
            self.refused[reply.worker] = clip(str(result["error"]), MAX_ANSWER_CHARS)
        elif "ok" in result:
            self.confirmed[reply.worker] = clip(str(result["ok"]), MAX_ANSWER_CHARS)

    def add_joins_and_leaves(
        self, command: Command, reach: Reach, later: Iterable[JoinOrLeave]
    ) -> None:
        """`later` are those after the command, oldest first."""
        if command.method == "shutdown":
            self._add_departures(command, reach, later)
        elif command.method in REVOKES:
            self._add_arrivals(command, reach, later)

    def _add_departures(self, command: Command, reach: Reach, later: Iterable[JoinOrLeave]) -> None:
        replaced = set()
        for news in later:
            if news.t > command.t + LONGEST_PAUSE_S:
                return
            name = news.process.name
            if _is_fresh_start(news):
                replaced.add(name)
            elif news.what == LEFT and news.is_observed and name not in replaced:
                is_known = reach.basis != "unknown" and not reach.unnamed
                if name in reach.handled or (not is_known and _is_for(command, news)):
                    self.left.setdefault(name, news)

    def _add_arrivals(self, command: Command, reach: Reach, later: Iterable[JoinOrLeave]) -> None:
        for news in later:
            if (
                news.t > command.t + REVOKE_EXPIRES_S
                or len(self.started_later) >= MAX_STARTED_LATER
            ):
                return
            if not (_is_fresh_start(news) and _is_for(command, news)):
                continue
            # A worker's mailbox may open a moment before it announces itself.
            may_have_got_it = news.t - command.t < START_UP_S and (
                reach.basis != "observed" or reach.unnamed or news.process.name in reach.workers
            )
            if not may_have_got_it:
                self.started_later.setdefault(news.process.name, news)

    def in_words(self, call: Call, reach: Reach) -> str | None:
        said = [*self._answers(call, reach), self._departures(call, reach), *self._arrivals()]
        if pools := self.cannot_terminate:
            kinds = " or ".join(sorted(set(pools.values())))
            said.append(f"{some(pools)} cannot terminate a running task: its pool is {kinds}")
        if reach.wanted == 0 and not call.replies:
            basis = " (inferred)" if reach.basis == "inferred" else ""
            said.insert(0, f"it reached none of the workers that it was addressed to{basis}")
        return "; ".join(filter(None, said)) or None

    def _answers(self, call: Call, reach: Reach) -> list[str]:
        said = []
        answered = len(self.confirmed) + len(self.refused)
        if self.confirmed:
            of = f" of {reach.wanted:,}" if (reach.wanted or 0) >= answered else ""
            said.append(f"{len(self.confirmed):,}{of} confirmed{_quoted(self.confirmed)}")
        if self.refused:
            said.append(f"{some(self.refused)} refused{_quoted(self.refused)}")
        unheard = reach.handled.difference(self.confirmed, self.refused, call.repliers)
        if answered and unheard:
            is_sure = call.replies_seen(reach) == "complete"
            doubt = "" if is_sure else ", but some replies may not have been visible"
            said.append(f"no reply was seen from {some(unheard)}{doubt}")
        return said

    def _departures(self, call: Call, reach: Reach) -> str:
        if not self.left:
            return ""
        last_s = duration(max(news.t for news in self.left.values()) - call.t)
        when = f"{last_s} later" if len(self.left) == 1 else f"within {last_s}"
        others = reach.handled.difference(self.left)
        rest = f"; not seen to leave: {some(others)}" if others else ""
        return f"{some(self.left)} left {when}{rest}"

    def _arrivals(self) -> list[str]:
        later = self.started_later
        mingled = [name for name, news in later.items() if news.process.hello_t]
        alone = later.keys() - mingled
        said = []
        if alone:
            said.append(f"{some(alone)} started later and never got this revoke")
        if mingled:
            said.append(f"{some(mingled)} started later, and may have learnt of it from a peer")
        if len(later) >= MAX_STARTED_LATER:
            said.append(f"only the first {counted(len(later), 'start')} were looked at")
        return said


def _terminates(command: Command) -> bool:
    is_asked = bool(values.table(command.arguments).get("terminate"))
    return command.method == "terminate" or (command.method in REVOKES and is_asked)


def _cannot_terminate(pool: str, version: tuple[int, ...]) -> bool:
    return pool in (THREADS, SOLO) or (pool == "gevent" and () < version < GEVENT_TERMINATES_SINCE)


def _is_for(command: Command, news: JoinOrLeave) -> bool:
    worker = news.process.worker
    return not worker.is_outsider and bool(addressed(command.to, frozenset({worker.name})))


def _is_fresh_start(news: JoinOrLeave) -> bool:
    """The process is a new one, and so knows nothing of earlier commands."""
    return news.what == JOINED and bool(news.process.is_new)


def _quoted(words_by_worker: dict[str, str]) -> str:
    words = set(words_by_worker.values())
    return f' ("{words.pop()}")' if len(words) == 1 else ""

"""A worker's clock is more than 16 s from this machine's, so its peers log "Substantial drift".

A warning, which is active until its clock is right or it is gone. It is info where the drift in the
logs has another cause:

| Cause | How it shows |
| --- | --- |
| this machine's clock | two or more workers agree with each other, and none with us |
| a blocked loop | a worker's heartbeats paused, so it read its peers' late |
| time zones | the workers' differ, and Celery adds that difference to their clocks |
"""

from collections.abc import Iterator
from statistics import median_low
from typing import NamedTuple

from ...advice.remedy import remedy
from ...bounded import MAX_WORKERS, Recent
from ...events import WorkerSeen
from ...fleet.occurrences import NEVER, Occurrences, between, merged
from ...fleet.process import Worker
from ...fleet.snapshot import Snapshot
from ...fleet.thresholds import DRIFT_S, SAME_NEWS_S
from ...protocol.text import duration, some
from ..detector import Detector, Shared
from ..finding import Finding

_CHECK_SYNC = "timedatectl status"
# The fleet's skew takes a step for each worker, so it is worked out this often at most.
_FLEET_SKEW_KEPT_S = 1.0


class _Off(NamedTuple):
    """A clock that was off by `skew_s`, from the other workers' if `fleet_s` is not 0."""

    seen: Occurrences = NEVER
    skew_s: float = 0.0
    fleet_s: float = 0.0
    is_alone: bool = False


class ClockSkew(Detector):
    id = "clock-skew"
    title = "A worker's clock is off"
    clears_after_s = 0.0
    most_listed = 20

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._off: Recent[str, _Off] = self.table(MAX_WORKERS)
        self._ours = _Off()
        self._fleet_s = 0.0
        self._fleet_skew_t = 0.0
        self._witnesses = 0
        # Each worker's latest pause that was long enough to pass for drift, and when it ended.
        self._pauses: Recent[str, tuple[float, float]] = self.table(MAX_WORKERS)

    def on_worker_seen(self, seen: WorkerSeen) -> None:
        worker = self.fleet.workers.of(seen.worker)
        before = worker.current.heartbeat_before if worker.current else None
        if worker.skew_s is None or worker.skew_t != seen.t or before is None:
            return
        if abs(worker.skew_s) > DRIFT_S:
            # A tap that has fallen behind gets every heartbeat late, as if from a slow clock.
            if worker.skew_s > 0 or not self.fleet.watch.gaps.touch(before.t, seen.t):
                self._on_off(seen.worker, worker.skew_s, before.t, seen.t)
        elif seen.t - before.t > seen.period_s + DRIFT_S:
            had_cause = self.fleet.watch.gaps.touch(before.t, seen.t)
            if not (had_cause or self.fleet.broker.had_alarm(before.t, seen.t)):
                self._pauses[seen.worker] = (seen.t - before.t, seen.t)

    def _on_off(self, name: str, skew_s: float, since_t: float, t: float) -> None:
        """Whose clock is wrong is decided now, while the other workers are there to show it."""
        if abs(t - self._fleet_skew_t) >= _FLEET_SKEW_KEPT_S:
            self._measure_fleet(t)
        if abs(skew_s - self._fleet_s) <= DRIFT_S:
            self._ours = _Off(_extended(self._ours.seen, since_t, t), self._fleet_s)
            return
        seen = _extended(self._off.get(name, _Off()).seen, since_t, t)
        self._off[name] = _Off(seen, skew_s - self._fleet_s, self._fleet_s, self._witnesses < 2)

    def _measure_fleet(self, t: float) -> None:
        self._fleet_skew_t = t
        skews = [one.skew_s for one in self._present() if one.skew_s is not None]
        self._witnesses = len(skews)
        # One worker cannot show who is right, so what two or more last showed stands.
        if len(skews) >= 2:
            self._fleet_s = _fleet_skew_s(skews)
        if not self._fleet_s:
            return
        # Those that were blamed before the others had been heard are cleared.
        for name, off in list(self._off.items()):
            was_hasty = off.is_alone or t - off.seen.first_t < SAME_NEWS_S
            if was_hasty and abs(off.skew_s + off.fleet_s - self._fleet_s) <= DRIFT_S:
                self._ours = _Off(merged([self._ours.seen, off.seen]), self._fleet_s)
                del self._off[name]

    def _present(self) -> list[Worker]:
        return list(map(self.fleet.workers.of, self.fleet.workers.present()))

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        has_worker = self.fleet.selection.has_worker
        for name, off in self._off.items():
            if has_worker(name):
                yield self._skewed(name, off)
        if self._ours.seen.count:
            yield self._our_clock()
        if pauses := {name: one for name, one in self._pauses.items() if has_worker(name)}:
            yield self._blocked(pauses)
        yield from self._time_zones([one for one in self._present() if has_worker(one.name)])

    def _skewed(self, name: str, off: _Off) -> Finding:
        others = "the other workers" if off.fleet_s else "this machine"
        summary = (
            f'Its clock is {_ahead(off.skew_s)} {others}. Other workers log "Substantial '
            f'drift", and it runs tasks with an ETA {"early" if off.skew_s > 0 else "late"}.'
        )
        if off.is_alone:
            summary += " No other worker shows which clock is right."
        workers = self.fleet.workers
        return self.finding(
            "warning",
            name,
            summary=summary,
            evidence={"cause": "clock", "skew_s": round(off.skew_s, 1)},
            remedy=remedy("On its host, see whether the clock is synchronized:", _CHECK_SYNC),
            seen=off.seen,
            lasts=workers.of(name).skew_t == off.seen.last_t and workers.is_there(name),
        )

    def _our_clock(self) -> Finding:
        ours = self._ours
        skews = [one.skew_s for one in self._present() if one.skew_s is not None]
        return self.finding(
            "info",
            "this machine",
            title="This machine's clock differs from the workers'",
            summary=f"The workers agree with each other, and are {_ahead(ours.skew_s)} the machine "
            "that watched them.",
            evidence={"cause": "our clock", "skew_s": round(-ours.skew_s, 1)},
            remedy=remedy("On this machine, see whether the clock is synchronized:", _CHECK_SYNC),
            seen=ours.seen,
            lasts=any(abs(skew_s - ours.skew_s) <= DRIFT_S for skew_s in skews),
        )

    def _blocked(self, pauses: dict[str, tuple[float, float]]) -> Finding:
        longest_s = max(pause_s for pause_s, _ in pauses.values())
        return self.finding(
            "info",
            some(pauses),
            title="A worker's loop was blocked",
            summary=f"Its heartbeats paused for {duration(longest_s)}, and its clock is right. If "
            "it logs drift, it only read its peers' heartbeats late.",
            evidence={
                "cause": "blocked",
                "workers": sorted(pauses),
                "pause_s": round(longest_s, 1),
            },
            remedy="Leave the clocks alone. Look for what holds up its main process, such as a "
            "task in a solo or gevent pool, or a lack of CPU.",
            seen=merged(between(t - pause_s, t) for pause_s, t in pauses.values()),
            key="(blocked)",
        )

    def _time_zones(self, workers: list[Worker]) -> Iterator[Finding]:
        beats = [one.heartbeat for one in workers if one.heartbeat]
        # Celery counts the hours west.
        zones = {f"UTC{-one.utc_offset_h:+d}" for one in beats if one.utc_offset_h is not None}
        if len(zones) < 2:
            return
        yield self.finding(
            "info",
            some(zones),
            title="The workers are in different time zones",
            summary="Celery mistakes the difference between the workers' time zones for clock "
            "drift, and logs a drift of whole hours.",
            evidence={"cause": "time zones", "zones": sorted(zones)},
            remedy="If no task or schedule depends on its worker's local time, give every worker "
            "the same TZ. Otherwise ignore those log lines.",
            seen=between(min(beat.t for beat in beats), max(beat.t for beat in beats)),
            lasts=True,
            key="(time zones)",
        )


def _extended(seen: Occurrences, since_t: float, t: float) -> Occurrences:
    """A late heartbeat or two do not end an episode."""
    return seen.plus(since_t, apart_s=SAME_NEWS_S).until(t)


def _fleet_skew_s(skews: list[float]) -> float:
    """How far the fleet is from us, if it is we who are off. Else 0."""
    if min(map(abs, skews)) <= DRIFT_S:
        return 0.0
    usual_s = median_low(skews)
    agreeing = sum(abs(skew_s - usual_s) <= DRIFT_S for skew_s in skews)
    return usual_s if 2 * agreeing > len(skews) else 0.0


def _ahead(skew_s: float) -> str:
    return f"{abs(skew_s):,.0f} s {'ahead of' if skew_s > 0 else 'behind'}"

"""Narrows what is shown or reported."""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from math import inf


@dataclass(frozen=True)
class Moment:
    """An epoch time, or seconds from the start of the input."""

    seconds: float
    relative: bool = False

    def anchored(self, start: float) -> "Moment":
        return Moment(start + self.seconds) if self.relative else self


@dataclass(frozen=True)
class Selection:
    """Methods and workers may be globs. An empty tuple selects all."""

    methods: tuple[str, ...] = ()
    workers: tuple[str, ...] = ()
    namespace: str | None = None
    since: Moment = Moment(-inf)
    until: Moment = Moment(inf)

    def anchored(self, start: float) -> "Selection":
        """With epoch times in place of those that count from the start."""
        if not (self.since.relative or self.until.relative):
            return self
        return replace(self, since=self.since.anchored(start), until=self.until.anchored(start))

    def has_time(self, t: float) -> bool:
        return self.since.seconds <= t <= self.until.seconds

    @property
    def has_window(self) -> bool:
        return self.since.seconds > -inf or self.until.seconds < inf

    @property
    def filters(self) -> str:
        """Those on the method, the worker and the namespace, in words. Empty if there is none."""
        given = {
            "method": self.methods,
            "worker": self.workers,
            "namespace": (self.namespace,) if self.namespace else (),
        }
        return ", ".join(f"{name} {' or '.join(globs)}" for name, globs in given.items() if globs)

    def has_call(self, method: str | None, namespace: str) -> bool:
        return (not self.methods or self.has_method(method)) and self.namespace in (None, namespace)

    def has_method(self, method: str | None) -> bool:
        return not self.methods or (method is not None and _matches(method, self.methods))

    def has_worker(self, worker: str) -> bool:
        return not self.workers or _matches(worker, self.workers)

    def among(self, workers: frozenset[str]) -> frozenset[str]:
        return _among(workers, self.workers) if self.workers else workers


def _matches(name: str, globs: tuple[str, ...]) -> bool:
    return any(name == glob or fnmatchcase(name, glob) for glob in globs)


@lru_cache(maxsize=64)
def _among(names: frozenset[str], globs: tuple[str, ...]) -> frozenset[str]:
    return frozenset(name for name in names if _matches(name, globs))


EVERYTHING = Selection()

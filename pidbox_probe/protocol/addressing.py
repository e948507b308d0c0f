"""Judges whom a command is for, as `kombu.pidbox.Node.handle_message` does."""

import re
import warnings
from fnmatch import fnmatchcase
from functools import lru_cache
from math import prod
from typing import Any

from ..events import Addressing
from . import values

EVERYONE = Addressing()
MAX_DESTINATIONS = 20_000
MAX_REPEATS = 10_000
MATCH_TIMEOUT_S = 0.02

# Matchers of our own, for what a worker does with odd input.
SUBSTRING = "substring"
NOBODY = "invalid"
UNJUDGED = "oversized"


def read(body: dict[Any, Any]) -> Addressing:
    destination = body.get("destination")
    if destination:
        if isinstance(destination, str):
            # The worker's `hostname in destination` then searches the string.
            return _pattern(destination, SUBSTRING)
        if not isinstance(destination, (list, dict)):
            return Addressing(pattern="", matcher=NOBODY)
        if len(destination) > MAX_DESTINATIONS:
            return Addressing(pattern="", matcher=UNJUDGED)
        names = tuple([values.name(item) or "" for item in destination if isinstance(item, str)])
        return Addressing(names) if names else Addressing(pattern="", matcher=NOBODY)
    pattern = body.get("pattern")
    matcher = body.get("matcher")
    return _pattern(pattern, values.name(matcher) or NOBODY) if pattern and matcher else EVERYONE


def _pattern(raw: Any, matcher: str) -> Addressing:
    pattern = values.name(raw)
    if pattern is None:
        return Addressing(pattern="", matcher=NOBODY)
    return Addressing(pattern=pattern, matcher=UNJUDGED if len(raw) > values.MAX_NAME else matcher)


def addressed(to: Addressing, workers: frozenset[str]) -> frozenset[str] | None:
    """Those of `workers` that would run the command, or None if that cannot be judged."""
    if to.destination:
        return workers.intersection(to.destination)
    if to.pattern is None:
        return workers
    return _matching(to.pattern, to.matcher, workers)


@lru_cache(maxsize=256)
def _matching(pattern: str, matcher: str | None, workers: frozenset[str]) -> frozenset[str] | None:
    if matcher == NOBODY:
        return frozenset()
    if len(pattern) > values.MAX_NAME:
        return None
    if matcher == "glob":
        return frozenset(name for name in workers if fnmatchcase(name, pattern))
    if matcher == SUBSTRING:
        return frozenset(name for name in workers if name in pattern)
    return _matching_pcre(pattern, workers) if matcher == "pcre" else None


def _matching_pcre(pattern: str, workers: frozenset[str]) -> frozenset[str] | None:
    # Unlike `re`, it can give up on a pattern that backtracks. It unrolls counted repeats.
    import regex

    if prod(max(int(n), 1) for n in re.findall(r"\{\s*(\d+)", pattern)) > MAX_REPEATS:
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            re.compile(pattern)
    except (re.error, OverflowError, RecursionError, ValueError):
        return frozenset()
    try:
        match = regex.compile(pattern, cache_pattern=False).match
        return frozenset(name for name in workers if match(name, timeout=MATCH_TIMEOUT_S))
    except (regex.error, TimeoutError, RecursionError, ValueError):
        return None


def describe(to: Addressing) -> str:
    if to.destination:
        return ", ".join(to.destination)
    return "all" if to.pattern is None else f"{to.matcher}:{to.pattern}"

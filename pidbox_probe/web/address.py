"""The parameters of a request."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..calls import times
from ..calls.selection import Moment
from ..errors import ProbeError
from ..events import MAX_TIME
from ..protocol.text import clip, timestamp
from ..store.calls import Search
from ..store.steps import Stretch
from ..views.page.messages import Asked

OF_A_WINDOW = ("since", "until")
# The last three only say what the browser scrolls to.
OF_A_VIEW = (
    *OF_A_WINDOW,
    *("call", "to", "answered", "sent", "search", "own", "before"),
    *("finding", "worker", "table"),
)
MAX_CHARS = 1000
MAX_WORDS = 10


class Address(NamedTuple):
    since: Moment | None
    until: Moment | None
    asked: Asked

    @property
    def has_window(self) -> bool:
        return bool(self.since or self.until)

    def window(self, whole: Stretch, usual_s: float | None = None) -> Stretch:
        """Cut to the `whole` that there is. With no `since`, it is `usual_s` long, or else all."""
        until = self.until.anchored(whole.since).seconds if self.until else whole.until
        since = min(whole.since, until)
        if self.since:
            since = self.since.anchored(whole.since).seconds
        elif usual_s:
            since = until - usual_s
        if self.until and since > until:
            raise ProbeError(f"since is later than until, which is {timestamp(until)}.")
        if since > whole.until or until < whole.since:
            return Stretch(max(since, 0), max(until, since))
        return Stretch(max(since, whole.since), min(until, whole.until))


def parse(pairs: Sequence[tuple[str, str]], allowed: Collection[str]) -> Address:
    """One that is empty counts as left out."""
    given: dict[str, str] = {}
    for name, value in pairs:
        if name not in allowed:
            raise ProbeError(f"'{clip(name, 40)}' is no parameter here. Use: {', '.join(allowed)}.")
        if name in given:
            raise ProbeError(f"{name} is given twice.")
        if len(value) > MAX_CHARS or "\0" in value:
            raise ProbeError(f"{name} must be text of at most {MAX_CHARS:,} characters.")
        given[name] = value.strip()
    to, answered, sent, words = (given.get(n, "") for n in ("to", "answered", "sent", "search"))
    search = Search(to, answered, sent, words)
    if len(search.search.split()) > MAX_WORDS:
        raise ProbeError(f"search takes at most {MAX_WORDS} words.")
    if (own := given.get("own", "")) not in ("", "yes", "no"):
        raise ProbeError("own must be yes or no.")
    before = given.get("before", "")
    if before and not (before.isdecimal() and int(before) < 2**63):
        raise ProbeError("before must be the number that the link Older gives.")
    asked = Asked(
        search, own == "yes" if own else None, int(before or 0) or None, given.get("call", "")
    )
    return Address(_moment(given, "since"), _moment(given, "until"), asked)


def _moment(given: dict[str, str], name: str) -> Moment | None:
    if not given.get(name):
        return None
    try:
        moment = times.moment(given[name])
    except ProbeError as error:
        raise ProbeError(f"{name}: {error}") from None
    if not 0 <= moment.seconds < MAX_TIME:
        raise ProbeError(f"{name}: give a time between the years 1970 and 2240.")
    return moment

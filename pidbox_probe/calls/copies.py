"""Tells a message from another source's copy of it, for replies and undecoded messages."""

from collections import Counter, deque

from ..events import Reply, Undecoded

# A copy of a reply is recognised for at least this many replies.
REMEMBERED_REPLIES = 20_000

_Source = tuple[str, str]


class Sightings:
    """How often each source has shown the latest messages."""

    def __init__(self) -> None:
        # One source alone shows no copies, so the tables are not filled until there is a second.
        self._sole: _Source | None = None
        self._shown: deque[str] = deque(maxlen=REMEMBERED_REPLIES)
        # Forgetting a whole generation costs far less than forgetting one by one.
        self._young: dict[str, _Source | dict[_Source, int]] = {}
        self._old = self._young.copy()

    def is_first(self, message: Reply | Undecoded) -> bool:
        digest, source = message.digest, (message.source, message.via)
        if source == self._sole:
            self._shown.append(digest)
            return True
        if sole := self._sole:
            self._old = {key: {sole: times} for key, times in Counter(self._shown).items()}
            self._sole = None
            self._shown.clear()
        elif not (self._young or self._old):
            self._sole = source
            return self.is_first(message)
        seen = self._young.get(digest) or self._old.get(digest)
        if len(self._young) >= REMEMBERED_REPLIES:
            self._old, self._young = self._young, {}
        if seen is None:
            # Most are seen once, and need no table.
            self._young[digest] = source
            return True
        if isinstance(seen, tuple):
            seen = self._young[digest] = {seen: 1}
        most = max(seen.values())
        seen[source] = seen.get(source, 0) + 1
        return seen[source] > most

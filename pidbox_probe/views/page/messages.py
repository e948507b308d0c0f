"""The data behind the list of messages, and behind the diagram of one."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import msgspec

from ...protocol.text import clip, counted, timestamp
from ...store import calls
from ...store.calls import Search, StoredCall
from ...store.index import Index
from ...store.steps import Stretch
from ...store.worker_sets import SetReader

PAGE_CALLS = 50
# A file has the calls that findings cite, and so many at each end of its window.
FILE_CALLS = 1000
FILE_UNUSUAL_CALLS = 250
# It takes no more calls once they fill this, with the names of their workers.
MAX_FILE_BYTES = 5_000_000
MAX_NAME_CHARS = 300


class Asked(NamedTuple):
    """What the address asks of the list. With `with_own` None, that depends on what there is."""

    search: Search
    with_own: bool | None = None
    before: int | None = None
    call: str = ""


class _Sets:
    """The sets of names that a page needs. Their ids are too large for JavaScript's numbers."""

    def __init__(self, index: Index) -> None:
        self._reader = SetReader(index)
        self.by_id: dict[str, list[str]] = {}
        self.size_bytes = 0

    def add(self, id: int | None) -> str | None:
        if id is None:
            return None
        if str(id) not in self.by_id:
            names = self.by_id[str(id)] = [clip(n, MAX_NAME_CHARS) for n in self._reader.names(id)]
            self.size_bytes += sum(map(len, names))
        return str(id)


def _in_the_list(call: StoredCall) -> dict[str, Any]:
    details = call.details
    return {
        "id": clip(call.id, MAX_NAME_CHARS),
        "t": call.t,
        "method": clip(call.method, 100),
        "to": clip(call.to, MAX_NAME_CHARS),
        "sender": call.sender and clip(call.sender, MAX_NAME_CHARS),
        "likely": call.likely_sender and clip(call.likely_sender, MAX_NAME_CHARS),
        "isOwn": bool(call.is_own),
        "coverage": details.coverage,
        "silence": details.silence,
        "deliveries": details.deliveries,
        "discarded": details.discarded,
        "answers": len(details.reply_ms),
        "late": len(details.late),
        "isOdd": bool(details.late or details.twice or details.unreached),
    }


def _whole(call: StoredCall, sets: _Sets) -> dict[str, Any]:
    ids = {name: sets.add(getattr(call, name)) for name in ("reached", "addressed", "answered")}
    return _in_the_list(call) | ids | {"details": call.details, "to": clip(call.to, 50_000)}


def _most_telling(found: list[StoredCall]) -> StoredCall | None:
    """The first that shows the fan-out best."""
    return max(
        found,
        key=lambda one: (bool(one.details.discarded and one.answered), not one.is_own),
        default=None,
    )


def live(index: Index, window: Stretch, asked: Asked, follows: bool, cited: str) -> dict[str, Any]:
    """One page of the list. Unless a call is chosen, the latest is drawn if it `follows`.

    Otherwise that is the call that the verdict has `cited`, as long as the list is not narrowed.
    """
    search = asked.search._replace(with_own=bool(asked.with_own))
    found, next_key = calls.page(index, window, search, asked.before, PAGE_CALLS)
    if asked.with_own is None and not (found or asked.before or any(search)):
        search = search._replace(with_own=True)
        found, next_key = calls.page(index, window, search, None, PAGE_CALLS)
    sets = _Sets(index)
    chosen = calls.by_id(index, asked.call) if asked.call else None
    if follows and not asked.call:
        chosen = next(iter(found), None)
    elif not asked.call:
        is_whole = not (asked.before or any(search._replace(with_own=False)))
        evidence = calls.by_id(index, cited) if cited and is_whole else None
        is_within = evidence and window.since <= evidence.t <= window.until
        chosen = evidence if is_within else _most_telling(found)
    note = ""
    if next_key and len(found) < PAGE_CALLS:
        searched = f"{calls.MAX_SEARCHED:,} calls, back to {timestamp(next_key / calls.KEYS_PER_S)}"
        note = f"Searched {searched}. Click Older to search further."
    return {
        "rows": [_in_the_list(call) for call in found],
        "chosen": chosen and _whole(chosen, sets),
        "sets": sets.by_id,
        "next": next_key and str(next_key),
        "withOwn": search.with_own,
        "note": note,
    }


def _by_worth(index: Index, window: Stretch, cited: Iterable[str]) -> Iterator[StoredCall]:
    yield from filter(None, (calls.by_id(index, id) for id in cited))
    for limit, only_unusual in ((FILE_UNUSUAL_CALLS, True), (FILE_CALLS, False)):
        ends = (
            calls.at_an_end(index, window, limit, is_last=is_last, only_unusual=only_unusual)
            for is_last in (True, False)
        )
        yield from chain.from_iterable(zip(*ends, strict=True))


def for_a_file(
    index: Index, window: Stretch, cited: list[str], has_problem: bool
) -> dict[str, Any]:
    """If it `has_problem`, the first call that is `cited` is drawn first."""
    sets = _Sets(index)
    kept: dict[int, StoredCall] = {}
    rows: dict[int, dict[str, Any]] = {}
    size_bytes = 0
    for call in _by_worth(index, window, cited):
        if size_bytes + sets.size_bytes > MAX_FILE_BYTES:
            break
        if call.key not in kept:
            kept[call.key] = call
            rows[call.key] = _whole(call, sets)
            size_bytes += len(msgspec.json.encode(rows[call.key]))
    found = [kept[key] for key in sorted(kept, reverse=True)]
    evidence = (one for one in found if has_problem and [one.id] == cited[:1])
    first = next(evidence, _most_telling(found))
    note = ""
    if len(found) < (total := calls.count(index, window)):
        note = (
            f"This file has {len(found):,} of {counted(total, 'call')}: those that findings cite, "
            "unusual ones, and the first and the last. `probe serve` shows them all."
        )
    return {
        "rows": [rows[call.key] for call in found],
        "first": first and clip(first.id, MAX_NAME_CHARS),
        "sets": sets.by_id,
        "withOwn": all(call.is_own for call in found),
        "note": note,
    }

"""Every call: its command, whom it reached, and who answered when. Replies' bodies are not kept."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import msgspec

from ..events import Deliveries, Record
from .index import Index
from .steps import Stretch

# A call's key is its time in microseconds times this, plus its place among the calls of that time.
KEYS_PER_MICROSECOND = 1024
KEYS_PER_S = KEYS_PER_MICROSECOND * 10**6
# One page of a search looks at so many calls at most.
MAX_SEARCHED = 1_000_000
_ID_PREFIX = 8
_COLUMNS = (
    "microsecond_key, id, method, addressed_to, sender, likely_sender, is_own, "
    "reached, addressed, answered, details"
)


class Details(Record, frozen=True):
    """`reply_ms` has the time of each worker's first reply, in the order of their names.

    `silence` says what a missing reply means. `late` and `twice` are places in that order.
    The `unreached` were named, and were seen not to get the command.
    """

    namespace: str
    coverage: Deliveries
    silence: Literal["none wanted", "awaited", "not sent", "not seen"]
    deliveries: int | None = None
    discarded: int | None = None
    replies: int = 0
    reply_ms: tuple[float, ...] = ()
    late: tuple[int, ...] = ()
    twice: tuple[int, ...] = ()
    unnamed: tuple[str, ...] = ()
    unreached: tuple[str, ...] = ()
    is_direct: bool = False
    timeout_s: float | None = None
    arguments: Any = None
    task_ids: tuple[str, ...] = ()
    task_ids_cut: int = 0


class StoredCall(NamedTuple):
    """`reached`, `addressed` and `answered` are ids of sets of workers."""

    key: int
    id: str
    method: str
    to: str
    sender: str | None
    likely_sender: str | None
    is_own: bool
    reached: int | None
    addressed: int | None
    answered: int | None
    details: Details

    @property
    def t(self) -> float:
        return self.key / KEYS_PER_S


_DECODER = msgspec.json.Decoder(Details)


def _stored(row: Any) -> StoredCall:
    return StoredCall._make((*row[:-1], _DECODER.decode(row[-1])))


def _keys(window: Stretch) -> tuple[int, int]:
    """The first key of the window, and the first one after it."""
    since, until = (round(t * 10**6) * KEYS_PER_MICROSECOND for t in window)
    return since, until + KEYS_PER_MICROSECOND


def by_id(index: Index, start: str) -> StoredCall | None:
    """The latest call whose id starts so."""
    prefix = start[:_ID_PREFIX]
    found = index.rows(
        f"SELECT {_COLUMNS} FROM calls INDEXED BY calls_by_id "
        f"WHERE substr(id, 1, {_ID_PREFIX}) BETWEEN ?1 AND ?1 || char(1114111) "
        "AND substr(id, 1, length(?2)) = ?2 ORDER BY id = ?2 DESC, microsecond_key DESC LIMIT 1",
        *(prefix, start),
    )
    return _stored(found[0]) if found else None


class Search(NamedTuple):
    """Each text is a part of what is sought, in any case. messages.js has the same rules."""

    to: str = ""
    answered: str = ""
    sent: str = ""
    search: str = ""
    with_own: bool = True


def _conditions(search: Search) -> Iterator[tuple[str, str]]:
    sender = "coalesce(sender, '') || ' ' || coalesce(likely_sender, '')"
    sets = "(SELECT id FROM worker_sets WHERE instr(lower(names), lower(:)))"
    if search.to:
        by_pattern = f"addressed_to != 'all' AND addressed IN {sets}"
        yield f"(instr(lower(addressed_to), lower(:)) OR {by_pattern})", search.to
    if search.answered:
        yield f"answered IN {sets}", search.answered
    if search.sent:
        yield f"instr(lower({sender}), lower(:))", search.sent
    # With two paths, json_extract gives JSON also for a plain text.
    asked = "json_extract(details, '$.arguments', '$.task_ids')"
    for word in search.search.split():
        texts = f"method || ' ' || id || ' ' || addressed_to || ' ' || {sender}"
        has_it = f"instr(lower(details), lower(:)) AND instr(lower({asked}), lower(:))"
        yield f"(instr(lower({texts}), lower(:)) OR {has_it})", word


def page(
    index: Index, window: Stretch, search: Search, before: int | None, limit: int
) -> tuple[list[StoredCall], int | None]:
    """The latest calls before that key, and the key that the next page comes before, if any."""
    first, end = _keys(window)
    conditions = list(_conditions(search))
    tests = [test.replace("(:)", f"(?{n})") for n, (test, _) in enumerate(conditions, start=3)]
    tests += [] if search.with_own else ["NOT is_own"]
    bounds = (first, min(end, before or end))
    within = "FROM calls WHERE microsecond_key >= ?1 AND microsecond_key < ?2 ORDER BY 1 DESC"
    found = index.rows(
        f"SELECT * FROM (SELECT {_COLUMNS} {within} LIMIT {MAX_SEARCHED}) "
        f"WHERE {' AND '.join(tests) or 1} LIMIT {limit + 1}",
        *bounds,
        *(text for _, text in conditions),
    )
    calls = [_stored(row) for row in found[:limit]]
    if len(found) > limit:
        return calls, calls[-1].key
    unsearched = index.value(
        f"SELECT microsecond_key {within} LIMIT 1 OFFSET {MAX_SEARCHED}", *bounds
    )
    return calls, unsearched and unsearched + 1


def at_an_end(
    index: Index, window: Stretch, limit: int, *, is_last: bool, only_unusual: bool
) -> Iterator[StoredCall]:
    """From the start of the window on, or from its end backwards."""
    found = index.each(
        f"SELECT {_COLUMNS} FROM calls WHERE microsecond_key >= ? AND microsecond_key < ? "
        f"{'AND is_unusual' if only_unusual else ''} "
        f"ORDER BY microsecond_key {'DESC' if is_last else ''} LIMIT {limit}",
        *_keys(window),
    )
    return map(_stored, found)


def count(index: Index, window: Stretch) -> int:
    query = "SELECT count(*) FROM calls WHERE microsecond_key >= ? AND microsecond_key < ?"
    return int(index.value(query, *_keys(window)))


def by_method(index: Index, window: Stretch, width_s: float) -> list[tuple[str, float, int]]:
    """For each method and each `width_s`: its start, and how many calls that are not our own."""
    return index.rows(
        f"SELECT method, microsecond_key / ?3 * ?3 / {KEYS_PER_S}.0, count(*) FROM calls "
        "WHERE microsecond_key >= ?1 AND microsecond_key < ?2 AND NOT is_own GROUP BY 1, 2",
        *_keys(window),
        round(width_s * KEYS_PER_S),
    )


def forget_before(index: Index, t: float) -> None:
    index.write("DELETE FROM calls WHERE microsecond_key < ?", _keys(Stretch(t, t))[0])

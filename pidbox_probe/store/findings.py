"""Each finding's episodes, and the alerts that are active.

An episode keeps its finding as it last was at its worst. While an alert is active, all that its
finding shows is one episode, also across a restart.
"""

from collections.abc import Iterable
from math import inf

import msgspec
from msgspec.structs import replace

from ..findings.alerts import Alerts, Transition
from ..findings.finding import SEVERITIES, Finding
from ..fleet.occurrences import KEPT_EPISODES, Episode
from ..pipeline import Result
from .index import Index, as_json
from .steps import Stretch
from .watched import extent, united

_DECODER = msgspec.json.Decoder(Finding)
# It goes on with the episode that was under way at its start, if there is one.
_WRITE_EPISODE = """
    INSERT INTO episodes VALUES (?1, coalesce((
        SELECT CASE WHEN end >= ?2 THEN start END FROM episodes
        WHERE key = ?1 AND start <= ?2 ORDER BY start DESC LIMIT 1
    ), ?2), ?3, ?4, ?5, ?6, ?7)
    ON CONFLICT (key, start) DO UPDATE SET end = max(end, ?3), severity = max(severity, ?6),
        subject = CASE WHEN ?6 >= severity THEN ?5 ELSE subject END,
        finding = CASE WHEN ?6 >= severity THEN ?7 ELSE finding END
"""


class EpisodeWriter:
    def __init__(self, index: Index, alerts: Alerts) -> None:
        self._index = index
        self._alerts = alerts
        # By key, start and end: the severity with which each episode was written.
        self._written: dict[tuple[str, float, float], str] = {}

    def save(self, result: Result) -> None:
        # The figures of one that is present are of the last minutes, and not of the whole watch.
        by_key = {one.key: one for one in (*result.findings[::-1], *result.present[::-1])}
        written: dict[tuple[str, float, float], str] = {}
        for finding in by_key.values():
            # The oldest may be many episodes that count as one.
            for episode in finding.episodes[1 - KEPT_EPISODES :]:
                end = max(episode.end or finding.last_seen, episode.start)
                before = self._written.get(span := (finding.key, episode.start, end))
                is_last = episode is finding.episodes[-1]
                if before is None or (is_last and finding.active and before != finding.severity):
                    self._write(finding, episode.start, end)
                written[span] = finding.severity
        self._written = written

    def _write(self, finding: Finding, start: float, end: float) -> None:
        since_t = self._alerts.since_t(finding.key)
        if since_t is not None and since_t <= end:
            start = min(start, since_t)
        self._index.write(
            _WRITE_EPISODE,
            *(finding.key, start, end, finding.id, finding.subject),
            SEVERITIES.index(finding.severity),
            as_json(replace(finding, episodes=())),
        )

    def save_alerts(self, transitions: Iterable[Transition]) -> None:
        for _, what, finding in transitions:
            if what == "cleared":
                self._index.write("DELETE FROM alerts WHERE key = ?", finding.key)
            else:
                values = (finding.key, self._alerts.since_t(finding.key), as_json(finding))
                self._index.write("REPLACE INTO alerts VALUES (?, ?, ?)", *values)


def add_alert(index: Index, finding: Finding, since_t: float | None) -> None:
    """Unless it is there already."""
    values = (finding.key, since_t, as_json(finding))
    index.write("INSERT OR IGNORE INTO alerts VALUES (?, ?, ?)", *values)


def alerts(index: Index) -> list[tuple[Finding, float]]:
    """Each with the time when it began, oldest first."""
    found = index.rows("SELECT finding, start FROM alerts ORDER BY start")
    return [(_DECODER.decode(text), start) for text, start in found]


class Found:
    """The findings of a window. Their texts are read only as they are asked for."""

    def __init__(self, index: Index, window: Stretch) -> None:
        self._index = index
        self._window = window
        # By key: its episodes, and the severity, start and row of the worst.
        spans: dict[str, list[tuple[float, float]]] = {}
        self._worst: dict[str, tuple[int, float, int]] = {}
        rows = index.rows(
            "SELECT start, end, key, severity, rowid FROM episodes INDEXED BY episodes_by_end "
            "WHERE end >= ?1 AND start <= ?2 UNION ALL "
            "SELECT e.start, 1e999, e.key, e.severity, e.rowid FROM alerts a JOIN episodes e "
            "ON e.key = a.key AND e.end >= a.start WHERE e.start <= ?2 AND ?3 ORDER BY 1",
            *window,
            # An alert holds as far as was watched, and says nothing of the time after that.
            window.since <= (extent(index) or window).until,
        )
        for start, end, key, severity, row in rows:
            spans.setdefault(key, []).append((start, end))
            self._worst[key] = max(self._worst.get(key, (-1, 0, 0)), (severity, start, row))
        self.spans = {key: united(own) for key, own in spans.items()}

    def worst_first(self, limit: int) -> list[Finding]:
        """Of those that are as severe, the one that was seen last comes first."""
        keys = sorted(self.spans, key=lambda key: (-self._worst[key][0], -self.spans[key][-1][1]))
        return [self._finding(key) for key in keys[:limit]]

    def _finding(self, key: str) -> Finding:
        query = "SELECT finding, end FROM episodes WHERE rowid = ?"
        [(text, seen_t)] = self._index.rows(query, self._worst[key][2])
        *earlier, (start, end) = self.spans[key]
        is_active = end > self._window.until
        return replace(
            _DECODER.decode(text),
            first_seen=self.spans[key][0][0],
            last_seen=max(seen_t, start) if end == inf else end,
            active=is_active,
            episodes=(
                *(Episode(*span) for span in earlier),
                Episode(start, None if end == inf else end),
            ),
        )

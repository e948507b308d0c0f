from datetime import datetime, timezone

import pytest

from pidbox_probe.calls import times
from pidbox_probe.calls.selection import Moment
from pidbox_probe.errors import ProbeError

# A Thursday.
NOW = "2026-01-29T12:00"


def epoch(iso):
    return datetime.fromisoformat(iso).replace(tzinfo=timezone.utc).timestamp()


@pytest.mark.parametrize(
    "text, meant",
    {
        "now": NOW,
        "1h ago": "2026-01-29T11:00",
        "-1h": "2026-01-29T11:00",
        "now-1h": "2026-01-29T11:00",
        "an hour ago": "2026-01-29T11:00",
        "1h30m ago": "2026-01-29T10:30",
        " 2 Days  ago": "2026-01-27T12:00",
        "1 week ago": "2026-01-22T12:00",
        "today": "2026-01-29T00:00",
        "9:05": "2026-01-29T09:05",
        "yesterday 14:05": "2026-01-28T14:05",
        "Tuesday": "2026-01-27T00:00",
        "last tue at 14:05:30 UTC": "2026-01-27T14:05:30",
        "thursday": "2026-01-29T00:00",
        "last thursday": "2026-01-22T00:00",
        "2026-01-02": "2026-01-02T00:00",
        "2026-01-02 03:04:05 UTC": "2026-01-02T03:04:05",
        "2026-01-02T03:04:05Z": "2026-01-02T03:04:05",
        "2026-01-02T03:04:05+02:00": "2026-01-02T01:04:05",
        "1767323045": "2026-01-02T03:04:05",
    }.items(),
)
def test_a_moment(text, meant, monkeypatch):
    monkeypatch.setattr(times.time, "time", lambda: epoch(NOW))
    assert times.moment(text) == Moment(epoch(meant))


@pytest.mark.parametrize("text, seconds", [("90", 90), ("0", 0), ("90s", 90), ("1.5 h", 5400)])
def test_a_bare_length_counts_from_the_start(text, seconds):
    assert times.moment(text) == Moment(seconds, relative=True)


@pytest.mark.parametrize(
    "text", ["", "ago", "-", "last", "1 month ago", "25:00", "someday", "01/02/2026", "nan", "5ms"]
)
def test_what_is_no_time_is_refused(text):
    with pytest.raises(ProbeError, match="1h ago"):
        times.moment(text)

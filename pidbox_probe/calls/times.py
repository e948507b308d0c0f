"""Lengths of time and moments, in the forms that people type."""

import re
import time
from datetime import datetime, timedelta, timezone

from ..errors import ProbeError
from .selection import Moment

_UNIT_S = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
}
_NUMBER = r"\d+\.?\d*|\.\d+"
_PART = re.compile(rf"({_NUMBER}) ?([a-z]+) ?")
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_AND_TIME = re.compile(
    r"(?P<last>last )?(?P<day>[a-z]+)? ?(?:at )?(?P<clock>\d\d?:\d\d(?::\d\d)?)?(?: ?(?:utc|z))?"
)
# A number this large is an epoch time.
_LONGEST_S = 10**9


def _length_s(text: str) -> float | None:
    """Such as 90, 1.5h, 1h30m or 2 days."""
    if re.fullmatch(_NUMBER, text):
        return float(text)
    parts = _PART.findall(text)
    if not parts or _PART.sub("", text) or any(unit not in _UNIT_S for _, unit in parts):
        return None
    return sum(float(number) * _UNIT_S[unit] for number, unit in parts)


def _tidy(text: str) -> str:
    return " ".join(text.lower().split())


def seconds(text: str) -> float:
    value = _length_s(_tidy(str(text)))
    if value is None or not 0 < value < _LONGEST_S:
        raise ProbeError("give a time above 0, such as 2.5, 90s, 10m or 2h.")
    return value


def moment(text: str) -> Moment:
    words = _tidy(text)
    if (length_s := _length_s(words)) is not None:
        return Moment(length_s, relative=length_s < _LONGEST_S)
    now = time.time()
    for epoch_s in (_before_now(words, now), _on_a_recent_day(words, now), _iso(text.strip())):
        if epoch_s is not None:
            return Moment(epoch_s)
    raise ProbeError(
        'give a time such as 2026-01-31T14:05:00, "1h ago", -1h, "yesterday 14:05" or '
        '"last tuesday", or 90s from the start.'
    )


def _before_now(words: str, now: float) -> float | None:
    if words == "now":
        return now
    match = re.fullmatch(r"(?:now ?)?- ?(.+)|(.+) ago", words)
    length_s = _length_s(re.sub(r"^an? ", "1 ", match[1] or match[2])) if match else None
    return None if length_s is None else now - length_s


def _on_a_recent_day(words: str, now: float) -> float | None:
    """A day alone is its midnight, and a clock time alone is today's. Both are in UTC."""
    match = _DAY_AND_TIME.fullmatch(words)
    if not match or not (match["day"] or match["clock"]):
        return None
    today = datetime.fromtimestamp(now, timezone.utc).date()
    days_back = {None: 0, "today": 0, "yesterday": 1}
    for number, name in enumerate(_WEEKDAYS):
        back = (today.weekday() - number) % 7 or (7 if match["last"] else 0)
        days_back |= {name: back, name[:3]: back}
    if match["day"] not in days_back:
        return None
    day = today - timedelta(days=days_back[match["day"]])
    hour, _, rest = (match["clock"] or "0:00").partition(":")
    return _iso(f"{day}T{hour:0>2}:{rest}")


def _iso(text: str) -> float | None:
    try:
        at = datetime.fromisoformat(re.sub(r"Z$| UTC$", "+00:00", text, flags=re.IGNORECASE))
    except ValueError:
        return None
    return (at if at.tzinfo else at.replace(tzinfo=timezone.utc)).timestamp()

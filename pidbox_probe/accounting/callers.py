"""Who keeps calling, and how often? Reply keys do not name a caller, so rhythm has to."""

from collections import deque
from statistics import median

from ..bounded import Recent
from ..events import Addressing, Command, Record
from ..protocol.addressing import EVERYONE

MAX_SERIES = 5000
MIN_CALLS = 4
SHORTEST_PERIOD_S = 0.2
FLOWER_PERIOD_S = 5.0


class Series(Record, frozen=True):
    """Commands with one method and addressing. `callers` take turns, each every `period_s`."""

    method: str
    to: Addressing
    commands: int
    command_bytes: int
    reply_bytes: int
    sender: str | None
    new_reply_keys: int
    period_s: float | None
    callers: int


class _Series:
    __slots__ = ("command_bytes", "commands", "key", "new_keys", "reply_bytes", "sender", "times")

    def __init__(self, kept: int) -> None:
        self.times: deque[float] = deque(maxlen=kept)
        self.commands = self.command_bytes = self.reply_bytes = self.new_keys = 0
        self.key: str | None = None
        self.sender: str | None = None


def rhythm(times: list[float], most_callers: int, min_calls: int) -> tuple[float | None, int]:
    """The period, and the fewest callers whose interleaved calls explain `times`."""
    for callers in range(1, most_callers + 1):
        if len(times) < max(min_calls, 3 * callers + 2 * (callers > 1)):
            break
        laps = [b - a for a, b in zip(times, times[callers:], strict=False)]
        period = median(laps)
        # Sums of more random intervals look steadier, so the allowance shrinks.
        allowance = 0.2 * period / callers
        steady = sum(abs(lap - period) <= allowance for lap in laps)
        if period >= SHORTEST_PERIOD_S and steady >= 0.8 * len(laps):
            return period, callers
    return None, 0


class Callers:
    def __init__(self) -> None:
        self._series: Recent[tuple[str, Addressing], _Series] = Recent(MAX_SERIES)
        # Most replies are to the latest command, and an addressing is slow to look up.
        self._latest: tuple[Command | None, _Series | None] = None, None

    def on_command(self, command: Command) -> None:
        if len(command.to.destination) > 50:
            return
        key = (command.method, command.to)
        series = self._series.get(key)
        if series is None:
            series = self._series.put(key, _Series(256 if key == ("ping", EVERYONE) else 32))
        self._latest = command, series
        series.times.append(command.t)
        series.commands += 1
        series.command_bytes += command.body_bytes
        series.new_keys += command.reply_key != series.key
        series.key, series.sender = command.reply_key, command.sender

    def on_reply(self, command: Command, body_bytes: int) -> None:
        latest, series = self._latest
        if command is not latest:
            series = self._series.get((command.method, command.to))
        if series:
            series.reply_bytes += body_bytes

    def snapshot(self) -> tuple[Series, ...]:
        return tuple(self._freeze(method, to, s) for (method, to), s in self._series.items())

    @staticmethod
    def _freeze(method: str, to: Addressing, s: _Series) -> Series:
        is_shared = method == "ping" and to == EVERYONE
        period, callers = rhythm(list(s.times), 80 if is_shared else 1, MIN_CALLS)
        if period is None and method == "enable_events":
            # Flower's period is known, so fewer calls are enough.
            period, callers = rhythm(list(s.times), 1, 3)
            if period and abs(period - FLOWER_PERIOD_S) > 0.5:
                period, callers = None, 0
        return Series(
            method,
            to,
            s.commands,
            s.command_bytes,
            s.reply_bytes,
            s.sender,
            s.new_keys,
            period,
            callers,
        )

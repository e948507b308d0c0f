"""Finds out, for the tap, whether RabbitMQ has a memory or disk alarm.

RabbitMQ tells only a connection that publishes, and then stops reading from it. So the test has a
connection of its own, and publishes an empty message that reaches no queue. An alarm also stops
every heartbeat, so nothing is tested while messages arrive. A blocked connection is kept, since it
is told when the alarm ends, and the broker could not see it close before then anyway.
"""

from contextlib import suppress

from ...errors import Lost, ProbeError
from ...events import Alarm, Event, Source
from ..endpoints import Endpoint
from .connection import Link, Refused

# The first test comes early, so that a short watch has one.
FIRST_QUIET_S = 1.0
QUIET_S = 5.0
ANSWER_TIMEOUT_S = 2.0


class AlarmWatch:
    """`exchange` is the tap's own."""

    def __init__(self, endpoint: Endpoint, exchange: str, now: float) -> None:
        self._endpoint = endpoint
        self._exchange = exchange
        self._due_t = now + FIRST_QUIET_S
        self._link: Link | None = None
        self._has_heard = False
        self._reported: Alarm | None = None

    def on_published(self, t: float) -> None:
        """Some client's message has come through."""
        self._due_t = t + QUIET_S
        self._has_heard = True

    def news(self, now: float) -> list[Event]:
        """Says how things stand once, and then each change."""
        try:
            if self._link:
                self._link.pump(0)
            elif now >= self._due_t:
                self._due_t = now + QUIET_S
                self._has_heard = False
                self._publish()
            elif not self._has_heard:
                return []
        except (ProbeError, Lost, Refused):
            if not (self._link and self._link.alarm and self._link.is_open):
                self.close()
                return []
        reason = self._link.alarm if self._link else None
        if reason is None:
            self.close()
        if self._reported and self._reported.reason == reason:
            return []
        self._reported = Alarm(now, Source.TAP, reason)
        return [self._reported]

    def _publish(self) -> None:
        self._link = link = Link(self._endpoint, ANSWER_TIMEOUT_S)
        link.answer_timeout_s = ANSWER_TIMEOUT_S
        channel = link.channel()
        channel.basic_publish(self._exchange, "is there an alarm?", b"?")
        # A publish has no answer, so this shows whether the broker reads on.
        link.call(channel, "basic_qos")

    def close(self) -> None:
        if self._link:
            with suppress(Lost):
                self._link.close()
            self._link = None

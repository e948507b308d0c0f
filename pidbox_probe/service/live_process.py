"""The recorder's side of the `live` process: it starts it, and keeps it running."""

import socket
import time
from collections.abc import Callable
from math import inf
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ..files.recording import Writer
from ..files.recording.follower import START, Position, end_of
from ..protocol.text import clip
from ..web.access import Access
from .children import Child
from .folder import RECORDING

PULSE_S = 0.5
RESTART_AFTER_S = 3.0
PATIENCE_S = 5.0


class Settings(Struct, frozen=True, kw_only=True):
    """`labels` are those of `pidbox_info`. With no `watch_s`, no visits are made."""

    folder: str
    source: str
    labels: dict[str, str]
    access: Access
    strict_mask: bool
    watch_s: float | None
    # Whether each alert and each change in what can be seen gets a line on standard error.
    logs_news: bool = True
    # A student looks for the call that was just made, where those on call want the verdict.
    leads_with_messages: bool = False
    listener: int = -1
    start: Position = START


class Pulse(Struct, frozen=True):
    """All that was seen until `t` is recorded. Or else `trouble` says why nothing is."""

    t: float
    trouble: str = ""
    cannot_write: bool = False
    is_last: bool = False


class LiveProcess:
    """The socket stays open here, so a request waits while the process starts again."""

    def __init__(
        self, settings: Settings, listener: socket.socket, say: Callable[[str], object]
    ) -> None:
        self._settings = replace(settings, listener=listener.fileno())
        self._say = say
        self._child: Child | None = None
        self._started_at = self._pulsed_at = -inf

    def pulse(self, writer: Writer | None, trouble: str = "", cannot_write: bool = False) -> None:
        """Call it often, and never during a write."""
        now = time.monotonic()
        if now < self._pulsed_at + PULSE_S:
            return
        self._pulsed_at = now
        if self._child and (status := self._child.status) is not None:
            self._say(f"The page's process ended with status {status}, and is started again.")
            self.close()
        if not self._child and now >= self._started_at + RESTART_AFTER_S:
            self._started_at = now
            self._start(writer)
        if self._child:
            self._child.tell(Pulse(time.time(), clip(trouble, 500), cannot_write))

    def _start(self, writer: Writer | None) -> None:
        if writer:
            writer.restate_next()
        try:
            start = end_of(Path(self._settings.folder) / RECORDING)
            settings = replace(self._settings, start=start)
            self._child = Child(f"{__package__}.live", settings, [settings.listener])
        except OSError as error:
            self._say(f"Cannot start the page's process: {error.strerror}.")

    def close(self) -> None:
        """It first indexes the last lines."""
        if self._child:
            self._child.tell(Pulse(time.time(), is_last=True))
            self._child.close(PATIENCE_S)
        self._child = None

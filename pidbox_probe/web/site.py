"""The answer to each request, from the index and from what is known of the present."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import msgspec

from ..pipeline import Result
from ..protocol.text import timestamp
from ..reports.bill import bill
from ..store import history, progress, watched
from ..store.findings import Found
from ..store.index import Index, TooMuch
from ..store.steps import HOUR_S, Stretch
from ..views.findings_text import headline
from ..views.page import content, messages, render
from ..views.page.now import Now
from .address import Address

MAX_ANSWER_BYTES = 16_000_000
MAX_LISTED_FINDINGS = 10_000
_SHORTER = "Ask for a shorter time, with since and until."


@dataclass(frozen=True)
class Site:
    """`source` says what is watched. A live site has a `now`, and one of files their `result`."""

    index: Index
    source: str
    now: Callable[[], Now] | None = None
    result: Result | None = None
    leads_with_messages: bool = False

    def _window(self, address: Address, usual_s: float | None = None) -> Stretch:
        t = time.time()
        whole = watched.extent(self.index) or Stretch(t, t)
        if self.now and self.now().trouble:
            # The time since the last that was recorded is a gap.
            whole = whole._replace(until=max(t, whole.until))
        return address.window(whole, usual_s if self.now else None)

    def _whole_result(self, address: Address) -> Result | None:
        return None if address.has_window else self.result

    def _content(self, address: Address, with_fleet: bool = True) -> content.Content:
        if result := self._whole_result(address):
            return content.of_a_result(self.index, result)
        return content.of_a_window(self.index, self._window(address, HOUR_S), with_fleet)

    def state(self) -> object:
        """It changes with each commit to the index, and when the page becomes stale."""
        return self.index.value("PRAGMA data_version"), bool(self.now and self.now().trouble)

    def page(self, address: Address) -> bytes:
        now = self.now() if self.now else None
        follows = now is not None and address.until is None
        shown = self._content(address, with_fleet=not follows)
        named = (one for one in shown.findings if one.key == shown.verdict.finding)
        cited = next((call for one in named for call in one.calls), "")
        served = render.Served(
            calls=messages.live(self.index, shown.window, address.asked, follows, cited),
            is_live=now is not None,
            follows=follows,
            is_stale=bool(now and now.trouble),
            notice=self.rebuilding(),
            leads_with_messages=self.leads_with_messages,
        )
        if now and follows:
            shown = content.with_now(self.index, shown, now)
        elif now:
            served.now = headline(content.verdict_now(self.index, now))
        return _within_limit(render.as_served(shown, self.source, served).encode())

    def rebuilding(self) -> str:
        """Empty while the index has all of the recording."""
        behind = progress.behind(self.index)
        if behind is None:
            return ""
        since = f"after {timestamp(behind.since)} and " if behind.since else ""
        return (
            f"The index is catching up with the recording. What happened {since}before the "
            "service started may be missing here for a while."
        )

    def lacks(self, address: Address) -> str:
        """Empty if the index has all that was recorded of this window."""
        behind = progress.behind(self.index)
        if behind is None:
            return ""
        t = time.time()
        since = address.since.seconds if address.since and not address.since.relative else 0
        until = address.until.seconds if address.until and not address.until.relative else t
        return self.rebuilding() if since < behind.until and until > behind.since else ""

    def download(self, address: Address) -> bytes:
        page = render.as_file(self.index, self._content(address), self.source)
        return _within_limit(page.encode())

    def findings(self, address: Address) -> bytes:
        if result := self._whole_result(address):
            return _as_list(result.findings)
        found = Found(self.index, self._window(address))
        if len(found.spans) > MAX_LISTED_FINDINGS:
            raise TooMuch(f"this window has over {MAX_LISTED_FINDINGS:,} findings. {_SHORTER}")
        return _as_list(found.worst_first(MAX_LISTED_FINDINGS))

    def history(self, address: Address) -> bytes:
        return _as_list(history.every_row(self.index, self._window(address)))

    def bill(self, address: Address) -> bytes:
        if result := self._whole_result(address):
            return _as_list(bill(result.snapshot))
        window = self._window(address)
        return _as_list(content.bill_of(self.index, window, content.watched_in(self.index, window)))


def _within_limit(answer: bytes | bytearray) -> bytes:
    if len(answer) > MAX_ANSWER_BYTES:
        raise TooMuch(f"the answer would be over {MAX_ANSWER_BYTES // 10**6} MB. {_SHORTER}")
    return bytes(answer)


def _as_list(items: Iterable[object]) -> bytes:
    """A list is whole or refused, since one that was cut would give a wrong count."""
    answer = bytearray()
    for item in items:
        answer += (b",\n" if answer else b"[\n") + msgspec.json.encode(item)
        if len(answer) > MAX_ANSWER_BYTES:
            break
    return _within_limit(answer + b"\n]\n" if answer else b"[]\n")

"""One row of the history. Its fields are the keys of `history --json`: add, and never rename."""

from typing import Any

from ...events import Deliveries, Record

JOINED = "joined"
LEFT = "left"


class Change(Record, frozen=True, kw_only=True, omit_defaults=False):
    """`what` is a command's method, or `joined` or `left` with the worker in `to`.

    `reached` got a copy of the command, and it was for the `addressed` among them. Both are None
    if that is not known. `effect` puts into words what the last four fields hold.
    """

    time: float
    what: str
    to: str
    details: str = ""
    call: str | None = None
    arguments: Any = None
    task_ids: tuple[str, ...] = ()
    task_ids_cut: int = 0

    sender: str | None = None
    user: str | None = None
    address: str | None = None
    connection: str | None = None
    # The workers and pollers that were seen at that address.
    behind: tuple[str, ...] = ()

    reached: tuple[str, ...] | None = None
    addressed: tuple[str, ...] | None = None
    coverage: Deliveries = "unknown"

    effect: str | None = None
    confirmed: tuple[str, ...] = ()
    refused: dict[str, str] = {}  # noqa: RUF012
    left_after_s: dict[str, float] = {}  # noqa: RUF012
    started_later: tuple[str, ...] = ()

    @property
    def repeat_key(self) -> str | None:
        """The same for each `enable_events` of one sender, since Flower sends it every 5 s."""
        if self.what != "enable_events":
            return None
        return f"{self.connection or self.sender or ''} {self.to}"

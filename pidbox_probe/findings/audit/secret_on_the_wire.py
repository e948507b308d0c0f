"""A command or a reply carried a secret. A warning. The evidence has its path, never its value."""

from collections.abc import Iterator

from ...advice.remedy import remedy
from ...bounded import Recent
from ...calls.model import Call
from ...events import Command, Record, Reply
from ...fleet.occurrences import NEVER, Occurrences
from ...fleet.snapshot import Snapshot
from ...protocol.text import shell, some
from ..detector import Detector, Shared
from ..finding import Finding

KEPT_PATHS = 20


class _Secrets(Record, frozen=True):
    paths: tuple[str, ...] = ()
    seen: Occurrences = NEVER


class SecretOnTheWire(Detector):
    id = "secret-on-the-wire"
    title = "A secret travels through the broker"
    needs_replies = True

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        # By the method, and whether it was in the command or the reply.
        self._by_place: Recent[tuple[str, str], _Secrets] = self.table()

    def on_command(self, call: Call, command: Command) -> None:
        if command.secrets:
            self._note(call, "command", command)

    def on_reply(self, call: Call, reply: Reply) -> None:
        if reply.secrets:
            self._note(call, "reply", reply)

    def _note(self, call: Call, role: str, message: Command | Reply) -> None:
        old = self._by_place.get((call.method, role), _Secrets())
        paths = tuple(dict.fromkeys(old.paths + message.secrets))[-KEPT_PATHS:]
        self._by_place[call.method, role] = _Secrets(
            paths, self.once_more(old.seen, message.t, call.command)
        )

    def findings(self, snapshot: Snapshot, since: float) -> Iterator[Finding]:
        for (method, role), secrets in self._by_place.items():
            where = f"{method} {role}"
            if any("args" in path for path in secrets.paths):
                fix = "Pass tasks a reference to a secret, not the secret."
            else:
                fix = "Keep secrets out of Celery's settings."
            yield self.finding(
                "warning",
                where,
                summary=f"A secret is in the message, at {some(secrets.paths)}. Anyone with "
                "access to the broker can get it.",
                evidence={"where": where, "paths": secrets.paths, "count": len(secrets.paths)},
                remedy=remedy(
                    f"{fix} Rotate it if others can read the broker. To see who asks:",
                    shell("probe", "listen", "--method", method),
                ),
                seen=secrets.seen,
            )

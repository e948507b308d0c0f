"""Findings for an auditor: who changed what, and which secrets travel."""

from collections.abc import Iterator

import msgspec

from ..accounting.snapshot import Snapshot
from ..protocol.text import clip, counted, shell, some, timestamp
from .cost import FLOWER, steady_callers
from .finding import Finding, remedy


def secrets(s: Snapshot) -> Iterator[Finding]:
    for where, paths in s.signs.secrets.items():
        in_arguments = any("args" in path for path in paths)
        fix = (
            "Pass tasks a reference to a secret, not the secret."
            if in_arguments
            else "Keep secrets out of Celery's settings."
        )
        yield Finding(
            "secret-on-the-wire",
            "warning",
            where,
            f"A secret travels at {some(paths)}. Anyone who may read the broker can ask for it.",
            {"where": where, "paths": paths, "count": len(paths)},
            remedy(
                f"{fix} Rotate it if others can read the broker. To see who asks:",
                shell("probe", "listen", "--method", where.partition(" ")[0]),
            ),
        )


def state_changes(s: Snapshot) -> Iterator[Finding]:
    for method, (count, trail) in s.signs.changes.items():
        # Flower's is a finding already.
        if method == "enable_events" and FLOWER in steady_callers(s):
            continue
        last = trail[-1]
        sender = f", from {last.sender}" if last.sender else ""
        yield Finding(
            "state-change",
            "info",
            method,
            f"{counted(count, 'command')}; the last at {timestamp(last.t)}, to "
            f"{clip(last.to, 80)}{sender}.",
            {"method": method, "commands": count, "trail": msgspec.to_builtins(trail)},
            remedy(
                "Check that it was meant. To list each one from a recording:",
                shell("probe", "export", "FILE", "--method", method, "-o", "changes.csv"),
            ),
        )

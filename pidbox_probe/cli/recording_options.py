"""The options that say where and how a recording is written."""

from functools import wraps
from pathlib import Path
from typing import Any

import click

from . import options
from .options import Command


def record(command: Command) -> Command:
    """Adds -o and what goes with it, and passes them as `recording`: None without -o."""

    @click.option("-o", "--output", type=options.FILE, help="Record to this file.")
    @options.force
    @wraps(command)
    def with_recording(
        output: Path | None,
        force: bool,
        rotate: int | None = None,
        keep: int | None = None,
        **rest: Any,
    ) -> Any:
        from ..files.recording import RecordingOptions

        if (rotate and not output) or (keep and not rotate):
            raise click.UsageError("--keep needs --rotate, and --rotate needs -o.")
        recording = RecordingOptions(output, force, rotate, keep or 0) if output else None
        return command(recording=recording, **rest)

    return with_recording


# Goes right below `record`, on the commands that may run for long.
rotation = options.together(
    click.option(
        "--rotate", type=options.size, metavar="SIZE", help="Start a new file at this size."
    ),
    click.option("--keep", type=click.IntRange(2), metavar="N", help="Keep the last N files."),
)

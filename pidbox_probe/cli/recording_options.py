"""The options that say where and how a recording is written."""

from functools import wraps
from pathlib import Path
from typing import Any

import click

from ..protocol.text import plain
from . import options
from .options import Command


def record(command: Command) -> Command:
    """Adds -o and what goes with it, and passes them as `recording`: None without -o."""
    can_rotate = any(one.name == "rotate" for one in getattr(command, "__click_params__", ()))
    force_help = "Replace an existing output file."
    if can_rotate:
        force_help += " With --rotate, also delete all its finished parts (FILE.0001 and up)."

    @click.option("-o", "--output", type=options.FILE, help="Record to this file.")
    @click.option("--force", is_flag=True, help=force_help)
    @click.option(
        "--strict-mask",
        is_flag=True,
        help="For a recording that leaves the team: drop the free text of every body that is not "
        "one of Celery's own, such as a custom command or an error.",
    )
    @wraps(command)
    def with_recording(
        output: Path | None,
        force: bool,
        strict_mask: bool,
        rotate: int | None = None,
        keep: int | None = None,
        **rest: Any,
    ) -> Any:
        from ..files.recording import RecordingOptions

        if (rotate and not output) or (keep and not rotate):
            raise click.UsageError("--keep needs --rotate, and --rotate needs -o.")
        if output is None:
            if strict_mask:
                raise click.UsageError("--strict-mask needs -o: it acts on the recording alone.")
            return command(recording=None, **rest)
        recording = RecordingOptions(
            path=output,
            force=force,
            rotate_bytes=rotate,
            keep=keep or 0,
            strict_mask=strict_mask,
            announce=lambda text: click.echo(plain(text), err=True),
        )
        return command(recording=recording, **rest)

    return with_recording


# Goes right below `record`, on the commands that may run for long.
rotation = options.together(
    click.option(
        "--rotate", type=options.size, metavar="SIZE", help="Start a new file at this size."
    ),
    click.option("--keep", type=click.IntRange(2), metavar="N", help="Keep the last N files."),
)

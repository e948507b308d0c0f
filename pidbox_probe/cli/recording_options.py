"""The options that say where and how a recording is written."""

from functools import wraps
from pathlib import Path
from typing import Any

import click

from ..protocol.text import plain
from . import options
from .options import Command


def record(command: Command) -> Command:
    """Adds -o and what goes with it, and passes them as `recording`: None without -o.

    It also passes `strict_mask`, which holds for the screen too.
    """
    can_rotate = any(one.name == "rotate" for one in getattr(command, "__click_params__", ()))
    force_help = "Replace an existing output file."
    if can_rotate:
        force_help += " With --rotate, also delete all its finished parts (FILE.0001 and up)."

    @click.option("-o", "--output", type=options.FILE, help="Record to this file.")
    @click.option("--force", is_flag=True, help=force_help)
    @options.strict_mask
    @wraps(command)
    def with_recording(
        output: Path | None,
        force: bool,
        strict_mask: bool,
        append: bool = False,
        rotate: int | None = None,
        keep: int | None = None,
        keep_s: float | None = None,
        compress: bool = False,
        **rest: Any,
    ) -> Any:
        from ..files.recording import RecordingOptions
        from ..files.recording.parts import Retention

        _check_needs(
            "--rotate", rotate, {"--keep": keep, "--keep-for": keep_s, "--compress": compress}
        )
        _check_needs("-o", output, {"--rotate": rotate, "--append": append})
        if append and force:
            raise click.UsageError("--append keeps a recording and --force replaces it. Give one.")
        if append and rest.get("captures"):
            raise click.UsageError(
                "--append is for a live watch, since a file could be added twice. "
                "`probe report` reads several files as one."
            )
        if output is None:
            return command(recording=None, strict_mask=strict_mask, **rest)
        recording = RecordingOptions(
            path=output,
            force=force,
            rotate_bytes=rotate,
            retention=Retention(keep=keep or 0, keep_s=keep_s, compress=compress),
            append=append,
            strict_mask=strict_mask,
            announce=lambda text: click.echo(plain(text), err=True),
        )
        return command(recording=recording, strict_mask=strict_mask, **rest)

    return with_recording


def _check_needs(needed: str, value: object, dependants: dict[str, object]) -> None:
    for option, given in dependants.items():
        if given and not value:
            raise click.UsageError(f"{option} needs {needed}.")


# Goes right below `record`, on the commands that may run for long.
rotation = options.together(
    click.option(
        "--append",
        is_flag=True,
        help="Add to the recording if it exists. The time that was not recorded is marked as a "
        "gap.",
    ),
    click.option(
        "--rotate", type=options.size, metavar="SIZE", help="Start a new file at this size."
    ),
    click.option("--keep", type=click.IntRange(2), metavar="N", help="Keep the last N files."),
    click.option(
        "--keep-for",
        "keep_s",
        type=options.seconds,
        metavar="TIME",
        help="Delete a finished part once it is this old, such as 30d.",
    ),
    click.option("--compress", is_flag=True, help="Gzip each finished part."),
)

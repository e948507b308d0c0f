"""Options that several commands share."""

import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ..calls import times
from ..calls.selection import Selection
from ..errors import ProbeError
from ..fleet.thresholds import STUCK_AFTER_S

Command = Callable[..., Any]
_BYTES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}


def _as_option(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """So that click names the option in the error."""

    @wraps(parse)
    def parsed(text: str) -> Any:
        try:
            return parse(text)
        except ProbeError as error:
            raise click.BadParameter(str(error)) from None

    return parsed


moment = _as_option(times.moment)
seconds = _as_option(times.seconds)


def size(text: str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([kmg]?)b?", text.strip().lower())
    if not match or not 1000 <= (value := float(match[1]) * _BYTES[match[2]]) < 10**15:
        raise click.BadParameter("give a size of 1kB or more, such as 500kB, 100MB or 2GB.")
    return int(value)


def split_commas(values: tuple[str, ...]) -> list[str]:
    """For an option that may be repeated, or given a list, as Celery's -Q may."""
    return [one for given in values for one in given.split(",") if one]


def refuse(names: tuple[str, ...], why: str) -> None:
    """If one of these parameters is on the command line."""
    context = click.get_current_context()
    for option in context.command.params:
        name = option.name or ""
        if name in names and context.get_parameter_source(name) == ParameterSource.COMMANDLINE:
            given = option.opts[-1] if isinstance(option, click.Option) else context.params[name]
            raise click.UsageError(f"{given} {why}.")


def together(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _filters(verb: str) -> Callable[[Command], Command]:
    return together(
        *(
            click.option(
                f"--{name}",
                f"{name}s",
                multiple=True,
                metavar="GLOB",
                help=f"{verb} only this {name}. May be repeated.",
            )
            for name in ("method", "worker")
        )
    )


def narrowing(verb: str) -> Callable[[Command], Command]:
    """Adds the options that narrow what is read, and passes them as `selection`."""
    since_help = (
        'Start at this time, such as 2026-01-31T14:05, "1h ago", -1h, "yesterday 14:05" or '
        '"last tuesday". A plain 90s counts from the start of the input. Times are UTC unless '
        "they name a zone."
    )

    def add_options(command: Command) -> Command:
        @click.option("--since", type=moment, metavar="TIME", help=since_help)
        @click.option("--until", type=moment, metavar="TIME", help="End at this time.")
        @_filters(verb)
        @click.option("--namespace", help=f"{verb} only this control_exchange.")
        @wraps(command)
        def with_selection(
            methods: tuple[str, ...], workers: tuple[str, ...], namespace: str | None, **rest: Any
        ) -> Any:
            ends = {name: end for name in ("since", "until") if (end := rest.pop(name))}
            return command(selection=Selection(methods, workers, namespace, **ends), **rest)

        return with_selection

    return add_options


selection = narrowing("Count")
FILE = click.Path(path_type=Path, readable=False)
files = click.argument("files", nargs=-1, required=True, type=click.Path(readable=False))
force = click.option("--force", is_flag=True, help="Replace an existing output file.")
fail_on = click.option(
    "--fail-on",
    type=click.Choice(["info", "warning", "error"]),
    help="Exit with status 1 on a finding this severe, or worse.",
)
details = click.option(
    "--details", is_flag=True, help="Show every finding in full, and every table."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
strict_mask = click.option(
    "--strict-mask/--no-strict-mask",
    default=True,
    help="By default, only text that is known to be harmless is shown or recorded from a "
    "message's body. --no-strict-mask keeps free text too, and hides only what looks like a "
    "secret.",
)


queues = click.option(
    "-Q", "--queue", "queues", multiple=True, metavar="QUEUE", help="Look at this queue too."
)
stuck_after = click.option(
    "--stuck-after",
    "stuck_after_s",
    type=seconds,
    default=f"{STUCK_AFTER_S:g}",
    show_default=True,
    metavar="SECONDS",
    help="Warn of a full pool that has finished no task for this long.",
)


def timeout(default_s: float) -> Callable[[Command], Command]:
    return click.option(
        "-t",
        "--timeout",
        "timeout_s",
        type=seconds,
        default=str(default_s),
        show_default=True,
        metavar="SECONDS",
        help="How long to wait for a reply.",
    )


def address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise click.BadParameter("give a port, or a host and a port, such as 9808 or 0.0.0.0:9808.")
    return host.strip("[]") or "127.0.0.1", int(port)


metrics = click.option(
    "--metrics",
    type=address,
    metavar="[HOST:]PORT",
    help="Serve Prometheus metrics, on loopback unless a host is given.",
)
watching = together(
    click.option(
        "--duration", "duration_s", type=seconds, metavar="SECONDS", help="Stop after this long."
    ),
    click.option("--count", type=click.IntRange(1), metavar="N", help="Stop after N commands."),
    _filters("Show"),
    click.option("--json", "as_json", is_flag=True, help="Print each message as one line of JSON."),
    click.option("--top", is_flag=True, help="Show a live screen instead of one line per message."),
    click.option("-q", "--quiet", is_flag=True, help="Do not print the messages."),
    details,
    metrics,
    fail_on,
)

"""The `probe` command. Each subcommand imports what is slow only when it runs."""

import gc
import sys
import traceback
from contextlib import suppress
from pathlib import Path

import click

from .. import __version__
from ..errors import Lost, ProbeError
from ..protocol.masking import mask_text
from ..protocol.text import clip, plain
from . import decode, demo, doctor, export, history, listen, ping, prove, report, serve

# Status 1 is a verdict on the fleet, on which a liveness check restarts a worker.
_FAILED = 2
_INTERRUPTED = 130


class _InOrder(click.Group):
    """Lists the commands as they were added, and not by name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrder,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    # Click's versions differ in what they do when no command is given.
    invoke_without_command=True,
    subcommand_metavar="COMMAND [ARGS]...",
)
@click.version_option(__version__, message="pidbox-probe %(version)s")
def probe() -> None:
    """Shows what happens on Celery's control plane.

    \b
    Examples:
      probe demo
      probe listen -b amqp://localhost// -o control.jsonl
      probe report control.jsonl
    """
    context = click.get_current_context()
    if context.invoked_subcommand is None:
        click.echo(context.get_help(), err=True)
        context.exit(_FAILED)


for _module in (demo, doctor, listen, serve, decode, report, history, ping, prove, export):
    probe.add_command(_module.command)


def _fail(message: str) -> int:
    # Messages quote arguments, and an argument may be a URL with its password.
    with suppress(OSError):
        click.echo(f"probe: {plain(mask_text(message))}", err=True)
    return _FAILED


def _describe_bug(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = "/".join(Path(frame.filename).parts[-2:])
    what = clip(mask_text(f"{type(error).__name__}: {error}"), 300)
    return (
        f"internal error at {place}:{frame.lineno} ({what}). It says nothing about the workers. "
        f"Please report it, with the version: {__version__}."
    )


def run(arguments: list[str] | None = None) -> int:
    try:
        return int(probe.main(arguments, "probe", standalone_mode=False) or 0)
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "probe"
        return _fail(f"{error.format_message()} See `{path} --help`.")
    except ProbeError as error:
        return _fail(str(error))
    except Lost as error:
        return _fail(f"lost the broker ({error}). Check on the broker, and try again.")
    except click.Abort:
        return _INTERRUPTED
    except SystemExit as error:
        # Click answers a closed pipe with status 1.
        if isinstance(error.__context__, BrokenPipeError):
            return _FAILED
        raise
    except Exception as error:
        return _fail(_describe_bug(error))


def main() -> None:
    # Each message makes short-lived tuples, and no cycles for the collector to find.
    gc.set_threshold(50_000)
    status = run()
    # Nothing is left to close, so spare the exit its search for cycles.
    gc.freeze()
    sys.exit(status)

"""The `probe` command. Each subcommand imports what is slow only when it runs."""

import gc
import sys

import click

from .. import __version__
from ..errors import Lost, ProbeError
from ..protocol.masking import mask_text
from ..protocol.text import plain
from . import decode, demo, doctor, export, listen, ping, prove, report

_INTERRUPTED = 130


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="pidbox-probe %(version)s")
def probe() -> None:
    """Shows what happens on Celery's control plane.

    \b
    Examples:
      probe demo
      probe listen -b amqp://localhost// -o control.jsonl
      probe report control.jsonl
    """


for _module in (listen, decode, report, prove, ping, doctor, demo, export):
    probe.add_command(_module.command)


def _fail(message: str) -> int:
    # Messages quote arguments, and an argument may be a URL with its password.
    click.echo(f"probe: {plain(mask_text(message))}", err=True)
    return 2


def run(arguments: list[str] | None = None) -> int:
    try:
        return int(probe.main(arguments, "probe", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "probe"
        return _fail(f"{error.format_message()} See `{path} --help`.")
    except ProbeError as error:
        return _fail(str(error))
    except Lost as error:
        return _fail(f"lost the broker ({error}). Check that it is running, and try again.")
    except click.Abort:
        return _INTERRUPTED


def main() -> None:
    # Each message makes short-lived tuples, and no cycles for the collector to find.
    gc.set_threshold(50_000)
    status = run()
    # Nothing is left to close, so spare the exit its search for cycles.
    gc.freeze()
    sys.exit(status)

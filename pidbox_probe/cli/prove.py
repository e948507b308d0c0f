"""probe prove"""

import sys
from typing import TYPE_CHECKING

import click

from ..protocol.text import plain
from . import broker_options, options, signals

if TYPE_CHECKING:
    from ..brokers.settings import BrokerSettings


@click.command("prove", short_help="Show that an addressed call reaches every worker.")
@broker_options.broker
@click.option(
    "-d",
    "--destination",
    metavar="WORKER",
    help="The worker to address.  [default: the first by name]",
)
@click.option(
    "--count", type=click.IntRange(1, 1000), default=5, show_default=True, help="Pings to send."
)
@options.timeout(3)
@options.as_json
def command(
    broker: "BrokerSettings", destination: str | None, count: int, timeout_s: float, as_json: bool
) -> int:
    """Pings one worker, and counts how many of those pings each worker received.

    It reads the workers' own mailbox clocks, so it needs no tracing, capture or admin right. It
    sends only pings. The exit status is 1 if the run was inconclusive.

    \b
    Example:
      probe prove -b redis://localhost:6379/0
    """
    from ..inquiry.prove import prove
    from ..views import proof as view
    from ..views.output import Output

    with signals.interrupting():
        proof = prove(broker, destination, count, timeout_s)
    for warning in proof.warnings:
        Output(sys.stderr).write(plain(f"probe: warning: {warning}"))
    out = Output(sys.stdout)
    out.write(view.as_json(proof) if as_json else view.as_text(proof, out.is_terminal))
    if as_json and proof.problem:
        Output(sys.stderr).write(proof.problem)
    return int(not proof.holds)

"""probe ping"""

import socket
from typing import TYPE_CHECKING

import click

from ..protocol.names import node_name
from ..protocol.text import duration, plain
from . import broker_options, options, signals

if TYPE_CHECKING:
    from ..brokers.settings import BrokerSettings


@click.command("ping", short_help="A liveness check of one worker.")
@click.argument("worker")
@click.option(
    "--consuming",
    is_flag=True,
    help="Also fail if it answers but takes no tasks, or its pool is stalled. In doubt it passes. "
    "It may take 4 s longer.",
)
@broker_options.broker
@options.timeout(5)
def command(worker: str, consuming: bool, broker: "BrokerSettings", timeout_s: float) -> int:
    """Exits with status 0 if WORKER answers, 1 if not, and 2 if it could not be asked.

    On RabbitMQ the ping goes to that worker's mailbox alone, and an unknown worker fails at once.
    Redis has no such route: there it is a filtered broadcast, which every worker receives.
    %h, %n and %d in WORKER are expanded as `celery worker -n` does.

    \b
    Examples:
      probe ping celery@%h -b amqp://localhost//
      probe ping celery@%h --consuming
    """
    from ..inquiry.ping import ping

    name = node_name(worker, socket.gethostname())
    with signals.interrupting():
        pong = ping(broker, name, timeout_s, consuming)
    for warning in pong.warnings:
        click.echo(plain(f"probe: warning: {warning}"), err=True)
    if pong.consumption and (fault := pong.consumption.fault):
        what = "its pool is stalled" if fault.kind == "stalled-pool" else "it is not consuming"
        click.echo(plain(f"{name}: it answers, but {what} ({fault.kind}). {fault.sign}"), err=True)
        return 1
    if pong.latency_s is not None:
        more = f". {pong.consumption.text}" if pong.consumption else ""
        click.echo(plain(f"{name}: pong in {duration(pong.latency_s)}{more}"))
        return 0
    why = f"no reply in {timeout_s:g} s."
    if pong.has_no_mailbox:
        why = "no such worker: it has no mailbox."
    words = [why, pong.clue, "For the cause, run `probe doctor`."]
    click.echo(plain(f"{name}: {' '.join(filter(None, words))}"), err=True)
    return 1

"""probe ping"""

import socket
from typing import TYPE_CHECKING

import click

from ..protocol.names import node_name
from ..protocol.text import plain
from . import broker_options, options, signals

if TYPE_CHECKING:
    from ..brokers.settings import BrokerSettings


@click.command("ping", short_help="Check that one worker is alive, as a liveness check.")
@click.argument("worker")
@click.option(
    "--consuming",
    is_flag=True,
    help="On RabbitMQ, also fail if one of the worker's classic queues has no consumer. With this "
    "flag, a worker that does not answer still passes if its events show that it starts tasks. "
    "Finding that out can take twice the timeout plus 10 s.",
)
@broker_options.broker
@options.timeout(5)
def command(worker: str, consuming: bool, broker: "BrokerSettings", timeout_s: float) -> int:
    """Exits with status 0 if WORKER answers, 1 if not, and 2 if it could not be asked.

    In a liveness check, treat only status 1 as a failure, as the last example does. On
    RabbitMQ the ping goes to that worker alone. On Redis every worker receives it.
    %h, %n and %d in WORKER are expanded as `celery worker -n` does.

    \b
    Examples:
      probe ping celery@%h -b amqp://localhost//
      sh -c 'timeout 50 probe ping celery@%h --consuming -t 10; test $? -ne 1'
    """
    from ..inquiry.ping import ping

    name = node_name(worker, socket.gethostname())
    with signals.interrupting():
        outcome = ping(broker, name, timeout_s, consuming)
    for warning in outcome.warnings:
        click.echo(plain(f"probe: warning: {warning}"), err=True)
    click.echo(plain(f"{name}: {outcome.text}"), err=not outcome.passes)
    return 0 if outcome.passes else 1

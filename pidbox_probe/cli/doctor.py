"""probe doctor"""

import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import options, signals

if TYPE_CHECKING:
    from ..analysis.findings import Severity
    from ..brokers.settings import Broker


@click.command("doctor", short_help="Ask the fleet once, and name what is wrong.")
@options.broker
@click.option(
    "-d",
    "--destination",
    "expected",
    multiple=True,
    metavar="WORKER",
    help="One that should answer.",
)
@click.option(
    "-Q", "--queue", "queues", multiple=True, metavar="QUEUE", help="Look at this queue too."
)
@click.option(
    "--management-url",
    metavar="URL",
    envvar="PROBE_MANAGEMENT_URL",
    help="RabbitMQ's management API, read for unacked tasks. Or set PROBE_MANAGEMENT_URL.",
)
@click.option(
    "--ask-reserved",
    is_flag=True,
    help="Ask every worker for its active, reserved and scheduled tasks. RISK: a worker that holds "
    "a task whose argument it cannot serialize drops commands, or stops answering and consuming "
    "until it is restarted.",
)
@click.option(
    "--watch",
    "every_s",
    type=options.seconds,
    metavar="SECONDS",
    help="Visit again at this interval, until Ctrl-C or --visits.",
)
@click.option("--visits", type=click.IntRange(1), metavar="N", help="With --watch, end after N.")
@options.timeout(2)
@options.as_json
@options.record
@options.fail_on
def command(
    broker: "Broker",
    management_url: str | None,
    every_s: float | None,
    visits: int | None,
    as_json: bool,
    output: Path | None,
    force: bool,
    fail_on: "Severity | None",
    **plan: Any,
) -> int:
    """Sets the workers that answer against those that should, and shows where tasks wait.

    It sends only read-only inspect commands, and by default none that could hurt a sick worker.

    \b
    Examples:
      probe doctor -A proj.celery
      probe doctor -b amqp://localhost// --management-url http://localhost:15672 --watch 10
    """
    from ..analysis.findings import find, reaches
    from ..analysis.tally import Tally
    from ..events import Event
    from ..inquiry import open_caller
    from ..inquiry.doctor import Doctor, Plan
    from ..inquiry.management import Management
    from ..recording import Writer, check_free
    from ..taps import open_tap
    from ..views import document, summary
    from ..views.outlet import Outlet

    if management_url and broker.transport != "rabbitmq":
        raise click.UsageError("--management-url is for RabbitMQ.")
    if visits and not every_s:
        raise click.UsageError("--visits needs --watch.")
    if output:
        check_free(output, force)
    for name in ("expected", "queues"):
        plan[name] = [one for given in plan[name] for one in given.split(",") if one]
    management = Management(management_url, broker) if management_url else None
    tally, tap, out = Tally(), open_tap(broker), Outlet(sys.stdout)

    with signals.interrupting(), ExitStack() as stack:
        first = tap.start(roll_call="full")
        caller = stack.enter_context(closing(open_caller(broker)))
        writer = output and stack.enter_context(closing(Writer(output, force)))

        def sink(events: list[Event]) -> None:
            taken = tally.feed(events)
            if writer:
                writer.write(taken)

        doctor = Doctor(caller, tap, Plan(management=management, **plan), sink)
        doctor.take(first)
        began, done = time.monotonic(), 1
        doctor.visit()
        with suppress(KeyboardInterrupt):
            while every_s and done != visits and not out.is_gone:
                if not as_json:
                    snapshot = tally.snapshot()
                    out.write(summary.visit(snapshot, find(snapshot), out.is_terminal), "")
                doctor.wait(lambda: False, began + every_s - time.monotonic())
                began, done = time.monotonic(), done + 1
                doctor.visit()
        tap.stop(doctor.take)
    findings = find(snapshot := tally.finish())
    if as_json:
        out.write(document.document(snapshot, findings))
    else:
        out.write(summary.visit(snapshot, findings, out.is_terminal))
    return int(bool(fail_on and reaches(findings, fail_on)))

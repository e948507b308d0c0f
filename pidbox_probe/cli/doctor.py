"""probe doctor"""

import sys
import time
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, Any

import click

from . import broker_options, options, recording_options, signals

if TYPE_CHECKING:
    from ..brokers.settings import BrokerSettings
    from ..detectors.finding import Severity
    from ..files.recording import RecordingOptions


@click.command("doctor", short_help="Ask the fleet once, and name what is wrong.")
@broker_options.broker
@broker_options.management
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
@recording_options.record
@options.fail_on
def command(
    broker: "BrokerSettings",
    every_s: float | None,
    visits: int | None,
    as_json: bool,
    recording: "RecordingOptions | None",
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
    from ..brokers.tap import open_tap
    from ..detectors.finding import reaches
    from ..inquiry.caller import Caller
    from ..inquiry.doctor import Doctor, Plan
    from ..pipeline import Pipeline
    from ..views import document, summary
    from ..views.output import Output

    if visits and not every_s:
        raise click.UsageError("--visits needs --watch.")
    if recording:
        recording.check()
    for name in ("expected", "queues"):
        plan[name] = [one for given in plan[name] for one in given.split(",") if one]
    pipeline = Pipeline()
    tap = open_tap(broker)
    out = Output(sys.stdout)

    with signals.interrupting(), ExitStack() as stack:
        first = tap.start(roll_call="full")
        caller = stack.enter_context(closing(Caller(broker)))
        doctor = Doctor(caller, tap, Plan(**plan), pipeline.feed)
        if recording:
            pipeline.recording = stack.enter_context(closing(recording.open()))
        doctor.take(first)
        began = time.monotonic()
        done = 1
        doctor.visit()
        with suppress(KeyboardInterrupt):
            while every_s and done != visits and not out.is_gone:
                if not as_json:
                    snapshot, findings, _ = pipeline.result()
                    out.write(summary.visit(snapshot, findings, out.is_terminal), "")
                doctor.wait(lambda: False, began + every_s - time.monotonic())
                began = time.monotonic()
                done += 1
                doctor.visit()
        tap.stop(doctor.take)
    snapshot, findings, _ = pipeline.finish()
    if as_json:
        out.write(document.document(snapshot, findings))
    else:
        out.write(summary.visit(snapshot, findings, out.is_terminal))
    return int(bool(fail_on and reaches(findings, fail_on)))

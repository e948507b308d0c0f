"""probe doctor"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any

import click

from . import broker_options, options, password_file, recording_options, signals

if TYPE_CHECKING:
    from ..brokers.settings import BrokerSettings
    from ..files.recording import RecordingOptions
    from ..findings.finding import Severity
    from ..pipeline import Pipeline
    from ..views.live import VisitsView


@click.command("doctor", short_help="Find out why workers don't answer or tasks don't run.")
@broker_options.broker
@broker_options.management
@password_file.option
@click.option(
    "-d",
    "--destination",
    "expected",
    multiple=True,
    metavar="WORKER",
    help="A worker that should answer. May be repeated.",
)
@options.queues
@click.option("--task", "task_id", metavar="ID", help="Also say where this task is now.")
@options.stuck_after
@click.option(
    "--ask-reserved",
    is_flag=True,
    help="Ask every worker for its active, reserved and scheduled tasks. RISK: if a worker cannot "
    "serialize an argument of one of those tasks, it may drop commands, or stop working until it "
    "is restarted.",
)
@click.option(
    "--watch",
    "every_s",
    type=options.seconds,
    metavar="SECONDS",
    help="Check the fleet again at this interval, until Ctrl-C or --visits.",
)
@click.option(
    "--visits", type=click.IntRange(1), metavar="N", help="With --watch, stop after N checks."
)
@options.metrics
@options.timeout(2)
@options.as_json
@options.details
@recording_options.record
@recording_options.rotation
@options.fail_on
def command(
    broker: "BrokerSettings",
    task_id: str | None,
    every_s: float | None,
    visits: int | None,
    metrics: tuple[str, int] | None,
    as_json: bool,
    details: bool,
    recording: "RecordingOptions | None",
    strict_mask: bool,
    fail_on: "Severity | None",
    **plan: Any,
) -> int:
    """Checks every worker and every queue, and says what is wrong and what to do.

    It sends only read-only inspect commands, and by default none that could hurt a sick worker.
    To keep checking as a service, use `probe serve`. With --watch and --metrics, doctor also
    keeps running when the broker restarts, and prints a line when a finding is raised or clears.

    \b
    Examples:
      probe doctor -A proj.celery
      probe doctor -A proj.celery --task 5f3c0c1e-8f0b-4c57-9d0a-0b6f3c1f7a42
      probe doctor -b amqp://localhost// --management-url http://localhost:15672 --watch 10
      probe doctor -A proj.celery --watch 30 --metrics 9809
    """
    from ..brokers.tap import open_tap
    from ..findings.finding import reaches
    from ..inquiry.doctor import Plan
    from ..inquiry.rounds import Rounds
    from ..pipeline import Pipeline
    from ..views import document, summary, task
    from ..views.output import Output

    if (visits or metrics) and not every_s:
        raise click.UsageError(f"{'--visits' if visits else '--metrics'} needs --watch.")
    if task_id is not None and not (task_id := task_id.strip()):
        raise click.UsageError("--task needs a task's id.")
    if task_id and every_s:
        raise click.UsageError("--task looks once, so leave out --watch.")
    if recording:
        recording.check()
    for name in ("expected", "queues"):
        plan[name] = options.split_commas(plan[name])
    pipeline = Pipeline(strict_mask=strict_mask)
    tap = open_tap(broker)
    out = Output(sys.stdout)

    with signals.interrupting(), ExitStack() as stack:
        first = tap.start(roll_call="full")
        rounds = Rounds(broker, tap, Plan(**plan), pipeline, every_s or 0, bool(metrics))
        stack.callback(rounds.close)
        service = stack.enter_context(_serving(pipeline, broker, metrics)) if metrics else None
        if recording:
            pipeline.recording = stack.enter_context(closing(recording.open()))
        done = 0
        try:
            for _ in rounds.visits(first):
                done += 1
                if service:
                    service.show_visit(pipeline.result())
                if not every_s or done == visits or out.is_gone:
                    break
                if not (service or as_json):
                    snapshot, findings, _ = pipeline.result()
                    out.write(summary.visit(snapshot, findings, out.is_terminal, details), "")
        except KeyboardInterrupt:
            if not (done or service):
                raise
        place = rounds.find_task(task_id) if task_id else None
        tap.stop(rounds.take)
        pipeline.flush()
    snapshot, findings, _ = pipeline.finish()
    if as_json:
        out.write(document.document(snapshot, findings, **({"task": place} if place else {})))
    else:
        if place:
            out.write(task.answer(place, snapshot.end, out.is_terminal), "")
        out.write(summary.visit(snapshot, findings, out.is_terminal, details))
    return int(bool(fail_on and reaches(findings, fail_on)))


@contextmanager
def _serving(
    pipeline: "Pipeline", broker: "BrokerSettings", address: tuple[str, int]
) -> "Iterator[VisitsView]":
    from ..views.live import VisitsView
    from ..views.metrics import Metrics
    from .watch import PATIENCE_S, fleet_labels

    # Its own commands are most of what it sees, so the load is left to `listen`.
    metrics = Metrics(fleet_labels(broker, "doctor"), has_load=False)
    view = VisitsView(pipeline, metrics)
    view.err.write(f"metrics on {metrics.serve(*address)}")
    try:
        yield view
    finally:
        view.err.close(PATIENCE_S)

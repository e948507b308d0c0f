"""probe listen"""

from typing import TYPE_CHECKING, Any

import click

from . import broker_options, options, password_file, recording_options, signals

if TYPE_CHECKING:
    from ..brokers.settings import BrokerSettings


@click.command("listen", short_help="Show the control commands and replies on a live broker.")
@broker_options.broker
@broker_options.management
@password_file.option
@broker_options.monitor
@recording_options.record
@recording_options.rotation
@options.watching
def command(broker: "BrokerSettings", monitor: bool, **watching: Any) -> int:
    """Listens on RabbitMQ or Redis, and shows each control command and reply as it passes.

    It sends nothing to workers, and leaves nothing on the broker. Ctrl-C prints the summary.
    Standard error gets a line when a finding is raised, and when it clears.

    \b
    Examples:
      probe listen -b amqp://localhost// -o control.jsonl
      probe listen -A proj.celery --top
      probe listen -q -o control.jsonl --append --rotate 100MB --compress --metrics 9808
    """
    from ..brokers.tap import open_tap
    from .watch import Watch, WatchOptions, fleet_labels

    watch = Watch(WatchOptions(**watching), is_live=True)
    tap = open_tap(broker, monitor=monitor, count_events=True)
    with signals.interrupting():
        first = tap.start()
    where = f"{tap.started.broker}, namespace {broker.namespace}"
    announcement = f"listening on {where}. Times are UTC. Press Ctrl-C to stop and see a summary."
    with watch.running(announcement, fleet_labels(broker, "listen")):
        watch.pipeline.feed(first)
        watch.pipeline.follow(tap, watch.is_over)
    return watch.conclude("run it with -o control.jsonl, then: probe report control.jsonl")

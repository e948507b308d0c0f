"""probe serve"""

import sys
import threading
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import broker_options, http_options, options, password_file, signals
from .http_options import Http

if TYPE_CHECKING:
    from ..brokers.settings import BrokerSettings

_OF_VISITS = ("watch_s", "queues", "stuck_after_s", "timeout_s")
_OF_A_BROKER = ("data", "passive", "monitor", "url_of_api", "rotate", "keep", "keep_s", *_OF_VISITS)


@click.command("serve", short_help="Watch a fleet as a service, with a live page.")
@click.argument("files", nargs=-1, type=click.Path(readable=False))
@broker_options.broker
@broker_options.management
@password_file.option
@broker_options.monitor
@click.option(
    "--data", type=options.FILE, metavar="DIR", help="Keep the recording and its index here."
)
@http_options.http
@click.option(
    "--watch",
    "watch_s",
    type=options.seconds,
    default="30",
    show_default=True,
    metavar="SECONDS",
    help="Check the fleet at this interval, with the read-only questions of `probe doctor`.",
)
@click.option("--passive", is_flag=True, help="Only listen, and send nothing to the workers.")
@options.queues
@options.stuck_after
@options.timeout(2)
@click.option(
    "--rotate",
    type=options.size,
    default="100MB",
    show_default=True,
    metavar="SIZE",
    help="Start a new file at this size, and compress the old one.",
)
@click.option(
    "--keep",
    type=click.IntRange(2),
    default=400,
    show_default=True,
    metavar="N",
    help="Keep the last N files.",
)
@click.option(
    "--keep-for",
    "keep_s",
    type=options.seconds,
    default="31d",
    show_default=True,
    metavar="TIME",
    help="Delete a finished file once it is this old.",
)
@options.strict_mask
def command(
    files: tuple[str, ...],
    broker: "BrokerSettings | None",
    http: Http,
    strict_mask: bool,
    **rest: Any,
) -> None:
    """Records a fleet, checks it as doctor does, and serves a page of what happened.

    The page is read-only. The same port serves Prometheus metrics at /metrics. With FILES, it
    serves those recordings or captures, and needs no broker.

    \b
    Examples:
      probe serve -b amqp://localhost// --data probe-data
      probe serve captures/fleet.pcap
    """
    if broker is None:
        options.refuse(_OF_A_BROKER, "is for a broker, and cannot go with files")
    elif rest["data"] is None:
        raise click.UsageError("give --data DIR, the folder for the recording.")
    elif rest["passive"]:
        options.refuse(_OF_VISITS, "is for asking the workers, which --passive does not do")
    with signals.interrupting(), suppress(KeyboardInterrupt):
        if broker:
            _serve_broker(broker, http, strict_mask, **rest)
        else:
            _serve_files(files, http, strict_mask)


def _serve_files(files: tuple[str, ...], http: Http, strict_mask: bool) -> None:
    listener, access = http.open()
    from ..pipeline import Pipeline
    from ..store.index import Index
    from ..store.steps import MINUTE_S
    from ..web import app
    from ..web.access import url_of
    from ..web.site import Site
    from .reading import index_into

    index = Index()
    result = index_into(index, Pipeline(strict_mask=strict_mask), files, strict_mask, MINUTE_S)
    site = Site(index, ", ".join(Path(file).name for file in files), result=result)
    server = threading.Thread(
        target=app.run, args=(app.make_app(site), listener, access), daemon=True
    )
    server.start()
    click.echo(f"serving {url_of(listener)} until Ctrl-C", err=True)
    server.join()


def _serve_broker(
    broker: "BrokerSettings",
    http: Http,
    strict_mask: bool,
    *,
    data: Path,
    monitor: bool,
    watch_s: float,
    passive: bool,
    queues: tuple[str, ...],
    rotate: int,
    keep: int,
    keep_s: float,
    **plan: Any,
) -> None:
    from ..brokers.tap import open_tap
    from ..files.recording import RecordingOptions
    from ..files.recording.parts import Retention
    from ..inquiry.doctor import Plan
    from ..protocol.text import plain
    from ..service import folder
    from ..service.live_process import PATIENCE_S, LiveProcess, Settings
    from ..service.recorder import Recorder, Visits
    from ..views.output import LiveOutput
    from ..web.access import url_of
    from .watch import fleet_labels

    log = LiveOutput(sys.stderr)

    def say(line: str) -> None:
        log.offer([plain(line)])

    with ExitStack() as stack:
        stack.callback(log.close, PATIENCE_S)
        stack.enter_context(folder.claimed(data))
        listener, access = http.open()
        recording = RecordingOptions(
            path=data / folder.RECORDING,
            rotate_bytes=rotate,
            retention=Retention(keep, keep_s, compress=True),
            append=True,
            strict_mask=strict_mask,
            announce=say,
        )
        recording.check()
        labels = fleet_labels(broker, "serve")
        settings = Settings(
            folder=str(data),
            source=f"{labels['broker']}/{labels['vhost']}, namespace {broker.namespace}",
            labels=labels,
            access=access,
            strict_mask=strict_mask,
            watch_s=None if passive else watch_s,
        )
        url = url_of(listener)
        named = options.split_commas(queues)
        recorder = Recorder(
            open_tap=partial(open_tap, broker, monitor=monitor, count_events=True),
            visits=None if passive else Visits(broker, Plan(queues=named, **plan), watch_s),
            recording=recording,
            live=stack.enter_context(closing(LiveProcess(settings, listener, say))),
            say=say,
            on_serving=lambda: say(f"serving {url} and {url}metrics, and recording to {data}"),
        )
        with signals.handled_by(recorder.stop):
            recorder.run()

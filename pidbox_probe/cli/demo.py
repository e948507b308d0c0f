"""probe demo"""

import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING

import click

from ..errors import require
from ..lessons import LESSONS, WORKERS
from . import http_options, options, recording_options, signals

if TYPE_CHECKING:
    from ..files.recording import RecordingOptions


@click.command("demo", short_help="Start workers for a lesson or a playground.")
@click.argument("lesson", type=click.Choice(list(LESSONS)), default="fanout")
@click.option("--list", "wants_list", is_flag=True, help="List the lessons.")
@click.option(
    "-b",
    "--broker",
    "url",
    metavar="URL",
    help="Use this broker. The demo makes its own queues there, and removes them. "
    "CELERY_BROKER_URL is ignored.",
)
@click.option("--step", is_flag=True, help="Wait for Enter between the steps, for a class.")
@click.option(
    "--play", is_flag=True, help="Keep a fleet running to try things on, with the live page."
)
@click.option(
    "--workers",
    type=click.IntRange(1, len(WORKERS)),
    default=3,
    show_default=True,
    metavar="N",
    help="With --play, start this many workers.",
)
@http_options.http
@recording_options.record
def command(
    lesson: str,
    wants_list: bool,
    url: str | None,
    step: bool,
    play: bool,
    workers: int,
    http: http_options.Http,
    recording: "RecordingOptions | None",
    strict_mask: bool,
) -> None:
    """Starts Celery workers, calls them, and explains what happened. It needs no broker.

    With --play, you send the commands yourself, and a live page shows each one.

    \b
    Examples:
      probe demo
      probe demo --list
      probe demo --play
    """
    if wants_list:
        click.echo("\n".join(f"{name:9} {question}" for name, question in LESSONS.items()))
        return
    if play:
        options.refuse(("lesson", "step", "output"), "cannot go with --play")
    else:
        options.refuse(
            ("workers", "address", "allowed_hosts", "http_password_file"), "needs --play"
        )
    require("celery", "demo", "The demo")
    from ..lessons.app import forget_other_brokers

    forget_other_brokers()
    with signals.interrupting():
        if play:
            _play(url, workers, http, strict_mask)
        else:
            _teach(lesson, url, step, recording, strict_mask)


def _teach(
    lesson: str,
    url: str | None,
    step: bool,
    recording: "RecordingOptions | None",
    strict_mask: bool,
) -> None:
    from ..lessons.classroom import teach
    from .watch import next_command

    def pause() -> None:
        if step:
            click.echo("[Enter]", nl=False, err=True)
            sys.stdin.readline()

    if recording:
        recording.check()
    teach(lesson, url, recording, strict_mask, pause)
    more = "try it yourself with `probe demo --play`, or see the lessons with `probe demo --list`."
    click.echo(f"\nNext: {next_command(recording) or more}", err=True)


def _play(url: str | None, workers: int, http: http_options.Http, strict_mask: bool) -> None:
    listener, access = http.open()
    from ..lessons.playground import playing

    with (
        ExitStack() as past_the_clean_up,
        playing(url, workers, listener, access, strict_mask, click.echo) as recorder,
    ):
        # A second Ctrl-C would otherwise leave the fleet's names on the broker.
        past_the_clean_up.enter_context(signals.handled_by(lambda *_: None))
        with signals.handled_by(recorder.stop):
            recorder.run()
    click.echo("The playground has ended. Its workers and files are gone.")

"""probe decode"""

import sys
from typing import Any

import click

from ..protocol.text import shell
from . import options, recording_options

BROKER_PORTS = "tcp port 5672 or tcp port 6379"


@click.command("decode", short_help="Show the control commands and replies in a packet capture.")
@click.argument("captures", nargs=-1, type=click.Path(readable=False))
@click.option(
    "-i",
    "--interface",
    metavar="NAME",
    help="Capture live, on one interface or on `any`. Needs root or CAP_NET_RAW.",
)
@click.option(
    "--filter",
    "capture_filter",
    default=BROKER_PORTS,
    show_default=True,
    help="The capture filter for -i, as for tcpdump.",
)
@click.option("--namespace", help="Decode only this control_exchange.")
@recording_options.record
@recording_options.rotation
@options.watching
def command(
    captures: tuple[str, ...],
    interface: str | None,
    capture_filter: str,
    namespace: str | None,
    **watching: Any,
) -> int:
    """Decodes AMQP and Redis traffic: each command, each copy of it and each reply.

    CAPTURES are pcap or pcapng files, or - for standard input. They may be compressed with gzip,
    zstd, xz or bzip2. You can also give an old recording, to write a masked copy of it with -o.

    \b
    Examples:
      probe decode captures/fanout.pcap
      ssh broker sudo tcpdump -U -w - port 5672 | probe decode -
    """
    from ..files.inputs import Inputs
    from ..files.streams import STDIN
    from .reading import check_not_input, with_progress
    from .watch import Watch, WatchOptions

    if bool(captures) == bool(interface):
        raise click.UsageError("name a capture file, or - for standard input, or -i INTERFACE.")
    if watching["recording"]:
        check_not_input(watching["recording"].path, captures)
    # A pipe may be a file's contents, of which no line may be left out.
    watch = Watch(WatchOptions(**watching), is_live=bool(interface))
    if interface:
        from ..files.capture import arrivals, decoder, sniff

        packets = arrivals.as_it_arrives(sniff.sniff(interface, capture_filter), watch.is_over)
        batches = decoder.decode(packets, namespace)
    else:
        # Lines that scroll past are progress enough.
        inputs = Inputs(captures, namespace, watch.is_over)
        batches = with_progress(inputs, watching["quiet"] or not sys.stdout.isatty())
    with watch.running(f"listening on {interface} for: {capture_filter}" if interface else ""):
        for batch in batches:
            watch.pipeline.feed(batch)
    if interface or STDIN in captures:
        return watch.conclude("run it with -o control.jsonl, then: probe report control.jsonl")
    return watch.conclude(shell("probe", "report", *captures, "--html", "report.html"))

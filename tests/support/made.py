"""Events for the tests of the pure core, made from message bodies as a tap would make them."""

import json

from pidbox_probe.accounting.tally import Tally
from pidbox_probe.calls.selection import EVERYTHING
from pidbox_probe.detectors import find
from pidbox_probe.events import Coverage, Started, Stopped
from pidbox_probe.files.recording import Writer
from pidbox_probe.protocol import pidbox
from pidbox_probe.protocol.messages import Message

T0 = 1_800_000_000.0
FLEET = ("w@a", "w@b", "w@c")


def command(t, method="ping", to=(), ticket=None, source="trace", routed=FLEET, timeout=1, **body):
    fields = {"method": method, "destination": list(to), "ticket": ticket, **body}
    if ticket:
        fields["reply_to"] = {"routing_key": ticket}
    headers = {"clock": 1, "expires": T0 + t + timeout if ticket else 0}
    message = Message(json.dumps(fields).encode(), "application/json", headers)
    routed = routed if source == "trace" else None
    return pidbox.command(T0 + t, source, "celery", message, routed=routed)


def reply(t, worker, ticket, result=None, source="trace"):
    body = json.dumps({worker: {"ok": "pong"} if result is None else result}).encode()
    return pidbox.reply(
        T0 + t, source, "celery", Message(body, "application/json", {"ticket": ticket})
    )


def watch(events, until=100, coverage=("observed", "complete")):
    yield Started(T0, "tap", "rabbitmq", "amqp://broker:5672//", "celery")
    yield Coverage(T0, "tap", True, *coverage, ("trace" if "observed" in coverage else "fanout",))
    yield from events
    yield Stopped(T0 + until, "tap")


def tally(events, selection=EVERYTHING, **options):
    counter = Tally(selection)
    counter.feed(watch(events, **options))
    return counter.finish()


def finding_ids(events, **options):
    return [finding.id for finding in find(tally(events, **options))]


def record(path, events, **options):
    writer = Writer(path)
    for event in watch(events, **options):
        writer.write([event])
    writer.close()
    return path


def busy_fleet(workers, calls, per_s=20):
    """Liveness pings with their replies, and now and then a `stats` that all answer."""
    names = tuple(sorted(f"celery@pod-{n}" for n in range(workers)))
    for n in range(calls):
        t, ticket = n / per_s, f"{n:08x}-0000-4000-8000-000000000000"
        asked = names if n % 500 == 0 else [names[n % workers]]
        yield command(
            t, *(("ping", asked) if n % 500 else ("stats", ())), ticket=ticket, routed=names
        )
        for index, name in enumerate(asked):
            yield reply(t + 0.002 + (n + index) % 17 / 1000, name, ticket)

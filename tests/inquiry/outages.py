"""What the tests of outages share."""

import contextlib
import threading
import time

from ..support.probe import found
from ..support.waiting import until
from .staging import node, with_all_sources

LONGEST_RUN_S = 15


def start(fleet, *cases, queue="celery", **options):
    options = {"pool": "prefork", **options}
    flags = ["-Q", queue, *options.pop("flags", ())]
    return fleet.wait_ready([fleet.launch(node(case), flags=flags, **options) for case in cases])


def send(fleet, task, *args, count=1, **options):
    with fleet.client() as app:
        return [app.send_task(task, args, **options).id for _ in range(count)]


def timeout_of(seconds):
    return {"broker_transport_options": {"visibility_timeout": seconds}}


def wait_unacked(broker, count, queue="celery"):
    def is_reached():
        if broker.url.startswith("redis"):
            return broker.client.hlen("unacked") == count
        row = broker.server.api(f"queues/{broker.path}/{queue}")
        return row.get("messages_unacknowledged") == count

    until(is_reached, f"{count} unacked tasks")


def visit(probe, broker, *flags):
    """The report, and the screen that a user would see."""
    recording = probe.folder / f"visit-{time.monotonic_ns()}.jsonl"
    screen = probe("doctor", "-b", broker.url, *with_all_sources(broker), *flags, "-o", recording)
    print(screen.stdout)
    report = probe.json("report", recording)
    assert " ".join(screen.stdout.split()).count(report["verdict"]["text"])
    return report


def cause(report, id):
    """The finding that the verdict's first line names, which must be of this kind."""
    verdict = report["verdict"]
    [finding] = [one for one in found(report, id) if one["key"] == verdict["finding"]]
    assert finding["title"] in verdict["text"] and not verdict["is_all_clear"]
    assert "There is nothing to do" not in verdict["first_step"]
    return finding


def states(report):
    return {name: row["state"] for name, row in report["queues"].items()}


@contextlib.contextmanager
def supervised(fleet, names, **options):
    """Starts the next worker whenever the last has exited."""
    is_over = threading.Event()

    def supervise():
        for name in names:
            process = fleet.launch(node(name), **options).process
            while process.poll() is None:
                if is_over.wait(0.05):
                    return

    thread = threading.Thread(target=supervise)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()

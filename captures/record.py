"""Records sample captures. As root, from the project's folder: python -m captures.record [NAME...]

Each NAME.truth.json is what the workers themselves counted.
"""

import json
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.brokers import RabbitMQ, Redis, kill_group, spawn
from tests.support.capture import Capture
from tests.support.fleet import ALPHA, BETA, NAMES, Fleet
from tests.support.waiting import free_port

HERE = Path(__file__).parent
# Gossip and heartbeats would be most of each file.
QUIET = ["--without-gossip", "--without-heartbeat"]


@contextmanager
def sample(name, broker):
    with tempfile.TemporaryDirectory() as folder:
        fleet = Fleet(broker.url, Path(folder))
        try:
            with Capture(broker.port, Path(folder) / "sample.pcap") as path:
                yield fleet
        finally:
            fleet.stop()
        (HERE / f"{name}.pcap").write_bytes(path.read_bytes())
        (HERE / f"{name}.truth.json").write_text(json.dumps(fleet.truth(), indent=1) + "\n")


def fanout(fleet):
    fleet.start(flags=QUIET).story()


def liveness(fleet):
    fleet.start(flags=QUIET)
    start = time.monotonic()
    for index, name in enumerate(NAMES * 5):
        time.sleep(max(start + index * 2 / len(NAMES) - time.monotonic(), 0))
        fleet.call("ping", name)
    fleet.wait_received(15)


def no_reply(fleet):
    fleet.start(ALPHA, BETA, flags=QUIET).call("ping")
    fleet.call("ping", "celery@alpah", timeout=1)
    fleet.workers[BETA].process.send_signal(signal.SIGSTOP)
    fleet.call("ping", BETA, timeout=1)
    time.sleep(1)
    fleet.workers[BETA].process.send_signal(signal.SIGCONT)
    fleet.wait_received(3)


def hoarding(fleet):
    fleet.start(ALPHA, pool="threads", concurrency=2, flags=QUIET)
    with fleet.client() as app:
        for _ in range(8):
            app.send_task("nap", [60])
    fleet.wait_for(ALPHA, "taken", 8)
    fleet.start(BETA, pool="threads", concurrency=2, flags=QUIET)
    for method in ("stats", "active", "reserved", "scheduled"):
        fleet.call(method)
    fleet.wait_received(4)


def fleet_with_flower(fleet):
    """Default workers, some tasks, Flower, and a liveness check that names no worker."""
    fleet.start(*(f"celery@pod-{n}" for n in range(1, 7)))
    command = [sys.executable, "-m", "celery", "-A", "fleet_app", "flower", "--address=127.0.0.1"]
    flower = spawn([*command, f"--port={free_port()}"], fleet.folder / "flower", env=fleet.env())
    try:
        start = time.monotonic()
        for second in range(30):
            time.sleep(max(start + second - time.monotonic(), 0))
            with fleet.client() as app:
                app.send_task("nap", [0])
            if second % 5 == 0:
                fleet.call("ping")
    finally:
        kill_group(flower)
    fleet.call("ping")


SCENES = {
    "fanout": fanout,
    "liveness": liveness,
    "no-reply": no_reply,
    "hoarding": hoarding,
    "fleet": fleet_with_flower,
    "redis": fanout,
}


def main(names):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback((rabbitmq := RabbitMQ("4", folder)).stop)
        stack.callback((redis := Redis(folder)).stop)
        for name in names or SCENES:
            with sample(name, redis if name == "redis" else rabbitmq.vhost(name)) as fleet:
                SCENES[name](fleet)


if __name__ == "__main__":
    main(sys.argv[1:])

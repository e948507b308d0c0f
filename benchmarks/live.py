"""Benchmarks on live brokers."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import amqp

from tests.support import raw
from tests.support.brokers import Redis
from tests.support.fleet import ALPHA
from tests.support.probe import ROOT
from tests.support.waiting import until

from .measure import BIN, PROBE, cpu_of, memory_mb, middle

FLOOD = 30_000
WORKERS = 2000
ROUNDS = 15
HEARTBEAT_S = 2.0


def flood(vhost, count):
    with raw.publisher(vhost) as publish:
        for _ in range(count):
            publish(raw.body("ping", ALPHA, reply=True))


def new_vhost(bench):
    vhost = bench.rabbitmq.vhost()
    raw.declare(vhost)
    return vhost


def recorded(bench, commands):
    report = subprocess.check_output([PROBE, "report", bench.folder / "flood.jsonl", "--json"])
    totals = json.loads(report)["totals"]
    assert (totals["commands"], totals["gaps"]) == (commands, 0), totals


def app_image(bench):
    """What a worker's image holds: Celery alone, with no plugin such as Flower's, and us."""
    venv = bench.folder / "image"
    install = ["pip", "install", "--compile-bytecode", "--python", venv, ROOT / "slim", "celery"]
    for arguments in (["venv", "--python", sys.executable, venv], install):
        subprocess.run([BIN / "uv", "-q", *arguments], check=True)
    return venv / "bin"


def ping(bench):
    """one liveness check"""
    image = app_image(bench)
    redis = Redis(bench.folder)
    bench.callback(redis.stop)
    for name, url in (("RabbitMQ", bench.rabbitmq.vhost().url), ("Redis", redis.url)):
        fleet = bench.fleet(url).start(ALPHA)
        (bench.folder / f"{name}_app.py").write_text(
            f"import celery\napp = celery.Celery(broker={url!r})"
        )
        ours, peer = bench.in_turns(
            (image / "probe", "ping", ALPHA, "-b", url),
            (image / "celery", "-A", f"{name}_app", "inspect", "ping", "-d", ALPHA),
            times=9,
        )
        bench.say(f"{name}: probe ping", ours)
        bench.say(f"{name}: celery inspect ping", peer)
        bench.check(f"{name}: CPU, ours over the peer's", ours.cpu_s / peer.cpu_s, 0.5)
        fleet.stop()


def listen(bench):
    """a flood of 30,000 commands, recorded and with lines on"""
    vhost, ours, peer = new_vhost(bench), [], []
    tap = (PROBE, "listen", "-b", vhost.url, "-o", "flood.jsonl", "--force", "--count", FLOOD)
    consumer = (sys.executable, Path(__file__).with_name("kombu_consumer.py"), vhost.url, FLOOD)
    for _ in range(5):
        for costs, command in ((ours, tap), (peer, consumer)):
            run = bench.start(*command).listening()
            flood(vhost, FLOOD)
            costs.append(run.cost())
        recorded(bench, FLOOD)
    bench.say("probe listen -o", middle(ours))
    bench.say("a kombu consumer that only decodes", middle(peer))
    bench.check("CPU, ours over the peer's", middle(ours).cpu_s / middle(peer).cpu_s, 1.5)


def send_heartbeats(channel, names):
    """At Celery's pace, from workers that all gossip."""
    began = time.monotonic()
    for number in range(ROUNDS * len(names)):
        time.sleep(max(began + number * HEARTBEAT_S / len(names) - time.monotonic(), 0))
        name = names[number % len(names)]
        body = {
            "hostname": name,
            "utcoffset": 0,
            "pid": 1,
            "clock": 2 * number + 1,
            "freq": HEARTBEAT_S,
            "active": 0,
            "processed": 0,
            "loadavg": [0.5, 0.5, 0.5],
            "sw_ident": "py-celery",
            "sw_ver": "5.7.0",
            "sw_sys": "Linux",
            "timestamp": time.time(),
            "type": "worker-heartbeat",
        }
        message = amqp.Message(
            json.dumps(body),
            content_type="application/json",
            content_encoding="utf-8",
            application_headers={"hostname": name},
        )
        channel.basic_publish(message, "celeryev", "worker.heartbeat")


def heartbeats(bench):
    """the heartbeats of 2,000 simulated workers for 30 s, recorded"""
    vhost = new_vhost(bench)
    names = [f"celery@pod-{number}" for number in range(WORKERS)]
    count = ROUNDS * WORKERS
    tap = (PROBE, "listen", "-b", vhost.url, "-o", "beats.jsonl", "--force")
    script = Path(__file__).with_name("kombu_consumer.py")
    consumer = (sys.executable, script, vhost.url, count, "celeryev", "worker.#")
    ours = []
    peer = []
    with vhost.channel() as channel:
        channel.exchange_declare("celeryev", "topic", auto_delete=False)
        for name in names:
            mailbox = f"{name}.celery.pidbox"
            channel.queue_declare(mailbox, durable=True, auto_delete=False)
            # A mailbox with no consumer would mean that its worker has gone.
            channel.basic_consume(mailbox, no_ack=True)
        for _ in range(3):
            # Both hear the same heartbeats, so a change in the machine's speed falls on each alike.
            tapping = bench.start(*tap).listening()
            consuming = bench.start(*consumer).listening()
            send_heartbeats(channel, names)
            peer.append(consuming.cost())
            tapping.process.send_signal(signal.SIGINT)
            ours.append(tapping.cost())
    report = subprocess.check_output([PROBE, "report", bench.folder / "beats.jsonl", "--json"])
    events = json.loads(report)["events"]
    counted = events["worker_events"], events["gossip_deliveries"]
    assert counted == (count, count * WORKERS), counted
    bench.say("probe listen -o", middle(ours))
    bench.say("a kombu consumer that only decodes", middle(peer))
    bench.check("CPU, ours over the peer's", middle(ours).cpu_s / middle(peer).cpu_s, 1.5)


def million(bench):
    """a million commands, each with a new ticket and reply key"""
    vhost, sizes = new_vhost(bench), []
    run = bench.start(PROBE, "listen", "-b", vhost.url, "-o", "flood.jsonl", "--force").listening()
    for done in range(50_000, 1_000_001, 50_000):
        flood(vhost, 49_999)
        with raw.publisher(vhost) as publish:
            publish(raw.body(mark := f"mark-{done}"))
        until(lambda: mark in run.tail(), "the tap to catch up")
        sizes += [memory_mb(run.process.pid)] * (done % 250_000 == 0)
    run.process.send_signal(signal.SIGINT)
    cost = run.cost()
    recorded(bench, 1_000_000)
    bench.say("memory after each quarter", ", ".join(f"{size:.0f} MB" for size in sizes))
    bench.say("in all", cost)
    bench.check("memory, the last quarter over the first", sizes[-1] / sizes[0], 1.1)


def broker(bench):
    """the broker's CPU for each command to three mailboxes"""
    vhost, pid = new_vhost(bench), bench.rabbitmq.pid
    costs = {}
    with vhost.channel() as channel:
        for name in "abc":
            mailbox = f"w@{name}.celery.pidbox"
            channel.queue_declare(mailbox, exclusive=True, arguments={"x-max-length": 10})
            channel.queue_bind(mailbox, "celery.pidbox")
        for _ in range(5):
            for label in ("no tap", "a tap", "tracing and no tap", "tracing and a tap"):
                vhost.trace("tracing" in label)
                wants_tap = "a tap" in label
                run = (
                    wants_tap
                    and bench.start(
                        PROBE, "listen", "-b", vhost.url, "-q", "--count", FLOOD
                    ).listening()
                )
                before = cpu_of(pid)
                flood(vhost, FLOOD)
                run.cost() if run else time.sleep(0.2)
                costs.setdefault(label, []).append((cpu_of(pid) - before) / FLOOD * 1e6)
    for label, some in costs.items():
        bench.say(label, f"{median(some):.0f} microseconds ({min(some):.0f} to {max(some):.0f})")

"""`probe serve` watches 2,000 simulated workers, while ten browsers watch its page.

As a program, it is those workers. It also writes down each heartbeat that they send.
"""

import gzip
import json
import os
import socket
import sys
import time
import uuid
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from statistics import median

from tests.support import raw, simulated_workers
from tests.support.brokers import Redis
from tests.support.waiting import program, until

from .measure import cpu_of, memory_mb
from .service import Service, descendants

WORKERS = 2000
BROWSERS = 10
SECONDS = 90
# Each goes to every worker. One in ten is a revoke, and the others are liveness pings.
COMMANDS_PER_S = 2
REVOKE_EVERY = 10
# For the last messages to be recorded and shown.
SETTLE_S = 15
# It notes when each call is first in the page's list, and whether the page has called itself stale.
WATCHER = """() => {
  window.watched = { shown: {}, wasStale: false };
  new MutationObserver(() => {
    for (const link of document.querySelectorAll("#calls a")) {
      watched.shown[link.getAttribute("href").replace("#call=", "")] ??= Date.now() / 1000;
    }
  }).observe(document.getElementById("calls"), { childList: true });
  setInterval(() => { watched.wasStale ||= document.body.classList.contains("stale"); }, 250);
}"""


def _start_workers(bench, stack, url, folder, names):
    (folder / "names").write_text("\n".join(names))
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = (sys.executable, "-m", __name__, folder / "sent", url, folder / "names")
    run = bench.start(*command, env=environment)
    stack.callback(run.process.kill)
    until(lambda: "ready" in run.out.read_text(), "the workers", timeout=300)
    return run.process


def _open_pages(stack, url):
    from playwright.sync_api import sync_playwright

    playwright = stack.enter_context(sync_playwright())
    pages = []
    for _ in range(BROWSERS):
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        stack.callback(browser.close)
        _put_browsers_last()
        pages.append(page := browser.new_page())
        page.goto(url, timeout=120_000)
        page.evaluate(WATCHER)
    return pages


def _browser_pids():
    for pid in descendants(os.getpid()):
        with suppress(OSError):
            if "chrom" in Path(f"/proc/{pid}/comm").read_text():
                yield pid


def _put_browsers_last():
    """Real browsers run on other machines, and take no CPU from the broker.

    Linux shares the CPU between sessions, and each browser is one, so it is the session that is
    made nice.
    """
    for pid in _browser_pids():
        with suppress(OSError):
            if os.getsid(pid) == pid:
                Path(f"/proc/{pid}/autogroup").write_text("19")


def _browser_cpu_s():
    cpu_s = 0
    for pid in _browser_pids():
        with suppress(OSError):
            cpu_s += cpu_of(pid)
    return cpu_s


def _never_read(stack, port):
    client = stack.enter_context(closing(socket.socket()))
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect(("127.0.0.1", port))
    client.sendall(b"GET /download HTTP/1.1\r\nHost: 127.0.0.1:%d\r\n\r\n" % port)


def _send_commands(broker, names):
    """When each was sent, by its ticket."""
    sent = {}
    began = time.monotonic()
    with raw.publisher(broker) as publish:
        for number in range(SECONDS * COMMANDS_PER_S):
            if number % REVOKE_EVERY:
                body = raw.body("ping", names[number], reply=True)
            else:
                body = raw.body("revoke", names[number], reply=True, task_id=str(uuid.uuid4()))
            sent[json.loads(body)["ticket"]] = time.time()
            publish(body)
            time.sleep(max(began + (number + 1) / COMMANDS_PER_S - time.monotonic(), 0))
    return sent


def _recorded(data):
    """Read with no code of ours."""
    for path in sorted(data.glob("control.jsonl*")):
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            yield from map(json.loads, file)


def _check_recording(bench, service, folder, sent, since, until_t):
    beats = (line.split() for line in (folder / "sent").read_text().splitlines())
    truth = Counter((name, float(t)) for name, t in beats if since <= float(t) < until_t)
    heard, tickets, kinds = Counter(), set(), Counter()
    delays_s, lines = [], []
    for event in _recorded(service.data):
        kind = event.get("kind")
        if kind == "worker_seen" and since <= event["sent_t"] < until_t:
            heard[event["worker"], event["sent_t"]] += 1
            delays_s.append(event["t"] - event["sent_t"])
        elif kind == "command":
            tickets.add(event.get("ticket"))
        is_within = since <= event.get("t", 0) < until_t
        kinds[kind] += is_within or kind == "gap"
        lines += [json.dumps(event, separators=(",", ":"))] * is_within
    bench.check(f"missed of {truth.total():,} heartbeats", (truth - heard).total(), 0)
    bench.check("heartbeats too many", (heard - truth).total(), 0)
    bench.check(f"missed of {len(sent)} commands", len(sent.keys() - tickets), 0)
    indexed = Counter(id for (id,) in service.rows("SELECT id FROM calls"))
    bench.check("not once in the index", sum(indexed[ticket] != 1 for ticket in sent), 0)
    bench.check("gaps", kinds["gap"], 0)
    bench.say("visits, and replies", f"{kinds['visited']}, {kinds['reply']:,}")
    bench.say("from a heartbeat to the tap", _spread(delays_s))
    text = "\n".join(lines).encode()
    plain, zipped = (
        len(one) / 1e6 * 3600 / (until_t - since) for one in (text, gzip.compress(text, 6))
    )
    bench.say("the recording, in an hour", f"{plain:.0f} MB, or {zipped:.0f} MB compressed")


def _spread(seconds):
    return f"median {median(seconds):.2f} s, at most {max(seconds):.2f} s"


def _report_pages(bench, pages, sent):
    watched = [page.evaluate("watched") for page in pages]
    lags_s = [
        one["shown"][id] - t for one in watched for id, t in sent.items() if id in one["shown"]
    ]
    bench.say("from a command to a page's list", _spread(lags_s) if lags_s else "never")
    bench.say("commands that the pages listed", f"{len(lags_s):,} of {len(sent) * len(pages):,}")
    bench.say("pages that were ever stale", sum(one["wasStale"] for one in watched))


def _watch(bench, name, broker, broker_pid):
    folder = bench.folder / f"served-{name}"
    folder.mkdir()
    names = [f"celery@shop-worker-{number:04}" for number in range(WORKERS)]
    print(f"  On {name}:", flush=True)
    with ExitStack() as stack:
        workers = _start_workers(bench, stack, broker.url, folder, names)
        service = Service(bench, broker.url, folder / "data")
        until(lambda: service.value("SELECT total(visits) FROM totals"), "a visit", timeout=300)
        until(lambda: "backfill" not in service.pids(), "the backfill")
        began = time.monotonic()
        pages = _open_pages(stack, service.url)
        bench.say(f"opening {len(pages)} pages", f"{time.monotonic() - began:.0f} s")
        pids = service.pids() | {"the broker": broker_pid, "the workers": workers.pid}
        before_s = {process: cpu_of(pid) for process, pid in pids.items()}
        browser_s = _browser_cpu_s()
        before_bytes = service.index_bytes()
        since = time.time()
        _never_read(stack, service.port)
        sent = _send_commands(broker, names)
        until_t = time.time()
        for process, pid in pids.items():
            share = (cpu_of(pid) - before_s[process]) / (until_t - since)
            bench.say(process, f"{share:.0%} of a core, {memory_mb(pid, 'VmHWM'):.0f} MB")
        share = (_browser_cpu_s() - browser_s) / (until_t - since)
        bench.say("the browsers", f"{share:.0%} of a core")
        grown_mb = (service.index_bytes() - before_bytes) / 1e6
        bench.say("the index, in an hour", f"{grown_mb * 3600 / (until_t - since):.0f} MB")
        time.sleep(SETTLE_S)
        _report_pages(bench, pages, sent)
        bench.say("a page's size", f"{len(service.get('')) / 1000:.0f} kB")
        assert workers.poll() is None
        service.stop()
    _check_recording(bench, service, folder, sent, since, until_t)


def serve_fleet(bench):
    """2,000 simulated workers for 90 s, with ten browsers and a client that never reads"""
    redis = Redis(bench.folder)
    bench.callback(redis.stop)
    _watch(bench, "Redis", redis, redis.process.pid)
    redis.stop()
    vhost = bench.rabbitmq.vhost()
    _watch(bench, "RabbitMQ", vhost, bench.rabbitmq.pid)


def _simulate(log_path, url, names_file):
    with open(log_path, "w", buffering=1) as log:

        class Noting(simulated_workers.transport_of(url)):
            def beat(self, body, headers):
                super().beat(body, headers)
                log.write(f"{body['hostname']} {body['timestamp']!r}\n")

        simulated_workers.main(url, names_file, kind=Noting)


if __name__ == "__main__":
    _simulate(*sys.argv[1:])

"""Thousands of idle Celery workers as a broker sees them. It imports nothing of ours.

Usage: simulated_workers.py URL NAMES_FILE [FROZEN_NAME ...]

They are like prefork workers of Celery 5.7 with `--without-gossip`. On Redis each has a binding, a
pattern subscription and a connection in BRPOP of its own, so Redis's counters show what a real
fleet would cost. On RabbitMQ each has a mailbox and a consumer of tasks, all on one connection. A
frozen one keeps its mailbox, and does nothing.

It prints "ready", and then a line for each command. To stay prompt on a busy machine it decodes a
command once for all, and the workers share the connection on which they write.
"""

import base64
import contextlib
import functools
import json
import resource
import selectors
import socket
import sys
import time
import uuid
from collections import deque
from pathlib import Path
from urllib.parse import urlsplit

import amqp
import redis

JSON = "application/json"
SEPARATOR = "\x06\x16"
CHANNEL = "/0.celery.pidbox"
HEARTBEAT_S = 2.0
CONCURRENCY = 4
TASKS = [f"shop.{area}.tasks.{verb}" for area in ("orders", "mail") for verb in ("send", "retry")]
BROKER = {
    "hostname": "127.0.0.1",
    "userid": None,
    "virtual_host": "0",
    "port": 6379,
    "insist": False,
    "ssl": False,
    "connect_timeout": 4,
    "transport_options": {},
    "login_method": None,
    "uri_prefix": None,
    "heartbeat": 120.0,
    "failover_strategy": "round-robin",
    "alternates": [],
    "credential_provider": None,
}
RUSAGE = {"utime": 51.821299, "stime": 14.7441, "maxrss": 62380, "minflt": 22205} | dict.fromkeys(
    ("ixrss", "idrss", "isrss", "majflt", "nswap", "inblock", "oublock", "msgsnd", "msgrcv"), 0
)
QUEUE = {
    "name": "celery",
    "exchange": {
        "name": "celery",
        "type": "direct",
        "arguments": None,
        "durable": True,
        "passive": False,
        "auto_delete": False,
        "delivery_mode": None,
        "no_declare": False,
    },
    "routing_key": "celery",
    "durable": True,
    "exclusive": False,
    "auto_delete": False,
    "no_ack": False,
    "bindings": [],
    **dict.fromkeys(("queue_arguments", "binding_arguments", "consumer_arguments", "alias")),
    **dict.fromkeys(("no_declare", "expires", "message_ttl", "max_length", "max_length_bytes")),
    "max_priority": None,
}


def bulk(word):
    data = word.encode()
    return b"$%d\r\n%b\r\n" % (len(data), data)


def request(*words):
    return b"*%d\r\n%b" % (len(words), b"".join(map(bulk, words)))


POLL = request("BRPOP", "celery", *(f"celery{SEPARATOR}{step}" for step in (3, 6, 9)), "1")
DELIVERY = b"*4\r\n" + bulk("pmessage") + 2 * bulk(CHANNEL) + b"$"


def envelope(body, headers, exchange, routing_key):
    properties = {
        "delivery_mode": 1,
        "delivery_info": {"exchange": exchange, "routing_key": routing_key},
        "priority": 0,
        "body_encoding": "base64",
        "delivery_tag": str(uuid.uuid4()),
    }
    return json.dumps(
        {
            "body": base64.b64encode(json.dumps(body).encode()).decode(),
            "content-encoding": "utf-8",
            "content-type": JSON,
            "headers": headers,
            "properties": properties,
        }
    )


class Worker:
    def __init__(self, name, pid, transport):
        self.name = name
        self.pid = pid
        self.transport = transport
        self.started_t = time.time() - 3600
        # The mailbox has a clock apart from the one that stamps events.
        self.clock = self.mailbox_clock = 1800
        self.unread = b""

    def heartbeat(self):
        self.clock += 1
        return {
            "hostname": self.name,
            "utcoffset": 0.0,
            "pid": self.pid,
            "clock": self.clock,
            "freq": HEARTBEAT_S,
            "active": 0,
            "processed": 0,
            "loadavg": [0.33, 0.21, 0.14],
            "sw_ident": "py-celery",
            "sw_ver": "5.7.0",
            "sw_sys": "Linux",
            "timestamp": time.time(),
            "type": "worker-heartbeat",
        }

    def stats(self):
        writes = {"total": 0, "avg": "0.00", "all": "", "raw": "", "strategy": "fair"}
        return {
            "total": {},
            "pid": self.pid,
            "clock": str(self.clock),
            "uptime": round(time.time() - self.started_t),
            "pool": {
                "implementation": "celery.concurrency.prefork:TaskPool",
                "max-concurrency": CONCURRENCY,
                "processes": [self.pid + 1 + n for n in range(CONCURRENCY)],
                "max-tasks-per-child": "N/A",
                "put-guarded-by-semaphore": False,
                "timeouts": [0, 0],
                "writes": writes | {"inqueues": {"total": CONCURRENCY, "active": 0}},
            },
            "broker": BROKER | {"transport": self.transport},
            "prefetch_count": 4 * CONCURRENCY,
            "rusage": RUSAGE,
        }

    def answer(self, method, arguments):
        match method:
            case "ping":
                return {"ok": "pong"}
            case "stats":
                return self.stats()
            case "active_queues":
                return [QUEUE]
            case "registered":
                is_asked = "acks_late" in (arguments.get("taskinfoitems") or ())
                return [task + " [acks_late=False]" * is_asked for task in TASKS]
            case "active" | "reserved" | "scheduled":
                return []
            case "revoke":
                return {"ok": f"tasks {arguments['task_id']} flagged as revoked"}
        raise NotImplementedError(method)


class Simulator:
    transport = None

    def __init__(self, names, frozen):
        workers = [Worker(name, 1000 + 10 * n, self.transport) for n, name in enumerate(names)]
        for worker in workers:
            self.join(worker, is_frozen=worker.name in frozen)
        live = [worker for worker in workers if worker.name not in frozen]
        now = time.monotonic()
        self.beats = deque((now + n * HEARTBEAT_S / len(live), one) for n, one in enumerate(live))

    def handle(self, worker, command):
        if command is None:
            return
        worker.clock += 1
        worker.mailbox_clock += 1
        if command["destination"] and worker.name not in command["destination"]:
            return
        body = {worker.name: worker.answer(command["method"], command.get("arguments") or {})}
        if to := command.get("reply_to"):
            worker.mailbox_clock += 1
            self.reply(body, {"ticket": command.get("ticket"), "clock": worker.mailbox_clock}, **to)

    def run(self):
        while True:
            self.read()
            now = time.monotonic()
            while self.beats[0][0] <= now:
                due, worker = self.beats.popleft()
                self.beats.append((due + HEARTBEAT_S, worker))
                self.beat(worker.heartbeat(), {"hostname": worker.name})


@functools.lru_cache(maxsize=256)
def decode(content_type, body):
    if content_type != JSON:
        print("refused", content_type, flush=True)
        return None
    command = json.loads(body)
    command["destination"] = frozenset(command.get("destination") or ())
    if command.get("pattern") and not command["destination"]:
        raise NotImplementedError("pattern")
    print(command["method"], "to", len(command["destination"]) or "all", flush=True)
    return command


@functools.lru_cache(maxsize=256)
def unwrap(payload):
    message = json.loads(payload)
    return decode(message["content-type"], base64.b64decode(message["body"]))


class OnRedis(Simulator):
    transport = "redis"

    def __init__(self, url, *arguments):
        self.port = url.port
        self.client = redis.Redis("127.0.0.1", url.port)
        self.selector = selectors.DefaultSelector()
        self.frozen = []
        self.unsent = []
        # By ticket, so that the bindings are read once for each command.
        self.reply_lists = {}
        self.writer = self.connect()
        self.watch(self.writer, self.check_written)
        self.client.sadd("_kombu.binding.celery", f"celery{SEPARATOR * 2}celery")
        super().__init__(*arguments)

    def join(self, worker, is_frozen):
        mailbox = f"{SEPARATOR * 2}{worker.name}.celery.pidbox"
        self.client.sadd("_kombu.binding.celery.pidbox", mailbox)
        subscription = self.connect()
        subscription.sendall(request("PSUBSCRIBE", CHANNEL))
        assert subscription.recv(1000).endswith(b":1\r\n")
        if is_frozen:
            self.frozen.append(subscription)
            return
        self.watch(subscription, functools.partial(self.read_commands, worker))
        poller = self.connect()
        poller.sendall(POLL)
        self.watch(poller, lambda _: poller.sendall(POLL))

    def connect(self):
        connection = socket.create_connection(("127.0.0.1", self.port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def watch(self, connection, on_data):
        self.selector.register(connection, selectors.EVENT_READ, on_data)

    def check_written(self, data):
        assert b"-" not in data, data

    def read(self):
        self.flush()
        # Fewer and larger turns cost less.
        time.sleep(0.005)
        for key, _ in self.selector.select(0.02):
            data = key.fileobj.recv(65536)
            assert data, "Redis hung up"
            key.data(data)
            if len(self.unsent) >= 100:
                self.flush()

    def read_commands(self, worker, data):
        unread = worker.unread + data
        while (head_end := unread.find(b"\r\n", len(DELIVERY))) > 0:
            start = head_end + 2
            end = start + int(unread[len(DELIVERY) : head_end])
            if len(unread) < end + 2:
                break
            self.handle(worker, unwrap(unread[start:end]))
            unread = unread[end + 2 :]
        worker.unread = unread

    def reply(self, body, headers, exchange, routing_key):
        ticket = headers["ticket"]
        if ticket not in self.reply_lists:
            self.reply_lists[ticket] = self.route(exchange, routing_key)
        message = envelope(body, headers, exchange, routing_key)
        self.unsent += [request("LPUSH", key, message) for key in self.reply_lists[ticket]]

    def route(self, exchange, routing_key):
        if not exchange:
            return [routing_key]
        members = self.client.smembers(f"_kombu.binding.{exchange}")
        # As in kombu, a binding that does not split in three is fatal.
        bindings = [member.decode().split(SEPARATOR) for member in members]
        return [queue for key, _, queue in bindings if key == routing_key]

    def beat(self, body, headers):
        message = envelope(body, headers, "celeryev", "worker.heartbeat")
        self.unsent.append(request("PUBLISH", "/0.celeryev/worker.heartbeat", message))

    def flush(self):
        self.writer.sendall(b"".join(self.unsent))
        self.unsent.clear()


class OnRabbitMQ(Simulator):
    transport = "amqp"

    def __init__(self, url, *arguments):
        # As in brokers.py: a flood must outlast a busy broker.
        amqp.transport.DEFAULT_SOCKET_SETTINGS["TCP_USER_TIMEOUT"] = 60_000
        self.reader, self.writer = self.connect(url), self.connect(url)
        self.reader.exchange_declare("celery.pidbox", "fanout", auto_delete=False)
        self.reader.exchange_declare("reply.celery.pidbox", "direct", auto_delete=False)
        self.reader.exchange_declare("celeryev", "topic", durable=True, auto_delete=False)
        self.reader.queue_declare("celery", durable=True, auto_delete=False)
        super().__init__(*arguments)

    def connect(self, url):
        connection = amqp.Connection(f"127.0.0.1:{url.port}", virtual_host=url.path[1:])
        connection.connect()
        return connection.channel()

    def join(self, worker, is_frozen):
        def on_command(message):
            if not is_frozen:
                self.handle(worker, decode(message.content_type, message.body))

        mailbox = f"{worker.name}.celery.pidbox"
        self.reader.queue_declare(mailbox, exclusive=True)
        self.reader.queue_bind(mailbox, "celery.pidbox")
        self.reader.basic_consume(mailbox, no_ack=True, callback=on_command)
        self.reader.basic_consume("celery", callback=print)

    def read(self):
        with contextlib.suppress(TimeoutError):
            self.reader.connection.drain_events(timeout=0.02)

    def reply(self, body, headers, exchange, routing_key):
        message = amqp.Message(
            json.dumps(body),
            content_type=JSON,
            content_encoding="utf-8",
            application_headers=headers,
        )
        self.writer.basic_publish(message, exchange, routing_key)

    def beat(self, body, headers):
        self.reply(body, headers, "celeryev", "worker.heartbeat")


def transport_of(url):
    return OnRedis if url.startswith("redis") else OnRabbitMQ


def main(url, names_file, *frozen, kind=None):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    kind = kind or transport_of(url)
    simulator = kind(urlsplit(url), Path(names_file).read_text().split(), frozen)
    print("ready", flush=True)
    simulator.run()


if __name__ == "__main__":
    main(*sys.argv[1:])

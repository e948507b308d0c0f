"""A lesson's Celery worker. It notes the commands, replies, heartbeats and tasks that pass it.

Run as `python -m pidbox_probe.lessons.worker`. It reads its orders from standard input, and ends
when that closes, so it cannot outlive the lesson.
"""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

from celery import signals
from celery.events.dispatcher import EventDispatcher
from celery.worker.consumer.gossip import Gossip
from celery.worker.consumer.mingle import Mingle
from kombu import Producer, serialization
from kombu.pidbox import Node

from ..events import Command, Delivery, Mailbox, Source
from ..protocol import celeryev, pidbox
from ..protocol.messages import Message
from . import embedded, guards
from .app import make_app
from .journal import Journal, TaskNews

SOURCE = Source.LESSON


def from_kombu(message: Any) -> Message:
    body = message.body if isinstance(message.body, bytes) else message.body.encode()
    return Message(body, message.content_type, message.headers)


def _observe(name: str, namespace: str, journal: Journal, notes_copies: bool) -> None:
    note = journal.note
    receive = Node.handle_message
    send = Producer.publish
    publish = EventDispatcher._publish
    hear = Gossip.on_message

    def on_receive(node: Any, body: Any, message: Any) -> Any:
        seen = pidbox.command(
            time.time(), Source.DELIVERY, namespace, from_kombu(message), via=name
        )
        if isinstance(seen, Command):
            note(Delivery(seen.t, SOURCE, name, seen))
        return receive(node, body, message)

    def on_send(producer: Any, body: Any, *args: Any, **kwargs: Any) -> Any:
        # Only a reply has its ticket in a header.
        if "ticket" in (headers := kwargs.get("headers") or {}):
            content_type, _, text = serialization.dumps(body, "json")
            message = Message(text.encode(), content_type, headers)
            note(pidbox.reply(time.time(), SOURCE, namespace, message))
        return send(producer, body, *args, **kwargs)

    def on_publish(dispatcher: Any, event: Any, *args: Any, **kwargs: Any) -> Any:
        content_type, _, text = serialization.dumps(event, "json")
        message = Message(text.encode(), content_type, {})
        note(celeryev.heartbeat(time.time(), Source.HEARTBEAT, message))
        return publish(dispatcher, event, *args, **kwargs)

    def on_gossip(gossip: Any, prepare: Any, message: Any) -> Any:
        note(celeryev.heartbeat(time.time(), Source.GOSSIP, from_kombu(message)))
        return hear(gossip, prepare, message)

    def on_ready(sender: Any, **_: Any) -> None:
        # On Redis a worker subscribes only in its event loop, which also runs this timer.
        sender.timer.call_after(0.2, lambda: note(Mailbox(time.time(), SOURCE, name, exists=True)))

    if notes_copies:
        Node.handle_message = on_receive
        Gossip.on_message = on_gossip
    Producer.publish = on_send
    EventDispatcher._publish = on_publish
    signals.worker_ready.connect(on_ready, weak=False)


def _observe_tasks(name: str, journal: Journal) -> None:
    def on_start(task_id: str, task: Any, **_: Any) -> None:
        journal.note(TaskNews(name, "started", task.name, task_id))

    def on_end(task_id: str, task: Any, state: str, **_: Any) -> None:
        journal.note(
            TaskNews(name, "finished" if state == "SUCCESS" else "failed", task.name, task_id)
        )

    def on_revoked(sender: Any, request: Any, **_: Any) -> None:
        journal.note(TaskNews(name, "was revoked", sender.name, request.id))

    signals.task_prerun.connect(on_start, weak=False)
    signals.task_postrun.connect(on_end, weak=False)
    signals.task_revoked.connect(on_revoked, weak=False)


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    # With the children of its pool.
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    line = sys.stdin.readline()
    if not line:
        return
    orders = json.loads(line)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    name = orders["name"]
    folder = Path(orders["folder"])
    app = make_app(orders["settings"], folder)
    for step in (Mingle, Gossip):
        step.compatible_transports |= {embedded.DRIVER}
    journal = Journal(folder)
    _observe(name, app.conf.control_exchange, journal, orders["notes_copies"])
    _observe_tasks(name, journal)
    guards.consume_only(orders["settings"]["task_queues"])
    app.worker_main(["worker", "-n", name, *orders["flags"]])


if __name__ == "__main__":
    main()

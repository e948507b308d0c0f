"""A lesson's Celery worker. It notes the commands, replies and heartbeats that pass it.

Run as `python -m pidbox_probe.lessons.worker`. It reads its orders from standard input, and ends
when that closes, so it cannot outlive the lesson.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

import msgspec
from celery import Celery, signals
from celery.events.dispatcher import EventDispatcher
from celery.worker.consumer.gossip import Gossip
from celery.worker.consumer.mingle import Mingle
from kombu import serialization
from kombu.pidbox import Node

from ..events import Command, Delivery, Event, Mailbox, Source
from ..protocol import celeryev, pidbox
from ..protocol.messages import Message

SOURCE = Source.LESSON


def from_kombu(message: Any) -> Message:
    body = message.body if isinstance(message.body, bytes) else message.body.encode()
    return Message(body, message.content_type, message.headers)


def _observe(name: str, namespace: str, journal: Path) -> None:
    def note(event: Event | None) -> None:
        if event is None:
            return
        with journal.open("ab", buffering=0) as file:
            file.write(msgspec.json.encode(event) + b"\n")

    receive = Node.handle_message
    reply = Node.reply
    publish = EventDispatcher._publish
    hear = Gossip.on_message

    def on_receive(node: Any, body: Any, message: Any) -> Any:
        seen = pidbox.command(
            time.time(), Source.DELIVERY, namespace, from_kombu(message), via=name
        )
        if isinstance(seen, Command):
            note(Delivery(seen.t, SOURCE, name, seen))
        return receive(node, body, message)

    def on_reply(node: Any, data: Any, **route: Any) -> None:
        content_type, _, text = serialization.dumps(data, "json")
        message = Message(text.encode(), content_type, {"ticket": route["ticket"]})
        note(pidbox.reply(time.time(), SOURCE, namespace, message))
        reply(node, data, **route)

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

    Node.handle_message = on_receive
    Node.reply = on_reply
    EventDispatcher._publish = on_publish
    Gossip.on_message = on_gossip
    signals.worker_ready.connect(on_ready, weak=False)


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def main() -> None:
    orders = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    name = orders["name"]
    folder = Path(orders["folder"])
    # With DJANGO_SETTINGS_MODULE set, Celery's fixup would load the user's project.
    app = Celery("lesson", fixups=[])
    app.conf.update(orders["settings"])

    def hold() -> None:
        (folder / f"{name}.busy").touch()
        while not (folder / "gate").exists():
            time.sleep(0.02)

    app.task(name="lesson.hold")(hold)
    for step in (Mingle, Gossip):
        step.compatible_transports |= {app.connection().transport.driver_type}
    _observe(name, app.conf.control_exchange, folder / "journal")
    app.worker_main(["worker", "-n", name, *orders["flags"]])


if __name__ == "__main__":
    main()

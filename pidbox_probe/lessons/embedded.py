"""The embedded broker: a kombu transport in which a queue is a folder, and a message a file.

kombu's own filesystem transport lets readers take files that are half written, and keeps the
mailbox of a worker that has died. Here, as on RabbitMQ, a temporary queue goes with its reader,
and the tasks that a dead worker had not acknowledged go back to their queues.
"""

import json
import os
import shutil
import time
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from queue import Empty
from typing import Any
from uuid import uuid4

from kombu.transport import virtual
from kombu.utils.json import dumps, loads

DRIVER = "embedded"
# A property. Readers poll, so the time at which they see a command is up to 20 ms late.
SENT_T = "sent_t"

# The routing key, its pattern and the queue.
Binding = tuple[str, str | None, str]


def _place(folder: Path, kind: str, name: str) -> Path:
    """A name may be long, and may hold a slash."""
    return folder / kind / blake2b(name.encode(), digest_size=12).hexdigest()


def _write(path: Path, text: str, folder: Path) -> None:
    """Others see all of it or nothing. It is dropped if its place has gone."""
    draft = folder / uuid4().hex
    draft.write_text(text)
    try:
        draft.rename(path)
    except FileNotFoundError:
        draft.unlink()


def _files(place: Path) -> list[Path]:
    try:
        return sorted(place.iterdir())
    except FileNotFoundError:
        return []


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def bindings(folder: Path, exchange: str) -> list[Binding]:
    """It first removes the temporary queues of processes that have ended."""
    found = []
    for path in _files(_place(folder, "bindings", exchange)):
        with suppress(FileNotFoundError):
            key, pattern, queue, owner = json.loads(path.read_text())
            if owner is None or _is_running(owner):
                found.append((key, pattern, queue))
            else:
                path.unlink()
                shutil.rmtree(_place(folder, "queues", queue), ignore_errors=True)
    return found


def return_unacked(folder: Path, pid: int) -> None:
    """Call it once that process has ended."""
    for path in (folder / "unacked").glob(f"{pid}-*"):
        queue = json.loads(path.read_text())["properties"]["delivery_info"]["routing_key"]
        # This name sorts ahead of the messages that wait.
        path.rename(_place(folder, "queues", queue) / f"0-{path.stat().st_mtime_ns}-{path.name}")


class QoS(virtual.QoS):  # type: ignore[misc]
    """Keeps a copy of each unacknowledged message, where it outlasts this process."""

    restore_at_shutdown = False

    @property
    def holds_any(self) -> bool:
        return len(self._delivered) > len(self._dirty)

    def _copy(self, delivery_tag: str) -> Path:
        return Path(self.channel.folder, "unacked", f"{os.getpid()}-{delivery_tag}")

    def append(self, message: Any, delivery_tag: str) -> None:
        _write(self._copy(delivery_tag), dumps(message.serializable()), self.channel.folder)
        super().append(message, delivery_tag)

    def ack(self, delivery_tag: str) -> None:
        self._copy(delivery_tag).unlink(missing_ok=True)
        super().ack(delivery_tag)

    def reject(self, delivery_tag: str, requeue: bool = False) -> None:
        self._copy(delivery_tag).unlink(missing_ok=True)
        super().reject(delivery_tag, requeue)


class Channel(virtual.Channel):  # type: ignore[misc]
    QoS = QoS
    supports_fanout = True

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.folder = Path(self.connection.client.transport_options["folder"])
        self._temporary: set[str] = set()

    def _queue(self, queue: str) -> Path:
        return _place(self.folder, "queues", queue)

    def _binding(self, exchange: str, key: str, queue: str) -> Path:
        return _place(_place(self.folder, "bindings", exchange), "", f"{key} {queue}")

    def _new_queue(self, queue: str, **options: Any) -> None:
        self._queue(queue).mkdir(exist_ok=True)
        if options.get("auto_delete") or options.get("exclusive"):
            self._temporary.add(queue)

    def _queue_bind(self, exchange: str, key: str, pattern: str | None, queue: str) -> None:
        self.get_table(exchange)
        self._new_queue(queue)
        path = self._binding(exchange, key, queue)
        path.parent.mkdir(exist_ok=True)
        owner = os.getpid() if queue in self._temporary else None
        _write(path, json.dumps([key, pattern, queue, owner]), self.folder)

    def get_table(self, exchange: str) -> list[Binding]:
        return bindings(self.folder, exchange)

    def _put(self, queue: str, message: Any, **_: Any) -> None:
        name = f"{time.time_ns():020}-{uuid4().hex}"
        _write(self._queue(queue) / name, dumps(message), self.folder)

    def _put_fanout(self, exchange: str, message: Any, *_: Any, **__: Any) -> None:
        message["properties"][SENT_T] = time.time()
        for queue in {binding[2] for binding in self.get_table(exchange)}:
            self._put(queue, message)

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        for path in _files(self._queue(queue)):
            # Of several readers, the one that removes it has it.
            with suppress(FileNotFoundError):
                text = path.read_text()
                path.unlink()
                return loads(text)
        raise Empty

    def basic_cancel(self, consumer_tag: str) -> None:
        queue = self._tag_to_queue.get(consumer_tag)
        super().basic_cancel(consumer_tag)
        if queue in self._temporary:
            self.queue_delete(queue)

    def _size(self, queue: str) -> int:
        return len(_files(self._queue(queue)))

    def _purge(self, queue: str) -> int:
        waiting = _files(self._queue(queue))
        for path in waiting:
            path.unlink(missing_ok=True)
        return len(waiting)

    def _delete(self, queue: str, exchange: str, key: str, *_: Any, **__: Any) -> None:
        self._binding(exchange, key, queue).unlink(missing_ok=True)
        shutil.rmtree(self._queue(queue), ignore_errors=True)


class Transport(virtual.Transport):  # type: ignore[misc]
    Channel = Channel
    implements = virtual.Transport.implements.extend(
        exchange_type=frozenset({"direct", "topic", "fanout"})
    )
    driver_type = driver_name = DRIVER
    polling_interval = 0.02

    def drain_events(self, connection: Any, timeout: float | None = None) -> Any:
        # A worker sends its acks only between two waits, and would wait for 2 s.
        if any(channel.qos.holds_any for channel in self.channels):
            timeout = self.polling_interval
        return super().drain_events(connection, timeout)


def settings(folder: Path) -> dict[str, Any]:
    """Prepares the folder, and returns Celery's settings for it."""
    for kind in ("queues", "bindings", "unacked"):
        (folder / kind).mkdir()
    return {
        "broker_url": f"{DRIVER}://",
        "broker_transport": f"{__name__}:Transport",
        "broker_transport_options": {"folder": str(folder)},
    }

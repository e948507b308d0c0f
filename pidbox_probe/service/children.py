"""A child process, which gets its settings and its parent's news as lines on standard input."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn, TypeVar

import msgspec

T = TypeVar("T")
# It finds its modules where its parent does, and not in the folder where it runs.
_START = "import sys; sys.path[:] = sys.argv[2:]; __import__(sys.argv[1], fromlist=['_']).main()"


class Child:
    """Runs `main` of a module. Nothing here waits for the child, but `close`."""

    def __init__(self, module: str, settings: object, descriptors: Sequence[int] = ()) -> None:
        reading, self._pipe = os.pipe()
        # In a session of its own, it gets no Ctrl-C: its parent says when it ends.
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, module, *sys.path],
            stdin=reading,
            pass_fds=descriptors,
            start_new_session=True,
        )
        os.close(reading)
        self.tell(settings)
        os.set_blocking(self._pipe, False)

    @property
    def status(self) -> int | None:
        """None while it runs."""
        return self._process.poll()

    def tell(self, news: object) -> None:
        """It is dropped if the child is behind. A pipe takes a short line whole, or not at all."""
        with suppress(BlockingIOError, BrokenPipeError):
            os.write(self._pipe, msgspec.json.encode(news) + b"\n")

    def close(self, patience_s: float = 0.0) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience_s)
        self._process.kill()
        self._process.wait()
        os.close(self._pipe)


def leave(status: int) -> NoReturn:
    """At once. A usual exit would wait for the thread that reads from the parent."""
    os._exit(status)


def become_child(settings: type[T], niceness: int) -> T:
    os.nice(niceness)
    # systemd signals every process of a unit, and the parent's last lines are still to be read.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    line = sys.stdin.buffer.readline()
    if not line:
        leave(0)
    return msgspec.json.decode(line, type=settings)


def listen_to_parent(on_line: Callable[[bytes], object] = lambda _: None) -> None:
    """Ends this process when the parent has gone. SQLite rolls back what is half written."""

    def listen() -> None:
        for line in sys.stdin.buffer:
            on_line(line)
        leave(0)

    threading.Thread(target=listen, name="parent", daemon=True).start()

"""What a student can type into the playground's terminal."""

import os
import shlex
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click
from celery.bin.worker import worker

from ..errors import ProbeError
from ..protocol.text import clip, counted
from . import WORKERS
from .app import SLOW_S
from .fleet import Fleet
from .venue import QUEUES

SLOTS = 2
MAX_TASKS = 1000
TASKS = ("short", "slow", "failing")
HELP = f"""\
add [NAME] [FLAGS]   start a worker, with any of Celery's flags: add delta --without-mingle
stop NAME            shut it down, as a deploy does
kill NAME            end it at once, as kill -9 does
freeze NAME          pause its process. To undo that: thaw NAME
send TASK [COUNT]    send short, slow ({SLOW_S} s) or failing tasks. Add "other" for a second queue
workers              list the workers
quit                 end the playground, as Ctrl-C does"""


def _full_name(given: str) -> str:
    name = given if "@" in given else f"celery@{given}"
    if name not in WORKERS:
        known = ", ".join(one.partition("@")[2] for one in WORKERS)
        raise ProbeError(f"A worker's name is one of these: {known}.")
    return name


def _options(flags: list[str]) -> dict[str, Any]:
    """As Celery's own parser reads them, so that -En and --queues=other are understood."""
    try:
        options, rest, _ = worker.make_parser(click.Context(worker)).parse_args(list(flags))
    except click.UsageError as error:
        raise ProbeError(f"{error.format_message()} For the flags: celery worker --help") from None
    if "--help" in flags:
        raise ProbeError(HELP.partition("\n")[0])
    if rest:
        raise ProbeError(f"'{clip(rest[0], 40)}' is not a flag. The name comes first: add delta -E")
    if "hostname" in options:
        raise ProbeError("Leave out -n, and give the name first: add delta")
    if "detach" in options:
        raise ProbeError("Leave out --detach. Such a worker would outlive the playground.")
    return dict(options)


class Controls:
    """Each command returns what to tell the student, or raises `ProbeError` with that."""

    def __init__(self, fleet: Fleet, quit: Callable[[], object]) -> None:
        self._fleet = fleet
        self._quit = quit
        self._flags: dict[str, list[str]] = {}
        self._frozen: set[str] = set()

    def run(self, line: str) -> str:
        try:
            verb, *words = shlex.split(line.lstrip("> "), comments=True) or [""]
        except ValueError as error:
            return f"{error}."
        commands: dict[str, Callable[[list[str]], str]] = {
            "": lambda _: "",
            "help": lambda _: HELP,
            "add": self.add,
            "stop": self._stop,
            "kill": self._kill,
            "freeze": self._freeze,
            "thaw": self._thaw,
            "send": self._send,
            "workers": self._list,
            "quit": self._end,
            "exit": self._end,
        }
        if verb in ("celery", "python", "probe", "source"):
            return "Run that in your second terminal. Type `help` to see what works here."
        if verb not in commands:
            return f"There is no command '{clip(verb, 40)}'. Type `help` to list them."
        try:
            return commands[verb](words)
        except ProbeError as error:
            return str(error)

    def add(self, words: list[str]) -> str:
        running = self._fleet.workers
        has_name = bool(words) and not words[0].startswith("-")
        name = (
            _full_name(words[0]) if has_name else next((n for n in WORKERS if n not in running), "")
        )
        if not name:
            raise ProbeError(f"The playground has room for {len(WORKERS)} workers.")
        if name in running:
            raise ProbeError(f"{name} is already running. Stop or kill it first.")
        flags = words[has_name:]
        queues = self._queues_in(flags)
        self._flags[name] = flags
        self._frozen.discard(name)
        # On the embedded broker, only a thread pool answers while all its slots are busy.
        self._fleet.launch(name, ["-P", "threads", "-c", str(SLOTS), *flags, *queues])
        return f"Starting {name}."

    def _queues_in(self, flags: list[str]) -> list[str]:
        """A -Q with the queues' full names, which overrides the student's."""
        full = {one: self._fleet.venue.queue(one) for one in QUEUES}
        asked = [full.get(one, one) for one in _options(flags).get("queues", QUEUES[0]).split(",")]
        if not set(asked) <= set(full.values()):
            raise ProbeError(f"The playground's queues are {' and '.join(QUEUES)}: add -Q other")
        return ["-Q", ",".join(asked)]

    def _running(self, words: list[str]) -> str:
        if len(words) != 1:
            raise ProbeError("Name one worker, such as alpha.")
        if (name := _full_name(words[0])) not in self._fleet.workers:
            raise ProbeError(f"{name} is not running. Type `workers` to see which are.")
        return name

    def _signal(self, name: str, number: int) -> None:
        # It may have ended just now.
        with suppress(ProcessLookupError):
            os.killpg(self._fleet.workers[name].pid, number)

    def _stop(self, words: list[str]) -> str:
        name = self._running(words)
        self._fleet.workers[name].terminate()
        once = "once you thaw it" if name in self._frozen else "once its running tasks have ended"
        return f"{name} will stop {once}."

    def _kill(self, words: list[str]) -> str:
        self._signal(self._running(words), signal.SIGKILL)
        return ""

    def _freeze(self, words: list[str]) -> str:
        self._signal(name := self._running(words), signal.SIGSTOP)
        self._frozen.add(name)
        return f"{name} is frozen. Its mailbox still gets every command."

    def _thaw(self, words: list[str]) -> str:
        if (name := self._running(words)) not in self._frozen:
            raise ProbeError(f"{name} is not frozen.")
        self._signal(name, signal.SIGCONT)
        self._frozen.discard(name)
        return f"{name} runs again."

    def _send(self, words: list[str]) -> str:
        queue = words.pop() if words and words[-1] in QUEUES else QUEUES[0]
        task, count, *rest = [*words, "1"] if len(words) == 1 else words or ["", ""]
        if task not in TASKS or rest or not (count.isdecimal() and 0 < int(count) <= MAX_TASKS):
            raise ProbeError(
                f"Name a task (short, slow or failing), then a count from 1 to {MAX_TASKS:,}. "
                "Example: send slow 3"
            )
        app = self._fleet.app
        ids = [
            app.send_task(task, queue=self._fleet.venue.queue(queue)).id for _ in range(int(count))
        ]
        return f"Sent {counted(len(ids), f'{task} task')}. The last has the id {ids[-1]}"

    def _list(self, _: list[str]) -> str:
        lines = (
            " ".join([name, *self._flags[name], *(["(frozen)"] if name in self._frozen else [])])
            for name in sorted(self._fleet.workers)
        )
        return "\n".join(lines) or "No worker is running. Type `add` to start one."

    def _end(self, _: list[str]) -> str:
        self._quit()
        return ""

"""The arguments that tell what a command asked for."""

import json
import re

from ...events import Command
from ...protocol import values
from ...protocol.methods import REVOKES_BY_ID
from ...protocol.secrets import MASK
from ...protocol.text import counted

# How masking marks the end of a list that it cut.
_MORE = re.compile(r"<(\d+) more>")
_SHOWN_IDS = 2


def task_ids(command: Command) -> tuple[tuple[str, ...], int]:
    """The ids that a revoke names, and how many more were not kept.

    An old recording has them only in the arguments, which were cut to size.
    """
    if command.task_ids or command.task_ids_cut or command.method not in REVOKES_BY_ID:
        return command.task_ids, command.task_ids_cut
    arguments = values.table(command.arguments)
    given = arguments.get("task_id")
    if given is None:
        return (), int("..." in arguments)
    kept = []
    cut = 0
    for one in given if isinstance(given, list) else [given]:
        if not isinstance(one, str) or MASK in one or one.endswith("..."):
            cut += 1
        elif more := _MORE.fullmatch(one):
            cut += int(more[1])
        else:
            kept.append(one)
    return tuple(kept), cut


def details(command: Command, first_ids: tuple[str, ...], id_count: int) -> str:
    """Celery sends every parameter, so those that are not set are left out."""
    arguments = dict(values.table(command.arguments))
    is_cut = arguments.pop("...", None)
    words = []
    if id_count:
        arguments.pop("task_id", None)
        words.append(_tasks(first_ids[:_SHOWN_IDS], id_count))
    if command.method != "terminate" and not arguments.get("terminate"):
        arguments.pop("signal", None)
    words += [
        f"{name}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in arguments.items()
        if value is not None and value is not False
    ]
    if is_cut:
        words.append("(its other arguments were cut)")
    return " ".join(words)


def _tasks(shown: tuple[str, ...], count: int) -> str:
    if not shown:
        return counted(count, "task")
    more = f" and {count - len(shown):,} more" if count > len(shown) else ""
    return f"{'task' if count == 1 else 'tasks'} {', '.join(shown)}{more}"

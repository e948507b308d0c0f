"""Sets a lesson up, runs it, and takes everything away again."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from ..errors import ProbeError
from ..files.recording import RecordingOptions
from . import NEED_A_BROKER
from .fleet import Fleet
from .scenes import SCENES
from .stage import Stage
from .venue import open_venue


def teach(
    lesson: str,
    url: str | None,
    recording: RecordingOptions | None,
    strict_mask: bool,
    pause: Callable[[], None],
) -> None:
    if lesson in NEED_A_BROKER and not url:
        raise ProbeError(
            f"the lesson {lesson} needs a real broker, since only that delivers a task again. "
            "Start one with `redis-server` or `docker run --rm -p 127.0.0.1:6379:6379 redis`, "
            "and add: -b redis://localhost"
        )
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="probe-demo-")))
        fleet = Fleet(stack.enter_context(open_venue(url, folder)), folder)
        writer = stack.enter_context(closing(recording.open())) if recording else None
        stack.enter_context(fleet.running())
        stage = Stage(fleet, writer, strict_mask, pause)
        SCENES[lesson](stage)
        stage.finish()

"""Sets a lesson up, runs it, and takes everything away again."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from ..files.recording import RecordingOptions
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
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="probe-demo-")))
        fleet = Fleet(stack.enter_context(open_venue(url, folder)), folder)
        writer = stack.enter_context(closing(recording.open())) if recording else None
        stack.enter_context(fleet.running())
        stage = Stage(fleet, writer, strict_mask, pause)
        SCENES[lesson](stage)
        stage.finish()

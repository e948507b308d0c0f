import contextlib
import os
from pathlib import Path

import pytest


@pytest.fixture
def env(tmp_path):
    (tmp_path / "temp").mkdir()
    return {**os.environ, "TMPDIR": str(tmp_path / "temp")}


def processes(env):
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"TMPDIR={env['TMPDIR']}".encode() in (folder / "environ").read_bytes():
                found.append(folder.name)
    return found

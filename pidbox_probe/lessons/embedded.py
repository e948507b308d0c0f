"""kombu's filesystem transport, less two races that several processes would run into."""

import os
import time
from pathlib import Path
from typing import Any

from kombu.transport import filesystem
from kombu.utils.json import dumps


class Channel(filesystem.Channel):  # type: ignore[misc]
    def _put(self, queue: str, payload: Any, **_: Any) -> None:
        # kombu writes in place, so a reader may take a file that is still empty.
        folder = Path(self.data_folder_out)
        stem = f"{time.time_ns()}_{os.getpid()}"
        draft = folder / stem
        draft.write_text(dumps(payload))
        draft.rename(folder / f"{stem}.{queue}.msg")


class Transport(filesystem.Transport):  # type: ignore[misc]
    Channel = Channel


def settings(folder: Path, exchanges: list[str]) -> dict[str, Any]:
    """Prepares the folder, and returns Celery's settings for it."""
    for name in ("messages", "control", "read"):
        (folder / name).mkdir()
    # Two processes that create an exchange's file at once lose a binding.
    for exchange in exchanges:
        (folder / "control" / f"{exchange}.exchange").write_text("[]")
    return {
        "broker_url": "filesystem://",
        "broker_transport": f"{__name__}:Transport",
        "broker_transport_options": {
            "data_folder_in": str(folder / "messages"),
            "data_folder_out": str(folder / "messages"),
            "control_folder": str(folder / "control"),
            "store_processed": True,
            "processed_folder": str(folder / "read"),
            "polling_interval": 0.01,
        },
    }

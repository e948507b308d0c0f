"""The Celery app of the lessons and of the playground, with its tasks."""

import os
import time
from pathlib import Path
from typing import Any

from celery import Celery

SLOW_S = 60


def forget_other_brokers() -> None:
    """CELERY_BROKER_URL overrides an app's broker, and our workers would discard real tasks."""
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]


def make_app(settings: dict[str, Any], folder: Path) -> Celery:
    forget_other_brokers()
    # With DJANGO_SETTINGS_MODULE set, Celery's fixup would load the user's project.
    app = Celery("lesson", fixups=[])
    app.conf.update(settings)

    def short() -> None:
        time.sleep(0.1)

    def slow(seconds: float = SLOW_S) -> None:
        time.sleep(seconds)

    def failing() -> None:
        raise RuntimeError("this task always fails")

    def hold() -> None:
        while not (folder / "gate").exists():
            time.sleep(0.02)

    for task in (short, slow, failing, hold):
        app.task(name=task.__name__, shared=False)(task)
    return app

"""What points a student's own `celery` and Python at the playground's fleet, and at no other."""

import os
import sys
from pathlib import Path

from ..brokers.settings import AIRFLOW_BROKER_VARIABLE
from ..protocol.text import shell
from .venue import QUEUES, Venue

# A student's own file of this name would come first on the path, so it must be a rare one.
MODULE = "probe_playground"


def prepare(venue: Venue, folder: Path) -> str:
    """Returns the line to paste. Only the folder's owner can read it, so it may hold the URL."""
    (folder / f"{MODULE}.py").write_text(
        "from pathlib import Path\n"
        f"from {__package__}.app import make_app\n"
        f"from {__package__}.guards import empty_only_within\n"
        f"empty_only_within({venue.namespace!r})\n"
        f"app = make_app({venue.settings!r}, Path({str(folder)!r}))\n"
    )
    tools = shell(os.path.dirname(sys.executable))
    (folder / "join").write_text(
        r"""unset $(env | sed -n 's/^\(CELERY_[A-Za-z0-9_]*\)=.*/\1/p')"""
        f" {AIRFLOW_BROKER_VARIABLE} PROBE_MANAGEMENT_URL"
        f'\nexport CELERY_APP={MODULE} PYTHONPATH={shell(str(folder))} PATH={tools}:"$PATH"\n'
        f"export QUEUE={venue.queue(QUEUES[0])}\n"
        "hash -r\n"
    )
    return shell("source", str(folder / "join"))

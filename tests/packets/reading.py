"""Reads made-up captures in this process, which is much faster than running `probe`."""

import json
from itertools import chain

from pidbox_probe.events import Note, Packets
from pidbox_probe.files.capture.decoder import decode
from pidbox_probe.files.inputs import Inputs
from pidbox_probe.pipeline import Pipeline
from pidbox_probe.views.document import document

from ..support.probe import alarms

_TOTALS = ("commands", "deliveries", "discarded", "replies", "bytes", "gaps", "undecoded")
_TRAFFIC = ("broker_bytes", "control_bytes", "publishes", "deliveries", "acks")


class Reading:
    def __init__(self, batches):
        self.events = list(chain.from_iterable(batches))
        result = Pipeline().run([self.events])
        self.report = json.loads(document(result.snapshot, result.findings))
        self.notes = [event.text for event in self.events if isinstance(event, Note)]

    @property
    def packets(self):
        return next(event for event in self.events if isinstance(event, Packets))

    @property
    def totals(self):
        return {key: self.report["totals"][key] for key in _TOTALS}

    @property
    def figures(self):
        """What must not depend on the path that the packets took."""
        traffic = {key: self.report["capture"][key] for key in _TRAFFIC}
        workers = self.report["workers"].values()
        rows = sorted(
            str([row[key] for key in ("received", "handled", "replies")]) for row in workers
        )
        return self.totals, traffic, rows, alarms(self.report), self.report["coverage"]


def read(packets, batch=500):
    return Reading(decode(packets[at : at + batch] for at in range(0, len(packets), batch)))


def read_files(folder, **contents):
    for name, data in contents.items():
        (folder / name).write_bytes(data)
    return Reading(Inputs([str(folder / name) for name in contents]).batches())

"""What release 0.1.0 offered to programs. It wrote the files in frozen/interface-0.1."""

import json
from pathlib import Path

import pytest

import pidbox_probe
from pidbox_probe import cli
from pidbox_probe.files.inputs import Inputs
from pidbox_probe.pipeline import Pipeline
from pidbox_probe.views.metrics import Metrics

from .support.probe import SAMPLES

FROZEN = Path(__file__).parent / "frozen" / "interface-0.1"
NAMES = json.loads((FROZEN / "names.json").read_text())
TROUBLED = FROZEN / "troubled.jsonl"


def kept(new, old):
    """`new`, less the keys that were added since."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: kept(new[key], old[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [kept(*pair) for pair in zip(new, old, strict=True)]
    return new


def frozen_report(story):
    return json.loads((FROZEN / f"{story}.report.json").read_text())


def test_the_stories_raise_all_sixteen_findings():
    reports = map(frozen_report, ("troubled", "deserted"))
    assert len({finding["id"] for report in reports for finding in report["findings"]}) == 16


@pytest.mark.parametrize("story", ["troubled", "deserted"])
def test_a_report_has_every_key_and_value(story, probe):
    old = frozen_report(story)
    new = probe.json("report", FROZEN / f"{story}.jsonl")
    known = {finding["id"] for finding in old["findings"]}
    new["findings"] = [finding for finding in new["findings"] if finding["id"] in known]
    for report in (old, new):
        report["findings"].sort(key=lambda one: (one["id"], one["severity"], one["subject"]))
        # These are sentences for people, and may be reworded.
        for evidence in (one["evidence"] for one in report["findings"]):
            evidence["clues"] = len(evidence.get("clues", ()))
    assert kept(new, old) == old


def test_every_flag():
    for name, flags in NAMES["flags"].items():
        assert {flag for one in cli.probe.commands[name].params for flag in one.opts} >= set(flags)


def test_every_metric_with_its_labels():
    metrics = Metrics()
    metrics.show(Pipeline().run(Inputs([str(TROUBLED)]).batches()), None)
    samples = {one.name: sorted(one.labels) for f in metrics.collect() for one in f.samples}
    assert kept(samples, NAMES["metrics"]) == NAMES["metrics"]


def test_every_column_in_its_place():
    tables = pidbox_probe.load(TROUBLED)
    for name, columns in NAMES["columns"].items():
        assert list(getattr(tables, name))[: len(columns)] == columns


def test_every_key_of_a_json_line(probe):
    printed = [probe("decode", one, "--json").stdout for one in (TROUBLED, SAMPLES / "fanout.pcap")]
    lines = {line["kind"]: line for line in map(json.loads, "".join(printed).splitlines())}
    for kind, keys in NAMES["lines"].items():
        assert lines[kind].keys() >= set(keys)

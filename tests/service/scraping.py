"""Reads a running probe's metrics and log."""

import re
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from ..support.waiting import until


class Service:
    def __init__(self, probe, *arguments, **options):
        self.run = probe.start(*arguments, "--metrics", 0, **options).wait_for("/metrics")
        self.url = re.search(r"http://\S+/metrics", self.run.err)[0]
        until(lambda: self.value("pidbox_updated_timestamp_seconds"), "the first figures")

    def samples(self, name=None):
        assert self.run.process.poll() is None, self.run.err
        with urllib.request.urlopen(self.url, timeout=30) as response:
            families = text_string_to_metric_families(response.read().decode())
        return [one for family in families for one in family.samples if name in (None, one.name)]

    def value(self, name):
        return next((one.value for one in self.samples(name)), None)

    def alarms(self):
        active = (one.labels for one in self.samples("pidbox_finding_active") if one.value)
        return {(one["id"], one["subject"]) for one in active if one["severity"] != "info"}

    def logged(self, id):
        """What was said of the findings with this id, and of which subject."""
        return re.findall(rf"(raised|changed|cleared) \w+: {id} \((.*?)\)", self.run.err)

    def wait_for_refreshes(self, count):
        name = "pidbox_updated_timestamp_seconds"
        for _ in range(count):
            before = self.value(name)
            until(lambda before=before: self.value(name) != before, "newer figures")

"""Every query of the dashboard, on a real Prometheus that scrapes the service."""

import json
import math
import re
import urllib.parse
import urllib.request
from functools import partial

import pytest

from ..support.brokers import kill_group, spawn
from ..support.probe import ROOT
from ..support.serving import Served
from ..support.waiting import free_port, program, until

DASHBOARD = json.loads((ROOT / "deploy" / "dashboard.json").read_text())


class Prometheus:
    def __init__(self, folder, services):
        targets = [urllib.parse.urlsplit(service.url).netloc for service in services]
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(ROOT / "deploy" / "alerts.yml")],
            "scrape_configs": [
                {"job_name": "pidbox-probe", "static_configs": [{"targets": targets}]}
            ],
        }
        # JSON is YAML too.
        (folder / "prometheus.yml").write_text(json.dumps(settings))
        self.port = free_port()
        command = [
            program("prometheus"),
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={folder}/tsdb",
            f"--web.listen-address=127.0.0.1:{self.port}",
        ]
        self._log = folder / "prometheus.log"
        self.process = spawn(command, self._log)

    def wait_until_ready(self):
        until(lambda: "ready to receive" in self._log.read_text(), "Prometheus")

    def query(self, expression):
        asked = urllib.parse.urlencode({"query": expression})
        url = f"http://127.0.0.1:{self.port}/api/v1/query?{asked}"
        with urllib.request.urlopen(url, timeout=30) as response:
            rows = json.load(response)["data"]["result"]
        return [(row["metric"], float(row["value"][1])) for row in rows]


def filled(text, variables):
    return re.sub(r"\$(\w+)", lambda match: variables[match[1]], text)


@pytest.mark.full
def test_every_query_has_an_answer(redis, new_fleet, probe, tmp_path, request):
    fleet = new_fleet(redis.url).start()
    served = Served(probe, "-b", redis.url, "--monitor", "--watch", 1)
    served.wait_for_visits()
    fleet.call("ping", "w@typo", timeout=0.5)
    prometheus = Prometheus(tmp_path, [served])
    request.addfinalizer(partial(kill_group, prometheus.process))
    prometheus.wait_until_ready()
    until(lambda: prometheus.query("pidbox_info"), "a scrape")

    variables = {"__rate_interval": "20s"}
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        values = {labels[label] for labels, _ in prometheus.query(filled(series, variables))}
        variables[variable["name"]] = "|".join(values)
    assert variables["broker"] == f"127.0.0.1:{redis.port}"

    def answer(expression):
        rows = prometheus.query(filled(expression, variables))
        return [(labels, value) for labels, value in rows if not math.isnan(value)]

    answers = {}
    for panel in DASHBOARD["panels"]:
        for target in panel.get("targets", ()):
            answers[panel["title"]] = until(partial(answer, target["expr"]), target["expr"])
    first_queries = {
        panel["title"]: panel["targets"][0]["expr"]
        for panel in DASHBOARD["panels"]
        if "targets" in panel
    }
    assert answer(first_queries["Workers"]) == [({}, len(fleet.workers))]
    assert answers["Errors"] == [({}, 0)]
    assert "w@typo" in {labels["subject"] for labels, _ in answer(first_queries["Active findings"])}
    assert prometheus.query('ALERTS{alertname="PidboxWarning", subject="w@typo"}')

    def gossip_per_s():
        rows = answer(first_queries["Messages per second, by cause"])
        return {labels["cause"]: value for labels, value in rows}.get("gossip")

    # Three workers each get three heartbeats every 2 s.
    until(lambda: gossip_per_s() == pytest.approx(4.5, rel=0.2), "the rate of gossip")

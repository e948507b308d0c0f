import re
import subprocess
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from pidbox_probe.views.metrics import Metrics

from ..support import raw
from ..support.made import command, tally
from ..support.probe import ROOT
from ..support.waiting import program, until

RULES = ROOT / "docs" / "alerts.yml"


def test_the_metrics_equal_the_workers_counts_and_pass_promtool(vhost, new_fleet, probe):
    vhost.trace()
    fleet = new_fleet(vhost.url).start()
    tap = probe.listen(vhost.url, "--metrics", 0)
    url = re.search(r"http://127\.0\.0\.1:\d+/metrics", tap.err)[0]
    fleet.story()
    with raw.publisher(vhost) as publish:
        publish(raw.body('odd"\\\nname', "celery@none"))
    fleet.wait_received(10)

    def scrape():
        with urllib.request.urlopen(url, timeout=30) as response:
            text = response.read().decode()
        return "odd" in text and text

    text = until(scrape, "the last command")
    subprocess.run([program("promtool"), "check", "metrics"], input=text, text=True, check=True)
    families = list(text_string_to_metric_families(text))
    samples = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    for name, row in fleet.truth().items():
        assert {word: samples[f"pidbox_worker_{word}_total", name] for word in row} == row
    assert samples["pidbox_commands_total", "ping"] == 6
    assert (
        samples["pidbox_coverage", "observed", "deliveries"],
        samples["pidbox_gaps_total",],
    ) == (1, 0)

    subprocess.run([program("promtool"), "check", "rules", RULES], check=True)
    assert set(re.findall(r"pidbox_\w+", RULES.read_text())) <= {key[0] for key in samples}
    assert "cannot serve" in probe.refuses(
        "listen", "-b", vhost.url, "--metrics", url.split("/")[2]
    )


def test_labels_are_bounded_and_nothing_is_lost():
    metrics = Metrics()
    metrics.show(tally([command(1, f"m{n}", routed=(f"w@{n}",)) for n in range(3000)]), None)
    families = {family.name: family.samples for family in metrics.collect()}
    for name, limit in (("pidbox_commands", 101), ("pidbox_worker_received", 501)):
        assert (len(families[name]), sum(sample.value for sample in families[name])) == (
            limit,
            3000,
        )

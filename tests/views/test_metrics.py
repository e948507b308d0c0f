import re
import subprocess
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from pidbox_probe.pipeline import Pipeline
from pidbox_probe.views.metrics import Metrics

from ..support import raw
from ..support.made import command, pods, run, watch
from ..support.probe import ROOT
from ..support.waiting import program, until

RULES = ROOT / "deploy" / "alerts.yml"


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
    metrics.show(run([command(1, f"m{n}", routed=(f"w@{n}",)) for n in range(3000)]), None)
    families = {family.name: family.samples for family in metrics.collect()}
    for name, limit in (("pidbox_commands", 101), ("pidbox_worker_received", 501)):
        assert (len(families[name]), sum(sample.value for sample in families[name])) == (
            limit,
            3000,
        )


def values(metrics, name):
    [family] = [one for one in metrics.collect() if one.name == name]
    return {next(iter(sample.labels.values())): sample.value for sample in family.samples}


def test_pods_that_have_gone_give_up_their_labels_and_no_counter_jumps():
    metrics, pipeline = Metrics(), Pipeline()
    events = list(watch(pods(1200), until=0, coverage=("inferred", "partial")))
    before = {}
    for at in range(0, len(events), 500):
        pipeline.feed(events[at : at + 500])
        metrics.show(pipeline.result(), None)
        now = values(metrics, "pidbox_worker_received")
        assert all(now[name] >= value for name, value in before.items() if name in now)
        before = now
    assert "w@pod-1199" in now and "w@pod-0" not in now and "(other)" not in now
    assert len(now) < 400


def test_one_command_of_unknown_reach_does_not_blank_the_counters():
    metrics = Metrics()
    traced = [command(70 + n, to=["w@a"]) for n in range(20)]
    metrics.show(run([command(1, source="fanout"), *traced]), None)
    assert values(metrics, "pidbox_deliveries") == {"ping": 60}
    assert values(metrics, "pidbox_discarded") == {"ping": 40}
    assert values(metrics, "pidbox_commands_unknown") == {"ping": 1}
    assert values(metrics, "pidbox_worker_handled")["w@a"] == 20

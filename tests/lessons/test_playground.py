"""The playground as a student uses it, with each exercise of docs/teaching.md."""

import json
import os
import re
import signal
import subprocess
import time
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from ..support.brokers import everything_on
from ..support.marks import only_in_full
from ..support.probe import ROOT
from ..support.waiting import until
from .conftest import processes

TEACHING = (ROOT / "docs" / "teaching.md").read_text()
EXERCISES = dict(re.findall(r"^### (\d)\..*?```text\n(.*?)```", TEACHING, re.DOTALL | re.MULTILINE))
# What the playground says once a command has taken effect.
DONE = {
    "add": "is ready",
    "stop": "has stopped",
    "kill": "was killed",
    "freeze": "is frozen",
    "thaw": "runs again",
    "send": "Sent ",
}


class Playground:
    def __init__(self, probe, environment, *flags):
        self._environment = environment
        self.run = probe.start(
            "demo", "--play", "--http", 0, *flags, env=environment, stdin=subprocess.PIPE
        ).wait_for("Ready.", where="out")
        self.url = re.search(r"http://\S+", self.run.out)[0]
        self._join = re.search(r"source .*", self.run.out)[0]

    def type(self, line, said=None):
        said = said or DONE[line.split()[0]]
        times = self.run.out.count(said) + 1
        self.run.process.stdin.write(f"{line}\n".encode())
        self.run.process.stdin.flush()
        self.run.wait_for(said, times, where="out")

    def shell(self, line):
        """The machine may be slow, so a worker that can answer gets more time."""
        is_answered = "inspect" in line and "-d celery@bet" not in line
        line += " --timeout 4" * is_answered
        command = ["bash", "-c", f"{self._join} && {line}"]
        done = subprocess.run(command, env=self._environment, capture_output=True, text=True)
        return done.stdout + done.stderr

    def do(self, number):
        """Returns what the second terminal printed."""
        printed = []
        for line in EXERCISES[number].splitlines():
            if line.startswith("$"):
                printed.append(self.shell(line[2:]))
            else:
                self.type(line[2:])
        return printed

    def page(self, query=""):
        with urlopen(self.url + query, timeout=60) as answer:
            return answer.read().decode()

    def fates(self, method):
        """Of each such call, oldest first: its deliveries, its answers and its discards."""
        data = re.search(r'id="data">(.*?)</script>', self.page(f"?own=no&search={method}"))[1]
        rows = json.loads(data)["calls"]["rows"][::-1]
        return [(row["deliveries"], row["answers"], row["discarded"]) for row in rows]

    def findings(self):
        try:
            listed = json.loads(self.page("api/findings"))
        except HTTPError as refusal:
            # For a moment after the start, the index is still catching up.
            refusal.close()
            assert refusal.code == 503
            return set()
        return {(one["id"], one["subject"]) for one in listed}


@pytest.fixture
def playground(probe, env, request):
    """With the flags that the exercise names, if it is for one."""
    number = request.node.name.removeprefix("test_exercise_")
    start = re.search(rf"^### {number}\..*\n\nStart with `probe demo --play(.*?)`", TEACHING, re.M)
    one = Playground(probe, env, *(start[1].split() if start else ()))
    yield one
    one.run.process.stdin.write(b"quit\n")
    one.run.process.stdin.close()
    one.run.end(None)
    assert (processes(env), os.listdir(env["TMPDIR"])) == ([], [])


def test_every_exercise_has_a_test_and_an_answer():
    assert list(EXERCISES) == re.findall(r"^(\d)\. ", TEACHING.partition("## Answers")[2], re.M)
    assert [n for n in EXERCISES if f"test_exercise_{n}" not in globals()] == []


def test_exercise_1(playground):
    assert ["pong" in out for out in playground.do("1")] == [True, True]
    until(lambda: playground.fates("ping") == [(3, 1, 2), (4, 1, 3)], "both pings")


def test_exercise_2(playground):
    assert ["No nodes replied" in out for out in playground.do("2")] == [True, True]
    until(lambda: playground.fates("ping") == [(3, 1, 2), (3, 0, 3)], "the late reply")
    causes = {("late-reply", "celery@beta"), ("unknown-destination", "celery@betta")}
    until(lambda: playground.findings() >= causes, "both causes")


@pytest.mark.full
def test_exercise_3(playground):
    [reserved] = playground.do("3")
    held = {part.split(":")[0].strip(): part.count("'id':") for part in reserved.split("->")[1:]}
    assert held == {"celery@alpha": 4, "celery@delta": 0}
    assert (
        re.findall(r"(celery@\w+): slow \w+ started", playground.run.out)[:2]
        == ["celery@alpha"] * 2
    )


@pytest.mark.full
def test_exercise_4(playground):
    _, ping, queues = playground.do("4")
    until(lambda: ">none<" in playground.page(), "the page to show that it has no queue")
    assert "pong" in ping and "- empty -" in queues and ": short" not in playground.run.out
    playground.shell("celery control add_consumer $QUEUE")
    playground.run.wait_for("finished", where="out")


@pytest.mark.full
def test_exercise_5(playground):
    _, revoked = playground.do("5")
    knows = {part.split(":")[0].strip(): "my-task" in part for part in revoked.split("->")[1:]}
    assert [name for name, does in knows.items() if not does] == ["celery@epsilon"]
    assert len(knows) == 5
    until(lambda: ("lost-revoke", "celery@epsilon") in playground.findings(), "the finding")


@pytest.mark.full
def test_the_other_commands_and_mistakes(playground):
    for line, said in {
        "dance": "no command 'dance'",
        "celery inspect ping": "second terminal",
        "add 'x": "No closing quotation",
        "add bob": "one of these",
        "add alpha": "is already running",
        "add --detach": "would outlive",
        "add gamma2 -E": "one of these",
        "add -En zz": "Leave out -n",
        "add -E delta": "The name comes first",
        "add --no-such-flag": "No such option",
        "add -P nonsense": "could not start",
        "add -Q celery": "queues are tasks and other",
        "kill mu": "is not running",
        "> thaw alpha": "is not frozen",
        "add --help": "any of Celery",
        "send slow -1": "1 to 1,000",
        "send": "1 to 1,000",
        "send failing": "failed",
    }.items():
        playground.type(line, said)
    playground.type("send short 2 other")
    playground.type("add delta --queues=other -P prefork")
    until(
        lambda: len(re.findall(r"delta: short \w+ finished", playground.run.out)) == 2, "the tasks"
    )
    playground.type("stop gamma")
    playground.type("freeze beta")
    playground.shell("celery inspect ping -d celery@beta")
    until(
        lambda: ">stopped<" in playground.page() and ">no heartbeat<" in playground.page(), "both"
    )
    assert "no mailbox in this namespace" not in playground.page()
    playground.type("thaw beta")
    playground.type("kill alpha")
    until(lambda: "celery@alpha died or froze" in playground.page(), "the page")
    assert "celery@beta" in playground.shell(
        "python -c 'from probe_playground import app; print(app.control.ping(timeout=4))'"
    )


@pytest.mark.full
def test_on_a_shared_broker_it_shows_everything_and_reaches_no_other_fleet(
    broker, new_fleet, probe, env
):
    other = new_fleet(broker.url).start("celery@alpha")
    other.hold(2, queue="orders")

    before = everything_on(broker)
    variables = dict.fromkeys(("CELERY_BROKER_URL", "CELERY_BROKER"), broker.url)
    playground = Playground(probe, env | variables, "-b", broker.url, "--workers", 2)
    assert "pong" in playground.shell("celery inspect ping -d celery@alpha")
    until(lambda: playground.fates("ping") == [(2, 1, 1)], "the ping")
    playground.shell("celery control add_consumer orders")
    playground.shell("celery purge -f -Q orders")
    playground.type("send short 3 other")
    until(lambda: any(id == "unconsumed-queue" for id, _ in playground.findings()), "the finding")
    assert "Queues now" in playground.page()
    assert not {id for id, _ in playground.findings()} & {"duplicate-node-name", "silent-worker"}
    assert "2 of 2 known workers answered" in playground.shell("probe doctor -A probe_playground")
    playground.run.end().process.stdin.close()
    until(lambda: everything_on(broker) == before, "its names to go", timeout=10)
    assert other.truth()["celery@alpha"]["received"] == 0 and broker.ready("orders") == 2
    assert os.listdir(env["TMPDIR"]) == []


@pytest.mark.full
def test_the_page_does_not_judge_another_fleets_default_queue(broker, new_fleet, probe, env):
    new_fleet(broker.url).hold(3)
    before = everything_on(broker)
    playground = Playground(probe, env, "-b", broker.url, "--workers", 1)
    playground.type("send short 3 other")
    until(lambda: any(id == "unconsumed-queue" for id, _ in playground.findings()), "the finding")
    assert ("unconsumed-queue", "celery") not in playground.findings()

    # An impatient student's Ctrl-C, again and again, must not cut the clean-up short.
    process = playground.run.process
    process.send_signal(signal.SIGINT)
    until(lambda: len(processes(env)) <= 1, "the workers to end")
    while process.poll() is None:
        process.send_signal(signal.SIGINT)
        time.sleep(0.002)
    process.stdin.close()
    until(lambda: everything_on(broker) == before, "its names to go", timeout=10)
    assert os.listdir(env["TMPDIR"]) == []


@pytest.mark.full
def test_a_killed_workers_prefetched_tasks_go_to_another(playground):
    for line in ("stop beta", "stop gamma", "send slow 3", "add delta", "kill alpha"):
        playground.type(line)
    until(lambda: re.search(r"delta: slow \w+ started", playground.run.out), "the third task")
    started = re.findall(r"slow (\w+) started", playground.run.out)
    assert len(started) == len(set(started)) == 3


@pytest.mark.parametrize("number", [signal.SIGKILL, *only_in_full(signal.SIGTERM, signal.SIGHUP)])
def test_not_even_a_frozen_worker_outlives_it(number, probe, env):
    playground = Playground(probe, env, "--workers", 1)
    playground.type("add -P prefork")
    playground.type("freeze beta")
    playground.run.end(number, status=-number if number == signal.SIGKILL else 0)
    playground.run.process.stdin.close()
    until(lambda: not processes(env), "every process to end")
    assert number == signal.SIGKILL or os.listdir(env["TMPDIR"]) == []


def test_flags_that_do_not_go_together(probe):
    assert "needs --play" in probe.refuses("demo", "--workers", 2)
    assert "stuck cannot go with --play" in probe.refuses("demo", "stuck", "--play")

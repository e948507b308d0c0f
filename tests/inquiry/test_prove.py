import threading

import pytest

from ..support.fleet import ALPHA, BETA, NAMES
from ..support.marks import celery_versions
from .rights import least


@celery_versions
def test_it_is_exact_while_tasks_run(broker, version, new_fleet, probe):
    fleet = new_fleet(broker.url, version).start(pool="prefork")
    with fleet.client() as app:
        for _ in range(300):
            app.send_task("nap", [0.05])
    proof = probe.json("prove", "-b", least(broker, "prove"), "-d", BETA, "--count", 7)

    workers = {name: {"received": 7, "addressed": name == BETA} for name in NAMES}
    assert proof.items() >= {"sent": 7, "destination": BETA, "workers": workers}.items()
    # The seven, a roll call, and a ping before and after.
    fleet.wait_received(10)
    truth = {name: (row["received"], row["handled"]) for name, row in fleet.truth().items()}
    assert truth == {name: (10, 10 if name == BETA else 3) for name in NAMES}
    assert all(worker.counts()["started"] for worker in fleet.workers.values())


@pytest.mark.parametrize("pause_s", [0.0, 0.02])
def test_other_clients_are_accounted_for_or_named(broker, pause_s, new_fleet, probe):
    fleet, done = new_fleet(broker.url).start(), threading.Event()

    def chatter():
        with fleet.client() as app:
            while not done.wait(pause_s or 0.002):
                app.control.broadcast("ping", destination=[ALPHA])

    (thread := threading.Thread(target=chatter)).start()
    run = probe.start("prove", "-b", broker.url)
    status = run.process.wait(100)
    done.set()
    thread.join()
    rows = [line.split()[-1] for line in run.out.splitlines() if line.startswith(NAMES)]
    assert (status, rows, "inconclusive" in run.out) in (
        (0, ["5"] * 3, False),
        (1, ["?"] * 3, True),
    )


def test_it_needs_two_workers_and_a_known_destination(redis, new_fleet, probe):
    fleet = new_fleet(redis.url).start(ALPHA)
    assert "needs two workers" in probe("prove", "-b", redis.url, "-t", 1, status=1).stdout
    fleet.start(BETA)
    assert (
        "celery@x did not answer"
        in probe("prove", "-b", redis.url, "-d", "celery@x", status=1).stdout
    )

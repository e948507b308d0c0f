"""`doctor --task`, against tasks whose place is known."""

import json
import time

import pytest

from ..support.waiting import until
from .outages import send, start, wait_unacked
from .staging import full, node

SECRET = "PLANTED-argument"


def finder(probe, broker, *flags, **options):
    def find(task_id):
        done = probe("doctor", "-b", broker.url, "--task", task_id, "--json", *flags, **options)
        assert SECRET not in done.stdout
        return json.loads(done.stdout)["task"]

    return find


def having(task, **wanted):
    assert {key: task[key] for key in wanted} == wanted
    return task


def test_a_queued_task_has_its_position(redis, new_fleet, probe):
    fleet = new_fleet(redis.url)
    low = send(fleet, "nap", SECRET, count=30, priority=9)
    send(fleet, "nap", SECRET, count=1200)
    task = finder(probe, redis)(low[6])
    having(task, state="queued", queue="celery", position=1207, worker=None, name="nap")


@full
def test_each_place_on_redis(redis, new_fleet, probe):
    fleet = start(new_fleet(redis.url), "killed", queue="lost")
    [stranded] = send(fleet, "nap", 0, countdown=900, queue="lost")
    wait_unacked(redis, 1)
    fleet.workers[node("killed")].kill()
    start(fleet, "a")
    sent_t = time.time()
    [scheduled] = send(fleet, "nap", 0, countdown=900)
    running, held, *_, revoked = send(fleet, "hold", "never", SECRET, count=9)
    fleet.call("revoke", node("a"), arguments={"task_id": revoked})
    wait_unacked(redis, 6)
    find = finder(probe, redis)

    task = having(find(running), state="running", worker=node("a"), queue="celery", name="hold")
    assert task["since"] == pytest.approx(sent_t, abs=10)
    having(find(held), state="held", unacked_state="pool-full", redelivered=False)
    assert having(find(scheduled), state="scheduled")["eta"] == pytest.approx(sent_t + 900, abs=10)
    assert having(find(stranded), state="stranded", queue="lost", worker=None)["returns"] > sent_t
    having(find(revoked), state="revoked", position=4)
    missing = having(find("made-up"), state="not-found", revoked=False)
    assert "the unacked tasks" in missing["searched"]
    assert missing["not_searched"] == ["the result backend, since that needs -A"]
    for task_id in (running, held, stranded, "made-up"):
        print(probe("doctor", "-b", redis.url, "--task", task_id).stdout[:500])


@full
def test_on_rabbitmq_a_queue_cannot_be_searched(vhost, new_fleet, probe):
    fleet = start(new_fleet(vhost.url), "a", "b")
    ids = send(fleet, "hold", "never", SECRET, count=20)
    until(lambda: vhost.ready("celery") == 10, "both workers to fill up")
    fleet.forget()
    having(finder(probe, vhost)(ids[0]), state="running")
    # Only one worker got the question about revokes.
    assert len({row["received"] for row in fleet.truth().values()}) == 2

    task = having(finder(probe, vhost)(ids[5]), state="not-found")
    assert "RabbitMQ cannot list the messages" in task["not_searched"][0]
    assert having(finder(probe, vhost, "--ask-reserved")(ids[5]), state="held")["worker"]


@full
def test_the_stored_state_and_never_the_result(redis, new_fleet, probe):
    options = {"result_backend_transport_options": {"global_keyprefix": "shop"}}
    fleet = start(
        new_fleet(redis.url, fleet_outages=True, result_backend=redis.url, **options), "a"
    )
    [failed] = send(fleet, "failing", SECRET)
    until(lambda: redis.client.keys(f"*{failed}"), "its result")
    find = finder(probe, redis, "-A", "fleet_app", env=fleet.env())
    having(find(failed), state="finished", stored_state="FAILURE")
    assert "the result backend" in having(find("made-up"), state="not-found")["searched"]

    for setting, why in (("result_backend", "rpc://"), ("result_serializer", "pickle")):
        task = finder(probe, redis, "-A", "fleet_app", env=fleet.env(**{setting: why}))(failed)
        assert task["stored_state"] is None and "result backend" in task["not_searched"][-1]


def test_a_user_who_may_not_read_a_list_is_told(redis, new_fleet, probe):
    [task_id] = send(new_fleet(redis.url), "nap", 0)
    report = probe.doctor(redis.user("~* &* +@all -lrange"), "--task", task_id)
    assert "+lrange" in having(report["task"], state="not-found")["not_searched"][0]

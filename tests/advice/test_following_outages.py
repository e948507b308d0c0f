"""Follows the remedy of each ordinary outage on real workers, as test_following_faults.py does."""

import socket

import pytest

from ..inquiry.outages import send, timeout_of, wait_unacked
from ..support.waiting import until
from .test_following_faults import ILL, WELL, check_cured, remedy

pytestmark = pytest.mark.full


def test_stranded_tasks_come_back_by_themselves(redis, new_operator, probe):
    operator = new_operator(redis, task_acks_late=True)
    operator.start(ILL)
    operator.send(3, seconds=3)
    wait_unacked(redis, 3)
    operator.fleet.workers[ILL].kill()
    operator.forget(ILL)
    operator.start(WELL)
    said = remedy(probe.doctor(redis.url), "stranded-tasks")
    operator.follow(said, "Keep a worker of this queue running", "Do not delete")
    # Stands for the hour.
    operator.restart(WELL, **timeout_of(8))
    operator.check_no_harm()
    operator.restart(WELL, **timeout_of(3600))
    check_cured(operator, probe)


def test_a_longer_visibility_timeout(redis, new_operator, probe):
    operator = new_operator(redis)
    operator.start(ILL, **timeout_of(10))
    operator.send(1, countdown=40)
    wait_unacked(redis, 1)
    said = remedy(probe.doctor(redis.url), "repeated-task")
    operator.follow(said, "visibility_timeout above the longest time", "every worker")
    operator.restart(ILL, **timeout_of(600))
    check_cured(operator, probe)
    assert sum(one.counts()["ended:task-0"] for one in operator.fleet.started) == 1


def test_a_poison_task_is_revoked(broker, new_operator, probe):
    operator = new_operator(broker, fleet_outages=True)
    operator.start(ILL)
    [task_id] = send(operator.fleet, "poison", 1)
    operator.fleet.wait_for(ILL, "started", 2)
    operator.follow(remedy(probe.doctor(broker.url), "repeated-task"), task_id, "Revoke that id")
    operator.fleet.call("revoke", arguments={"task_id": task_id})
    check_cured(operator, probe)


def test_new_code_for_a_worker_that_lacks_a_task(broker, new_operator, probe):
    operator = new_operator(broker)
    operator.start(ILL)
    operator.start(WELL, fleet_renders=True)
    operator.follow(remedy(probe.doctor(broker.url), "unregistered-task"), "only when every worker")
    operator.restart(ILL, fleet_renders=True)
    operator.send(10, task="render")
    check_cured(operator, probe)


def test_another_worker_beside_a_pool_that_hangs(broker, new_operator, probe):
    operator = new_operator(broker)
    operator.start(ILL)
    operator.fleet.hold(1)
    labels = operator.send(12)
    operator.fleet.wait_for(ILL, "taken", 5)
    said = remedy(probe.doctor(broker.url, "--stuck-after", 3), "full-pool")
    operator.follow(said, "Find what the running tasks wait for", "start another worker")
    operator.start(WELL)
    until(lambda: operator.ended().issuperset(labels[4:]), "those in the queue to run")
    operator.fleet.gate.touch()
    check_cured(operator, probe)


def test_more_memory_for_a_full_redis(redis, new_operator, probe):
    operator = new_operator(redis)
    operator.send(3)
    redis.client.config_set("maxmemory", redis.client.info()["used_memory"] // 2)
    operator.follow(remedy(probe.doctor(redis.url), "broker-limit"), "Raise its maxmemory")
    redis.client.config_set("maxmemory", "200mb")
    operator.start(WELL)
    check_cured(operator, probe)


def test_no_eviction_for_a_redis_with_room(new_redis, new_operator, probe):
    redis = new_redis("maxmemory 200mb", "maxmemory-policy allkeys-lru")
    operator = new_operator(redis)
    operator.start(WELL)
    said = remedy(probe.doctor(redis.url), "broker-limit")
    operator.follow(said, "noeviction", "only if it has room to spare")
    redis.client.config_set("maxmemory-policy", "noeviction")
    check_cured(operator, probe)


def test_a_replica_with_no_master_left_is_promoted(redis, new_operator, probe):
    operator = new_operator(redis)
    operator.send(3)
    with socket.create_server(("127.0.0.1", 0)) as master:
        redis.client.replicaof(*master.getsockname())
        said = remedy(probe.doctor(redis.url), "broker-refusal")
    operator.follow(said, "restart the workers", "only if no master is left")
    redis.client.replicaof("no", "one")
    operator.start(WELL)
    check_cured(operator, probe)

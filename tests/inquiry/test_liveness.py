"""Healthy workers that look stuck get twenty liveness checks each, and none exits with status 1."""

import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from ..support.probe import PROBE
from ..support.waiting import until
from .staging import is_redis

pytestmark = pytest.mark.full

CHECKS = 20
AT_ONCE = 5
WORKER = "celery@host"
QUEUE = "celery"
PASSED, COULD_NOT_ASK = 0, 2
MAILBOXES = "_kombu.binding.celery.pidbox"

each_rabbit = pytest.mark.parametrize("vhost", ["3", "4"], indirect=True)
each_broker = pytest.mark.parametrize(
    "broker", ["rabbitmq-3", "rabbitmq-4", "redis"], indirect=True
)


@pytest.fixture
def broker(request, rabbitmq):
    if request.param == "redis":
        return request.getfixturevalue("redis")
    vhost = rabbitmq(request.param[-1]).vhost()
    request.addfinalizer(vhost.remove)
    return vhost


@pytest.fixture
def start(new_fleet):
    """One prefork worker with one slot. Returns its fleet, and the worker."""

    def start(url, *flags, version="newest", pool="prefork", mingle=False, **settings):
        fleet = new_fleet(url, version, imports=["liveness_app"], **settings)
        fleet.start(WORKER, pool=pool, flags=flags, mingle=mingle)
        return fleet, fleet.workers[WORKER]

    return start


def assert_never_fails(url, is_staged, flags=("--consuming",), worker=WORKER, allowed=(PASSED,)):
    """`is_staged` must hold before and after each check."""
    turn = threading.Lock()

    def assert_staged():
        with turn:
            assert is_staged(), "the set-up did not last"

    def check(_):
        assert_staged()
        command = [*PROBE, "ping", worker, "-b", url, *flags]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert_staged()
        assert "Traceback" not in done.stderr, done.stderr
        return done.returncode, done.stdout + done.stderr

    with ThreadPoolExecutor(AT_ONCE) as threads:
        results = list(threads.map(check, range(CHECKS)))
    statuses = Counter(status for status, _ in results)
    print(f"statuses {dict(statuses)}:", dict(results))
    assert statuses.keys() <= set(allowed), (statuses, dict(results))


@contextmanager
def repeating(step, pause_s):
    is_over = threading.Event()

    def repeat():
        while not is_over.wait(pause_s):
            step()

    with ThreadPoolExecutor(1) as threads:
        loop = threads.submit(repeat)
        try:
            yield
        finally:
            is_over.set()
        loop.result()


def send(fleet, task, count, *args):
    with fleet.client() as app:
        for _ in range(count):
            app.send_task(task, args)


def assert_runs_a_task(fleet, worker):
    started = worker.counts()["started"]
    fleet.nap(1)
    until(lambda: worker.counts()["started"] > started, "the worker to run a task")


def consumers(vhost):
    with vhost.channel() as channel:
        return channel.queue_declare(QUEUE, passive=True).consumer_count


def queue_with(**arguments):
    named = {f"x-{name.replace('_', '-')}": value for name, value in arguments.items()}
    return {QUEUE: {"queue_arguments": named}}


@pytest.fixture(params=["imitated", "celery-batches"])
def start_batches(request, start):
    is_real = request.param == "celery-batches"
    if is_real:
        pytest.importorskip("celery_batches", reason="pip install --no-deps celery-batches")
    return lambda url, **batches: start(
        url, fleet_batch_task=batches, fleet_has_celery_batches=is_real
    )


@each_broker
def test_batches_that_flow(broker, start_batches):
    fleet, worker = start_batches(broker.url, flush_every=2, is_long=False)
    send(fleet, "batched", 2000)
    before = until(lambda: worker.counts()["batch"], "a batch")
    assert_never_fails(broker.url, lambda: broker.ready(QUEUE))
    assert worker.counts()["batch"] > before


@each_broker
def test_a_long_batch(broker, start_batches):
    fleet, worker = start_batches(broker.url, flush_every=2, is_long=True)
    send(fleet, "batched", 20)
    fleet.wait_for(WORKER, "batch", 1)
    assert_never_fails(broker.url, lambda: broker.ready(QUEUE) and worker.counts()["batch"] == 1)
    fleet.gate.touch()
    fleet.wait_for(WORKER, "batch", 10)


@each_broker
def test_a_worker_at_its_limit_of_tasks_with_an_eta(broker, start):
    # The limit equals the usual prefetch, so nothing in `stats` shows that it holds such tasks.
    fleet, worker = start(broker.url, worker_eta_task_limit=4)
    fleet.nap(10, countdown=900)
    fleet.wait_for(WORKER, "taken", 4)
    assert_never_fails(broker.url, lambda: broker.ready(QUEUE) == 6)
    assert (worker.counts()["taken"], worker.counts()["started"]) == (4, 0)


@each_broker
def test_a_new_child_for_each_task(broker, start):
    fleet, worker = start(broker.url, "--max-tasks-per-child", 1)
    fleet.nap(2000, 0.1)
    before = until(lambda: worker.counts()["child_ending"], "a child to end")
    assert_never_fails(broker.url, lambda: broker.ready(QUEUE))
    fleet.wait_for(WORKER, "child_ending", before + 2)


@each_broker
def test_a_child_that_is_slow_to_end(broker, start):
    fleet, worker = start(broker.url, "--max-tasks-per-child", 1, fleet_child_ends_slowly=True)
    fleet.nap(10)
    fleet.wait_for(WORKER, "child_ending", 1)
    assert_never_fails(broker.url, lambda: broker.ready(QUEUE) and worker.counts()["started"] == 1)
    fleet.gate.touch()
    fleet.wait_for(WORKER, "started", 3)


@contextmanager
def suspended_queue(vhost):
    """Holds up the quorum queue's own process, as a slow disk does."""

    def tell(verb):
        vhost.server.ctl(
            "eval",
            f'{{ok, Q}} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"{vhost.name}">>, queue, '
            f'<<"{QUEUE}">>)), rabbit_quorum_queue = amqqueue:get_type(Q), '
            f"ok = sys:{verb}(amqqueue:get_pid(Q)).",
        )

    tell("suspend")
    try:
        yield
    finally:
        tell("resume")


# RabbitMQ 3.10 has no default queue type.
@pytest.mark.parametrize(
    ("vhost", "made_by"), [("3", "app"), ("4", "app"), ("4", "vhost")], indirect=["vhost"]
)
def test_a_quorum_queue_that_is_slow_to_answer(vhost, made_by, start):
    if made_by == "vhost":
        vhost.server.api(f"vhosts/{vhost.path}", {"default_queue_type": "quorum"})
    settings = {"task_queues": queue_with(queue_type="quorum")} if made_by == "app" else {}
    fleet, worker = start(vhost.url, **settings)
    until(lambda: consumers(vhost) == 1, "the consumer")
    with suspended_queue(vhost):
        assert_never_fails(vhost.url, lambda: consumers(vhost) == 0)
    assert_runs_a_task(fleet, worker)
    assert worker.counts()["connected"] == 1


@each_broker
def test_a_solo_pool_with_a_large_prefetch_and_short_tasks(broker, start):
    fleet, worker = start(broker.url, pool="solo", worker_prefetch_multiplier=200)
    fleet.nap(1000, 0.5)
    fleet.wait_for(WORKER, "started", 2)
    before = worker.counts()["started"]
    assert_never_fails(broker.url, lambda: broker.ready(QUEUE))
    assert worker.counts()["started"] > before


@each_rabbit
def test_a_solo_pool_that_is_deep_into_a_backlog(vhost, start):
    """It runs one more task between two heartbeats each time, for as long as the backlog lasts.

    The quick tasks age it as 100 s of the others would, and its heartbeats are then 10 s apart.
    Much later they are further apart than a check waits, and it looks as if it ran one long task.
    """
    fleet, worker = start(vhost.url, pool="solo", worker_prefetch_multiplier=200)
    fleet.hold(1)
    fleet.nap(200, 0.01)
    fleet.nap(1000, 0.5)
    fleet.gate.touch()
    fleet.wait_for(WORKER, "started", 203)
    before = worker.counts()["started"]
    assert_never_fails(vhost.url, lambda: vhost.ready(QUEUE))
    assert worker.counts()["started"] > before


with_and_without_consuming = pytest.mark.parametrize(
    "flags", [(), ("--consuming",)], ids=["plain", "consuming"]
)


@with_and_without_consuming
@pytest.mark.parametrize(
    ("version", "options"),
    [("newest", {}), ("5.3", {"sep": ":"})],
    ids=["newest", "5.3-with-a-separator"],
)
def test_a_redis_that_was_flushed(redis, version, options, flags, start):
    fleet, worker = start(redis.url, version=version, broker_transport_options=options)
    fleet.wait_for(WORKER, "settled", 1)
    redis.client.flushdb()
    assert_never_fails(redis.url, lambda: not redis.client.exists(MAILBOXES), flags)
    assert_runs_a_task(fleet, worker)


@with_and_without_consuming
def test_a_redis_that_evicted_the_bindings(new_redis, flags, start):
    redis = new_redis("maxmemory 8mb", "maxmemory-policy allkeys-lru")
    fleet, worker = start(redis.url)
    fleet.wait_for(WORKER, "settled", 1)
    written = iter(range(10**9))

    def use_as_a_cache():
        redis.client.mset({f"cache:{next(written)}": "x" * 10_000 for _ in range(20)})

    def are_bindings_gone():
        # Unlike most commands, this one does not count as a use of the keys.
        return not redis.client.keys("_kombu.binding.celery*")

    with repeating(use_as_a_cache, 0.02):
        until(are_bindings_gone, "the bindings to be evicted")
    evicted = redis.client.info("stats")["evicted_keys"]
    with repeating(use_as_a_cache, 0.5):
        assert_never_fails(redis.url, are_bindings_gone, flags)
    assert redis.client.info("stats")["evicted_keys"] > evicted > 0
    assert_runs_a_task(fleet, worker)


@each_broker
def test_a_task_that_survives_terminate(broker, start):
    fleet, worker = start(broker.url)
    with fleet.client() as app:
        task_id = app.send_task("stubborn").id
    fleet.nap(10)
    fleet.wait_for(WORKER, "started", 1)
    fleet.call("revoke", arguments={"task_id": task_id, "terminate": True})
    fleet.wait_for(WORKER, "survived", 1)
    assert fleet.call("active") == [{WORKER: []}]
    assert_never_fails(broker.url, lambda: broker.ready(QUEUE) and worker.counts()["started"] == 1)
    fleet.gate.touch()
    fleet.wait_for(WORKER, "started", 11)


@each_broker
def test_a_connection_that_is_cut_again_and_again(broker, start, new_proxy):
    proxy = new_proxy(broker.port)
    # It mingles after each reconnect, as by default, and has no mailbox for that second.
    fleet, worker = start(proxy.url(broker), mingle=True)

    def cut():
        connected = worker.counts()["connected"]
        proxy.cut()
        fleet.wait_for(WORKER, "connected", connected + 1)

    with repeating(cut, 1.5):
        fleet.wait_for(WORKER, "connected", 2)
        assert_never_fails(broker.url, worker.is_ready)
    assert worker.counts()["connected"] > 2
    assert_runs_a_task(fleet, worker)


@each_rabbit
def test_a_standby_for_the_single_active_consumer_of_a_quorum_queue(vhost, start):
    fleet, active = start(
        vhost.url, task_queues=queue_with(queue_type="quorum", single_active_consumer=True)
    )
    standby = fleet.start("standby@host", pool="prefork").workers["standby@host"]
    fleet.hold(10)
    fleet.wait_for(WORKER, "started", 1)
    until(lambda: vhost.ready(QUEUE), "the backlog to be counted")
    assert_never_fails(vhost.url, lambda: not standby.counts()["taken"], worker=standby.name)
    active.kill()
    fleet.wait_for(standby.name, "started", 1)


def test_a_worker_that_reads_a_stream(vhost, start):
    fleet, worker = start(vhost.url, task_queues=queue_with(queue_type="stream"))
    assert_runs_a_task(fleet, worker)
    # A stream keeps what was read, and counts no consumer.
    until(lambda: vhost.ready(QUEUE), "the message to be counted")
    assert_never_fails(vhost.url, lambda: consumers(vhost) == 0)
    assert_runs_a_task(fleet, worker)


@each_broker
def test_a_queue_that_an_operator_pauses_and_resumes(broker, start):
    fleet, worker = start(broker.url)
    fleet.nap(2000, 0.2)
    turns = []

    def pause_or_resume():
        method = "add_consumer" if len(turns) % 2 else "cancel_consumer"
        [reply] = fleet.call(method, WORKER, arguments={"queue": QUEUE})
        turns.append(reply[WORKER]["ok"])

    with repeating(pause_or_resume, 0.3):
        until(lambda: turns, "the first pause")
        assert_never_fails(broker.url, lambda: broker.ready(QUEUE))
    assert len(turns) > 2 and worker.counts()["started"]


@contextmanager
def writes_held_up(broker):
    """As in a failover of Redis, or under a memory alarm of RabbitMQ. Yields a test for that."""
    if is_redis(broker):
        broker.client.client_pause(600_000, all=False)
        try:
            # A BRPOP that is held up does not time out after its second.
            yield lambda: any(
                one["cmd"] == "brpop" and int(one["idle"]) > 2
                for one in broker.client.client_list()
            )
        finally:
            broker.client.client_unpause()
        return
    server = broker.server
    server.ctl("set_vm_memory_high_watermark", "0.000001")
    try:
        yield lambda: server.api("nodes")[0].get("mem_alarm")
    finally:
        server.ctl("set_vm_memory_high_watermark", "0.4")


@each_broker
def test_a_broker_that_holds_up_every_write(broker, start):
    fleet, worker = start(broker.url)
    with writes_held_up(broker) as is_held_up:
        until(is_held_up, "the broker to hold up writes")
        assert_never_fails(broker.url, is_held_up, allowed=[COULD_NOT_ASK])
    assert_runs_a_task(fleet, worker)

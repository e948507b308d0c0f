import signal
import socket

from ..support.fleet import ALPHA, BETA, GAMMA
from ..support.marks import both_rabbits, celery_versions
from ..support.waiting import until
from .rights import least


@both_rabbits
@celery_versions
def test_on_rabbitmq_no_bystander_receives_it(vhost, version, new_fleet, probe):
    fleet, url = new_fleet(vhost.url, version).start(), least(vhost, "ping")
    before = vhost.names("queues")
    assert f"{GAMMA}: pong" in probe("ping", GAMMA, "-b", url).stdout
    # Were it to wait for the timeout, the test would give up first.
    assert (
        "no such worker" in probe("ping", "celery@x", "-b", url, "--timeout", 999, status=1).stderr
    )
    until(lambda: vhost.names("queues") == before, "the reply queue to go")
    # A broadcast comes after anything that the pings might have sent.
    fleet.call("ping")
    fleet.wait_for(GAMMA, "received", 2)
    fleet.wait_received(1)
    assert {name: row["received"] for name, row in fleet.truth().items()} == {
        ALPHA: 1,
        BETA: 1,
        GAMMA: 2,
    }


@celery_versions
def test_on_redis_it_is_a_filtered_broadcast(redis, version, new_fleet, probe):
    fleet, url = new_fleet(redis.url, version).start(ALPHA, BETA), least(redis, "ping")
    assert "pong" in probe("ping", ALPHA, "-b", url).stdout
    assert "no reply in 0.3 s" in probe("ping", "celery@x", "-b", url, "-t", 0.3, status=1).stderr
    waiting = probe.start("ping", "celery@x", "-b", url, "-t", 99)
    fleet.wait_received(3)
    waiting.end(signal.SIGTERM, status=130)
    assert [row["handled"] for row in fleet.truth().values()] == [1, 0]
    assert redis.client.keys("*pidbox-probe*") == []
    assert redis.client.smembers("_kombu.binding.reply.celery.pidbox") == set()


def test_the_name_and_the_settings_are_read_as_celery_reads_them(broker, new_fleet, probe):
    settings = {
        "control_exchange": "ops",
        "task_serializer": "msgpack",
        "accept_content": ["msgpack"],
    }
    fleet = new_fleet(broker.url, **settings).start("web@%h")
    done = probe("ping", "web@%h", "-A", "fleet_app", env=fleet.env())
    assert f"web@{socket.gethostname()}: pong" in done.stdout


def test_a_frozen_worker_fails(vhost, new_fleet, probe):
    new_fleet(vhost.url).start(ALPHA).workers[ALPHA].process.send_signal(signal.SIGSTOP)
    assert "no reply" in probe("ping", ALPHA, "-b", vhost.url, "-t", 0.5, status=1).stderr

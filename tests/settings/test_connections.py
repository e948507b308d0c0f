"""Settings that choose the broker and the login, and a broker that hangs."""

import os
import select
import signal

import pytest
from redis.connection import Connection

from pidbox_probe.brokers import settings
from pidbox_probe.brokers.redis.connection import connect
from pidbox_probe.errors import ProbeError

from ..support.fleet import ALPHA, BETA
from ..support.waiting import free_port, until
from .checks import run_every_command

PROVIDER = """
from redis.credentials import CredentialProvider

class Vault(CredentialProvider):
    def get_credentials(self):
        return {login!r}

class Sealed(CredentialProvider):
    def get_credentials(self):
        raise RuntimeError("password=PLANTED")
"""


def nowhere(broker):
    return broker.url.replace(f":{broker.port}/", f":{free_port()}/")


@pytest.mark.parametrize(
    ("variables", "reads", "writes"),
    [
        ({"": "a"}, "a", "a"),
        ({"": "a", "READ_": "r"}, "r", "a"),
        ({"": "a", "WRITE_": "w"}, "a", "w"),
        ({"READ_": "r"}, "r", "r"),
    ],
)
def test_the_variables_rank_as_in_celery(variables, reads, writes, monkeypatch):
    for kind, host in variables.items():
        monkeypatch.setenv(f"CELERY_BROKER_{kind}URL", f"amqp://{host}//")
    broker = settings.from_environment()
    assert (broker.endpoints[0].host, broker.for_writing().endpoints[0].host) == (reads, writes)


@pytest.mark.full
def test_the_read_and_write_urls_win_over_the_variable(broker, new_fleet, new_proxy, probe):
    urls = {"broker_read_url": broker.url, "broker_write_url": new_proxy(broker.port).url(broker)}
    fleet = new_fleet(nowhere(broker), **urls).start(ALPHA, BETA)
    env = fleet.env() | {"CELERY_BROKER_URL": nowhere(broker)}
    run_every_command(probe, broker, fleet, "-A", "fleet_app", env=env)

    # Commands go where Celery's clients publish them, unless -b says otherwise.
    env = fleet.env(broker_write_url=nowhere(broker))
    assert "cannot connect" in probe.refuses("ping", ALPHA, "-A", "fleet_app", env=env)
    probe("ping", ALPHA, "-A", "fleet_app", "-b", broker.url, env=env)


@pytest.mark.full
def test_a_credential_provider(redis, new_fleet, probe):
    url = redis.user("~* &* +@all", password="PLANTED")
    login = (url.removeprefix("redis://").partition(":")[0], "PLANTED")
    redis.client.execute_command("ACL", "SETUSER", "default", "off")
    (probe.folder / "vault.py").write_text(PROVIDER.format(login=login))
    fleet = new_fleet(url).start(ALPHA, BETA)
    run_every_command(probe, redis, fleet, "-b", f"{redis.url}?credential_provider=vault.Vault")

    assert "refused the login" in probe.refuses("ping", ALPHA, "-b", redis.url)
    error = probe.refuses("ping", ALPHA, "-b", f"{redis.url}?credential_provider=vault.Sealed")
    assert "vault.Sealed failed" in error and "PLANTED" not in error


@pytest.mark.full
def test_a_callable_password_and_a_login_in_the_transport_options(vhost, new_fleet, probe):
    url = vhost.user(password="PLANTED")
    fleet = new_fleet(url).start(ALPHA, BETA)
    bare = url.replace(":PLANTED", "")
    env = fleet.env(broker_url=bare) | {"FLEET_PASSWORD": "PLANTED"}
    run_every_command(probe, vhost, fleet, "-A", "fleet_app", env=env)

    env = fleet.env(broker_url=bare, broker_transport_options={"password": "PLANTED"})
    probe("ping", ALPHA, "-A", "fleet_app", env=env)


@pytest.mark.full
def test_broker_transport_gives_the_scheme_or_is_refused(redis, new_fleet, probe):
    fleet = new_fleet(redis.url).start(ALPHA)
    env = fleet.env(broker_url="127.0.0.1", broker_port=redis.port, broker_transport="redis")
    probe("ping", ALPHA, "-A", "fleet_app", env=env)
    env = fleet.env(broker_transport="memory")
    assert "broker_transport" in probe.refuses("ping", ALPHA, "-A", "fleet_app", env=env)


@pytest.mark.full
def test_another_fanout_prefix_is_named(redis, new_fleet, probe):
    fleet = new_fleet(redis.url, broker_transport_options={"fanout_prefix": False}).start(ALPHA)
    assert "fanout_prefix" in probe("ping", ALPHA, "-b", redis.url, "-t", 1, status=1).stderr
    probe("ping", ALPHA, "-A", "fleet_app", env=fleet.env())


@pytest.mark.full
def test_a_frozen_broker_is_said_to_hang(broker, probe):
    pid = broker.server.pid if hasattr(broker, "server") else broker.process.pid
    os.kill(pid, signal.SIGSTOP)
    try:
        for command in (("ping", ALPHA), ("prove",), ("doctor",)):
            error = probe.refuses(*command, "-b", broker.url, "-t", 1)
            assert "hangs" in error and "for 1 s" in error
        assert "hangs" in probe.refuses("listen", "-b", broker.url)
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.mark.full
def test_a_broker_that_hangs_during_a_ping_is_not_a_dead_worker(
    broker, new_fleet, new_proxy, probe
):
    fleet = new_fleet(broker.url).start(ALPHA)
    proxy = new_proxy(broker.port)
    fleet.workers[ALPHA].process.send_signal(signal.SIGSTOP)
    waiting = probe.start("ping", ALPHA, "-b", proxy.url(broker), "-t", 3)
    until(lambda: b"application/json" in proxy.carried, "the ping")
    proxy.mute()
    assert "hangs" in waiting.end(None, status=2).err


def test_a_full_redis_is_named_when_its_refusal_comes_before_our_request(new_redis, monkeypatch):
    redis = new_redis()
    redis.client.config_set("maxclients", 1)
    open_socket = Connection._connect

    def open_and_wait_for_the_refusal(connection):
        opened = open_socket(connection)
        assert select.select([opened], [], [], 30)[0]
        return opened

    monkeypatch.setattr(Connection, "_connect", open_and_wait_for_the_refusal)
    with pytest.raises(ProbeError, match="limit of connections"):
        connect(settings.from_url(redis.url))

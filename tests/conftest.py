import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from .support.brokers import RABBITMQ, RabbitMQ, Redis, make_certificates
from .support.fleet import Fleet
from .support.probe import Probe
from .support.proxy import Proxy

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Such a variable would point the test workers at someone's real broker.
for name in [
    name for name in os.environ if name.startswith(("CELERY_", "AIRFLOW__", "PROBE_MANAGEMENT"))
]:
    del os.environ[name]
# Under nohup, `probe` would inherit the ignoring of hang-ups. A handler is not inherited.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def rabbitmq(tmp_path_factory, certificates):
    """Starts each major version when it is first asked for."""
    servers = {}

    def get(major="any"):
        if (key := RABBITMQ[major]) not in servers:
            servers[key] = RabbitMQ(major, tmp_path_factory.mktemp("rabbitmq"), certificates)
        return servers[key]

    yield get
    for server in servers.values():
        server.stop()


@pytest.fixture
def vhost(request, rabbitmq):
    one = rabbitmq(getattr(request, "param", "any")).vhost()
    yield one
    one.remove()


@pytest.fixture
def new_redis(request, tmp_path):
    def start(*settings, **options):
        server = Redis(tmp_path, *settings, **options)
        request.addfinalizer(server.stop)
        return server

    return start


@pytest.fixture
def redis(new_redis):
    return new_redis()


@pytest.fixture(params=["vhost", "redis"])
def broker(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def new_fleet(request, tmp_path_factory):
    def make(url, version="newest", **settings):
        fleet = Fleet(url, tmp_path_factory.mktemp("fleet"), version, **settings)
        request.addfinalizer(fleet.stop)
        return fleet

    return make


@pytest.fixture
def new_proxy(request):
    def start(port):
        proxy = Proxy(port)
        request.addfinalizer(proxy.stop)
        return proxy

    return start


@pytest.fixture
def probe(tmp_path):
    runner = Probe(tmp_path)
    yield runner
    runner.stop()

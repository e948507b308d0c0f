"""Fleets that sign their messages, or use a serializer that we cannot read."""

import shutil

import pytest

from ..support.fleet import ALPHA, BETA
from ..support.probe import alarms
from .checks import run_every_command

pytestmark = pytest.mark.full


@pytest.fixture
def signing(certificates, tmp_path):
    """The settings of a fleet that signs. This process can then sign too."""
    from celery.security.serialization import register_auth
    from kombu.serialization import unregister

    key = certificates / "client.key"
    certificate = shutil.copy(certificates / "client.pem", tmp_path / "trusted.pem")
    register_auth(key=key.read_text(), cert=certificate.read_text(), store=str(certificate))
    yield {
        "task_serializer": "auth",
        "event_serializer": "auth",
        "accept_content": ["auth"],
        "security_key": str(key),
        "security_certificate": str(certificate),
        "security_cert_store": str(certificate),
    }
    unregister("auth")


def test_with_the_app_commands_are_signed(broker, signing, new_fleet, probe):
    fleet = new_fleet(broker.url, **signing).start(ALPHA, BETA)
    reports = run_every_command(probe, broker, fleet, "-A", "fleet_app", env=fleet.env())
    assert alarms(reports.listen) == alarms(reports.decode) == alarms(reports.doctor) == []
    assert not any("CRITICAL" in worker.log.read_text() for worker in fleet.started)


def test_without_the_app_signed_commands_are_read_and_sending_names_the_cause(
    broker, signing, new_fleet, probe
):
    fleet = new_fleet(broker.url, **signing).start(ALPHA, BETA)
    tap = probe.listen(broker.url)
    fleet.call("ping", ALPHA)
    assert tap.report()["totals"].items() >= {"commands": 1, "deliveries": 2}.items()

    assert "-A" in probe("ping", ALPHA, "-b", broker.url, "-t", 1, status=1).stderr
    for command in ("prove", "doctor"):
        error = probe.refuses(command, "-b", broker.url)
        assert "the auth serializer" in error and "-A" in error


def test_an_app_that_does_not_set_up_its_serializer_is_told_so(redis, new_fleet, probe):
    fleet = new_fleet(redis.url).start(ALPHA)
    env = fleet.env(task_serializer="unheard")
    assert "task_serializer, unheard" in probe.refuses("ping", ALPHA, "-A", "fleet_app", env=env)


def test_a_reply_that_cannot_be_read_is_still_a_pong(redis, new_fleet, probe):
    fleet = new_fleet(redis.url, task_serializer="repr", accept_content=["json"])
    fleet.start(ALPHA, BETA)
    assert "pong" in probe("ping", ALPHA, "-b", redis.url).stdout
    assert "task_serializer" in probe("prove", "-b", redis.url, status=1).stdout
    refusal = probe.refuses("ping", ALPHA, "-A", "fleet_app", env=fleet.env())
    assert "task_serializer, repr, is not supported" in refusal

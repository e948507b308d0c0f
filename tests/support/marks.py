"""Parameter sets that several tests share."""

import pytest


def only_in_full(*values):
    return [pytest.param(value, marks=pytest.mark.full) for value in values]


both_rabbits = pytest.mark.parametrize("vhost", [*only_in_full("3"), "any"], indirect=True)
celery_versions = pytest.mark.parametrize("version", ["newest", *only_in_full("4.4", "5.3")])
on_redis_and_in_full_on_rabbitmq = pytest.mark.parametrize(
    "broker", ["redis", *only_in_full("vhost")], indirect=True
)

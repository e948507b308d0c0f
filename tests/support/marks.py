"""Parameter sets that several tests share."""

import pytest

both_rabbits = pytest.mark.parametrize("vhost", ["3", "4"], indirect=True)
celery_versions = pytest.mark.parametrize(
    "version", ["newest", *(pytest.param(old, marks=pytest.mark.full) for old in ("4.4", "5.3"))]
)

"""A Redis login that the user's own code hands out, as kombu's `credential_provider` does."""

import os
import sys
from typing import Any

from kombu.utils.imports import symbol_by_name
from redis.credentials import CredentialProvider

from ...errors import ProbeError
from ...protocol.text import clip
from ..endpoints import Endpoint
from ..failures import described


class UserProvider(CredentialProvider):
    """Asks the user's provider at each new connection, and names it when it fails."""

    def __init__(self, dotted_name: str) -> None:
        self._name = clip(dotted_name, 100)
        # `celery` finds modules in the current folder too.
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        try:
            self._provider = symbol_by_name(dotted_name)()
        except Exception as error:
            raise self._failure(error) from None

    def get_credentials(self) -> Any:
        try:
            return self._provider.get_credentials()
        except Exception as error:
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> ProbeError:
        return ProbeError(f"the credential_provider {self._name} failed ({described(error)}).")


def login(endpoint: Endpoint) -> dict[str, Any]:
    """The arguments of redis.Redis that log in. As in kombu, a provider wins over a password."""
    if endpoint.credential_provider:
        return {"credential_provider": UserProvider(endpoint.credential_provider)}
    return {"username": endpoint.user, "password": endpoint.password}

"""Bounds the open connections, which uvicorn keeps for as long as they send nothing."""

import asyncio
import time

from uvicorn.protocols.http.h11_impl import H11Protocol

# Well below the usual limit of 1,024 open files, and above the requests that may be under way.
MAX_CONNECTIONS = 200


class BoundedConnections(H11Protocol):
    """Past the limit, the oldest connection that awaits no answer is dropped."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._made_at = time.monotonic()
        open_ones = [one for one in self.connections if isinstance(one, BoundedConnections)]
        if len(open_ones) > MAX_CONNECTIONS:
            oldest = min(open_ones, key=lambda one: (one._awaits_answer, one._made_at))
            self.connections.discard(oldest)
            oldest.transport.abort()

    @property
    def _awaits_answer(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

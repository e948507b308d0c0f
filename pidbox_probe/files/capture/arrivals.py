"""What a source of packets yields, and how one that may fall silent is read."""

import queue
import threading
from collections.abc import Callable, Iterator

from ...events import Gap, Note
from .link import Packet

PAUSE_S = 0.1

# An empty list is a pause.
Arrival = list[Packet] | Note | Gap


def as_it_arrives(
    arrivals: Iterator[Arrival], should_stop: Callable[[], bool]
) -> Iterator[Arrival]:
    """Reads a pipe in a thread, and yields a pause for each tenth of a second with no packet."""
    arrived: queue.Queue[Arrival | Exception | None] = queue.Queue(100)

    def fill() -> None:
        try:
            for arrival in arrivals:
                arrived.put(arrival)
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=fill, name="pipe", daemon=True).start()
    while not should_stop():
        try:
            arrival = arrived.get(timeout=PAUSE_S)
        except queue.Empty:
            arrival = []
        if isinstance(arrival, Exception):
            raise arrival
        if arrival is None:
            return
        yield arrival

"""A live broker to events. One module a transport."""

from ..brokers.settings import Broker
from .tap import Tap


def open_tap(broker: Broker, *, monitor: bool = False) -> Tap:
    # Each client library takes a tenth of a second to import.
    if broker.transport == "rabbitmq":
        from .rabbitmq import RabbitSession

        return Tap(lambda timeout_s: RabbitSession(broker, timeout_s))
    from .redis import RedisSession

    return Tap(lambda timeout_s: RedisSession(broker, timeout_s, monitor))

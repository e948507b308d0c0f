"""The only code that sends to a fleet: prove, ping and doctor. Read-only commands alone."""

from ..brokers.settings import Broker
from .caller import Caller


def open_caller(broker: Broker) -> Caller:
    if broker.transport == "rabbitmq":
        from .rabbitmq import RabbitCaller

        return RabbitCaller(broker)
    from .redis import RedisCaller

    return RedisCaller(broker)

"""The queues that a Celery app sends its tasks to, as far as its settings say."""

from collections.abc import Iterator, Mapping
from typing import Any


def queue_names(conf: Any) -> tuple[str, ...]:
    """A router that is a function is not called. A look would put off an expiring queue's end."""
    declared = conf.task_queues or ()
    routed = (_queue_of(route) for route in _routes(conf.task_routes))
    queues = [conf.task_default_queue, *declared, *routed]
    expiring = {_name(queue) for queue in queues if _expires(queue)}
    return tuple(sorted({name for name in map(_name, queues) if name} - expiring))


def _routes(routers: Any) -> Iterator[Any]:
    """A router is a mapping from task to route, or a list of such pairs."""
    for router in routers if isinstance(routers, (list, tuple)) else [routers]:
        if isinstance(router, Mapping):
            yield from router.values()
        elif isinstance(router, (list, tuple)):
            yield from (pair[-1] for pair in router if isinstance(pair, (list, tuple)) and pair)


def _queue_of(route: Any) -> Any:
    return route.get("queue") if isinstance(route, Mapping) else route


def _name(queue: Any) -> str | None:
    name = queue if isinstance(queue, str) else getattr(queue, "name", None)
    return name if isinstance(name, str) else None


def _expires(queue: Any) -> bool:
    arguments = getattr(queue, "queue_arguments", None) or {}
    return bool(getattr(queue, "expires", None) or "x-expires" in arguments)

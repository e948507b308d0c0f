"""Which queue a task came from. A task carries its routing key, and not the name of its queue."""

from collections.abc import Mapping


def matches(binding_key: str, routing_key: str) -> bool:
    """As a topic exchange matches: `*` stands for one word, and `#` for any number of them.

    A key with neither matches only itself, as on a direct exchange. The keys come from the wire,
    so they are not turned into a regular expression, whose time has no bound.
    """
    if "*" not in binding_key and "#" not in binding_key:
        return binding_key == routing_key
    words = routing_key.split(".")
    # How many words the parts so far may have used up.
    used = {0}
    for part in binding_key.split("."):
        if part == "#":
            used = set(range(min(used), len(words) + 1))
        else:
            used = {n + 1 for n in used if n < len(words) and part in ("*", words[n])}
        if not used:
            return False
    return len(words) in used


def queues_for(routing_key: str, binding_keys: Mapping[str, str]) -> frozenset[str]:
    """Those queues, each given with its binding key, that a task could have come from."""
    # Celery sends most tasks through the default exchange, where the key is the queue's name.
    if routing_key in binding_keys:
        return frozenset({routing_key})
    return frozenset(queue for queue, key in binding_keys.items() if matches(key, routing_key))

"""Short labels for long names that are much alike, as those of pods are."""

from collections.abc import Iterable
from itertools import takewhile

from ...protocol.text import clip

MAX_LABEL_CHARS = 20
_MAX_NAME_CHARS = 300


def labels(names: Iterable[str]) -> dict[str, str]:
    """Each keeps the place where it first differs from the name that is most like it."""
    texts = {name: clip(name, _MAX_NAME_CHARS) for name in names}
    ordered = sorted(texts, key=texts.__getitem__)
    found: dict[str, str] = {}
    for place, name in enumerate(ordered):
        text = texts[name]
        neighbours = (*ordered[max(place - 1, 0) : place], *ordered[place + 1 : place + 2])
        shared = max((_shared_start(text, texts[one]) for one in neighbours), default=0)
        label = _around(text, shared)
        # Two may differ from their neighbours in the same way.
        is_taken = label in found.values()
        found[name] = f"{label[: MAX_LABEL_CHARS - 4]} #{place + 1}" if is_taken else label
    return found


def _shared_start(one: str, other: str) -> int:
    return len(list(takewhile(bool, map(str.__eq__, one, other))))


def _around(text: str, place: int) -> str:
    if len(text) <= MAX_LABEL_CHARS:
        return text
    room = MAX_LABEL_CHARS - 1
    if place >= len(text) - room:
        return f"…{text[-room:]}"
    start = max(place - 3, 0)
    # A pod's name ends in what is its own, so the end stays too.
    return f"{'…' if start else ''}{text[start : start + room - 7]}…{text[-6:]}"

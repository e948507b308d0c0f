"""Values of any type from the wire, as the types that events hold."""

import re

from ..events import MAX_COUNT, MAX_TIME
from .masking import mask_text
from .text import clip

MAX_NAME = 255


def name(value: object) -> str | None:
    if not isinstance(value, str):
        if not isinstance(value, bytes):
            return None
        value = value[: MAX_NAME * 4].decode(errors="replace")
    if "=" in value or "://" in value:
        value = mask_text(value[: MAX_NAME * 16])
    return value if len(value) <= MAX_NAME and value.isprintable() else clip(value, MAX_NAME)


def count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value <= MAX_COUNT else None


def seconds(value: object) -> float | None:
    return float(value) if isinstance(value, (int, float)) and 0 <= value <= MAX_TIME else None


def table(value: object) -> dict[str, object]:
    return value if isinstance(value, dict) else {}


def version_of(text: str | None) -> tuple[int, ...]:
    """Major and minor. An unknown version is (), which is older than any."""
    match = re.match(r"(\d{1,4})\.(\d{1,4})", text or "")
    return (int(match[1]), int(match[2])) if match else ()

"""Makes a body safe to share: secrets and task arguments masked, the rest cut to size."""

import math
import re
from functools import lru_cache
from typing import Any, NamedTuple

from .text import clip

MASK = "***"
KEPT_CHARS = 4096
MAX_DEPTH = 16
MAX_PATHS = 20
# Past the part that is kept, a body is still searched for secrets, this far.
SEARCHED_VALUES = 20_000
SEARCHED_CHARS = 262_144

_WORDS = (
    r"passw|passphrase|pwd|secret|token|credential|authorization|cookie|signature"
    r"|(?:api|access|private|signing|encryption|auth|account|license)[_-]?key"
)
_SECRET_NAME = re.compile(_WORDS + r"|(?:^|[_.-])(?:pass|pw|key|keys|auth|salt|dsn)$", re.I)
# Settings that hold the name of a key, a limit or a path, and nothing secret.
_HARMLESS_NAME = re.compile(
    r"(?:routing|binding|unacked|index|mutex|redbeat|lock|cache|partition|primary|sort)_keys?$"
    r"|_(?:file|path|ttl|timeout|lifetime|length|url|name|header|prefix|type|validators|hashers)$",
    re.I,
)
# Every repeat is bounded or cannot overlap its next start, so hostile text costs linear time.
_URL_USER = re.compile(r"(?<=://)([^\s/:@]{0,256}:)?((?:(?!://)\S){1,1024})(?=@)")
_ASSIGNMENT = re.compile(
    rf"""((?:{_WORDS}|[?&](?:key|sig)\b|\bpass\b)[\w-]{{0,40}}["']?\s{{0,3}}[=:]\s{{0,3}})"""
    r"""("[^"]*"?|'[^']*'?|(?:Bearer |Basic )?[^\s&;,]+)""",
    re.I,
)
_TOKEN = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY.*|\b(?:[sr]k_(?:live|test)_|gh[pousr]_|xox[abprs]-"
    r"|glpat-|AKIA|eyJ|Bearer )[\w.~+/=-]{12,}|(?<=hooks\.slack\.com/)\S+",
    re.DOTALL,
)
_ARGUMENTS = frozenset({"args", "kwargs", "argsrepr", "kwargsrepr"})
_CELERY_SETTING = re.compile(
    r"(?:celery|accept|beat|broker|control|enable|event|imports|include|result|task|timezone|worker)",
    re.I,
)
_NOT_A_SECRET = re.compile(r"""["']?(?:\*+|None|null|True|False|)["']?[,)}\]]*""")


class Masked(NamedTuple):
    value: Any
    paths: tuple[str, ...]
    secrets: tuple[str, ...]


def _hide(match: re.Match[str]) -> str:
    return match[0] if _NOT_A_SECRET.fullmatch(match[2]) else (match[1] or "") + MASK


def mask_text(text: str) -> str:
    if "://" in text:
        text = _URL_USER.sub(_hide, text)
    if "=" in text or ":" in text:
        text = _ASSIGNMENT.sub(_hide, text)
    return _TOKEN.sub(MASK, text) if len(text) > 14 else text


def _holds_secret(text: str) -> bool:
    """Stricter than masking, which also hides a lone user name and `token_ttl=5`."""
    urls = (m for m in _URL_USER.finditer(text) if m[1] or len(m[2]) >= 20)
    pairs = (m for m in _ASSIGNMENT.finditer(text) if _is_secret_name(m[1].strip("\"'=: ?&")))
    hidden = any(not _NOT_A_SECRET.fullmatch(match[2]) for match in (*urls, *pairs))
    return hidden or _TOKEN.search(text) is not None


@lru_cache(maxsize=4096)
def _is_secret_name(key: str) -> bool:
    return bool(_SECRET_NAME.search(key)) and not _HARMLESS_NAME.search(key)


class _Walk:
    def __init__(self) -> None:
        self.room, self.values, self.chars = KEPT_CHARS, SEARCHED_VALUES, SEARCHED_CHARS
        self.paths: dict[str, None] = {}
        self.secrets: dict[str, None] = {}

    def mark(self, path: str, *, secret: bool) -> None:
        for found in (self.paths, self.secrets) if secret else (self.paths,):
            if len(found) < MAX_PATHS:
                found[clip(path.lstrip(".") or "(the whole)", 120)] = None

    def visit(self, value: Any, path: str, depth: int) -> Any:
        self.values -= 1
        self.room -= 4
        if isinstance(value, str):
            return self.text(value, path)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int):
            return value if abs(value) < 2**63 else "<large number>"
        if isinstance(value, float):
            return value if math.isfinite(value) else str(value)
        if depth >= MAX_DEPTH:
            return "<nested too deep>"
        if isinstance(value, dict):
            return self.mapping(value, path, depth + 1)
        if isinstance(value, list):
            return self.sequence(value, path + "[]", depth + 1)
        return f"<{len(value)} bytes>" if isinstance(value, bytes) else "<object>"

    def text(self, value: str, path: str) -> str:
        if self.chars <= 0:
            return "..."
        searched = value[: max(self.chars, 2 * KEPT_CHARS)]
        self.chars -= len(searched)
        safe = mask_text(searched)
        if safe != searched:
            self.mark(path, secret=_holds_secret(searched))
        if "\n" in safe and "software ->" in safe[:200]:
            # The reply to `report` prints every setting, under names that we cannot judge.
            self.mark(path, secret=False)
            safe = safe.strip().partition("\n\n")[0]
        kept = clip(safe, max(self.room, 16))
        self.room -= len(kept)
        return kept

    def sequence(self, items: list[Any], path: str, depth: int) -> list[Any]:
        # (name, value) pairs are a mapping by another spelling.
        if len(items) == 2 and isinstance(items[0], str) and _is_secret_name(items[0][:100]):
            return [self.visit(items[0], path, depth), self.secret(items[1], path)]
        kept = []
        for item in items:
            if self.values <= 0:
                break
            fits = self.room > 0
            safe = self.visit(item, path, depth)
            if fits:
                kept.append(safe)
        return kept if len(kept) == len(items) else [*kept, f"<{len(items) - len(kept)} more>"]

    def mapping(self, items: dict[Any, Any], path: str, depth: int) -> dict[str, Any]:
        is_conf = depth == 1 and ("include" in items or "broker_url" in items)
        kept: dict[str, Any] = {}
        for raw_key, item in items.items():
            if self.values <= 0:
                break
            fits = self.room > 0
            key = _safe_key(raw_key[:2048] if isinstance(raw_key, (str, bytes)) else raw_key)
            where = f"{path}.{key}"
            self.room -= len(key)
            if _is_secret_name(key):
                safe = self.secret(item, where)
            elif key in _ARGUMENTS or (is_conf and not _CELERY_SETTING.match(key)):
                safe = self.private(item, where, depth)
            else:
                safe = self.visit(item, where, depth)
            if fits:
                kept[key] = safe
        if len(kept) < len(items):
            kept["..."] = f"<{len(items) - len(kept)} more>"
        return kept

    def secret(self, value: Any, path: str) -> Any:
        self.values -= 1
        self.room -= 8
        if value is None or isinstance(value, bool):
            return value
        is_text = isinstance(value, str)
        if is_text and _NOT_A_SECRET.fullmatch(value[:32]):
            return value[:32]
        self.mark(path, secret=bool(value) and not isinstance(value, (int, float)))
        return MASK

    def private(self, value: Any, path: str, depth: int) -> Any:
        """Searched for secrets, and then left out whatever it holds."""
        room = self.room
        self.visit(value, path, depth)
        self.room = room - 8
        self.mark(path, secret=False)
        return MASK


@lru_cache(maxsize=1024)
def _safe_key(key: object) -> str:
    return clip(
        mask_text(key.decode(errors="replace") if isinstance(key, bytes) else str(key)), 100
    )


def mask(value: Any) -> Masked:
    walk = _Walk()
    return Masked(walk.visit(value, "", 0), tuple(walk.paths), tuple(walk.secrets))

"""Bytes to data within fixed bounds, which kombu's own `decompress` and `loads` do not have."""

import base64
import bz2
import json
import lzma
import re
import sys
import zlib
from collections.abc import Callable
from importlib import import_module
from typing import Any

import msgpack

from . import pickled
from .text import clip

MAX_BODY_BYTES = 16 * 2**20
MAX_VALUES = 1_000_000

JSON = "application/json"
MSGPACK = "application/x-msgpack"
PICKLE = "application/x-python-serialize"
CONTENT_TYPES = {"json": JSON, "msgpack": MSGPACK, "pickle": PICKLE}
# Celery's `auth` serializer, which signs a body of one of the types above.
SIGNED = "application/data"

_SERIALIZER_NAMES = {kind: name for name, kind in CONTENT_TYPES.items()} | {SIGNED: "auth"}
# A signed body is signer, signature, content type, encoding and body, joined by 00 01. Celery 5.3
# leaves the signature raw, so it may hold those bytes too, and the fields cannot just be split.
_SIGNED_TYPE = re.compile(rb"\x00\x01([a-z]{1,20}/[\w.+-]{1,100})\x00\x01[\w-]{1,20}\x00\x01")
_MAX_SIGNATURE_BYTES = 8192


class Unreadable(Exception):
    """Why a body cannot be read. The message never quotes the body."""


def serializer_name(content_type: str) -> str:
    return _SERIALIZER_NAMES.get(content_type, content_type)


def _zstd(body: bytes, limit: int) -> Any:
    zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    return zstd.ZstdDecompressor().decompress(body, limit)


def _brotli(body: bytes, limit: int) -> Any:
    return import_module("brotli").Decompressor().process(body, output_buffer_limit=limit)


def _lzma(body: bytes, limit: int) -> bytes:
    return lzma.LZMADecompressor(memlimit=2**27).decompress(body, limit)


# kombu calls plain zlib "gzip".
_DECOMPRESSORS: dict[str, Callable[[bytes, int], bytes]] = {
    "application/x-gzip": lambda body, limit: zlib.decompressobj().decompress(body, limit),
    "application/x-bz2": lambda body, limit: bz2.BZ2Decompressor().decompress(body, limit),
    "application/x-lzma": _lzma,
    "application/x-brotli": _brotli,
    "application/zstd": _zstd,
}


def parse_json(body: bytes) -> Any:
    if len(body) > MAX_VALUES and sum(map(body.count, (b",", b"[", b"{"))) > MAX_VALUES:
        raise Unreadable(f"more than {MAX_VALUES:,} values")
    return json.loads(body.decode())


def _msgpack(body: bytes) -> Any:
    left = MAX_VALUES

    def counted(container: Any) -> Any:
        nonlocal left
        left -= len(container) + 1
        if left < 0:
            raise Unreadable(f"more than {MAX_VALUES:,} values")
        return container

    longest = min(len(body), MAX_VALUES)
    return msgpack.unpackb(
        body,
        strict_map_key=False,
        list_hook=counted,
        object_hook=counted,
        max_array_len=longest,
        max_map_len=longest,
    )


def _signed(body: bytes) -> Any:
    """The signature is not checked: that takes the fleet's certificates."""
    fields = base64.b64decode(body)
    match = _SIGNED_TYPE.search(fields, 0, _MAX_SIGNATURE_BYTES)
    if match is None or match[1].decode() == SIGNED:
        raise Unreadable("raw data, not a body of the auth serializer")
    return loads(fields[match.end() :], match[1].decode())


_PARSERS: dict[str, Callable[[bytes], Any]] = {
    JSON: parse_json,
    MSGPACK: _msgpack,
    PICKLE: pickled.loads,
    SIGNED: _signed,
}


def can_read(content_type: str) -> bool:
    # An app's own JSON serializer has a type of its own, such as application/x-orjson.
    return content_type in _PARSERS or content_type.endswith("json")


def loads(body: bytes, content_type: str, compression: str | None = None) -> Any:
    if not can_read(content_type):
        raise Unreadable(f"unknown content type {clip(content_type, 60)}")
    if compression and compression not in _DECOMPRESSORS:
        raise Unreadable(f"unknown compression {clip(compression, 60)}")
    try:
        if compression:
            body = _DECOMPRESSORS[compression](body, MAX_BODY_BYTES + 1)
        if len(body) > MAX_BODY_BYTES:
            raise Unreadable(f"larger than {MAX_BODY_BYTES // 2**20} MiB")
        return _PARSERS.get(content_type, parse_json)(body)
    except Unreadable:
        raise
    except ImportError:
        raise Unreadable(f"{compression} needs the 'compression' extra") from None
    except Exception as error:
        # Eight libraries, each with errors of its own, whose texts may quote the body.
        kind = serializer_name(content_type)
        raise Unreadable(f"not valid {kind} ({type(error).__name__})") from None

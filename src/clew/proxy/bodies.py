"""The bodies of chat requests: reading one within a limit, unpacking it, and JSON both ways."""

import json
import sys
import zlib
from contextlib import suppress
from typing import Any

import msgspec
from starlette.requests import Request

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BODY_LIMIT = 128 * 2**20  # bytes, packed or not: four times what the most generous provider takes
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class TooLarge(Exception):
    pass


async def read_body(request: Request) -> bytes:
    if int(request.headers.get("content-length", 0)) > BODY_LIMIT:
        raise TooLarge
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > BODY_LIMIT:
            raise TooLarge
    return bytes(body)


def unpacked(body: bytes, encoding: str) -> bytes:
    """Empty if the encoding is unknown or the data is broken, which is the provider's to say."""
    encoding = encoding.strip().lower()
    if encoding not in ("gzip", "x-gzip", "deflate", "zstd"):
        return body if encoding in ("", "identity") else b""
    unpacker = zstd.ZstdDecompressor() if encoding == "zstd" else zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        data: bytes = unpacker.decompress(body, BODY_LIMIT + 1)
    except (zlib.error, zstd.ZstdError):
        return b""
    if len(data) > BODY_LIMIT:
        raise TooLarge
    return data


def decoded(data: bytes) -> Any:
    try:
        with suppress(msgspec.DecodeError):  # quicker, but it refuses the half characters that some clients send
            return msgspec.json.decode(data)
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def encoded(value: Any) -> bytes:
    with suppress(UnicodeEncodeError):
        return msgspec.json.encode(value)
    return json.dumps(value).encode()

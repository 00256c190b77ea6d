"""The bytes of a body in a HAR: as the standard has it, and as mitmproxy and Polly.js depart from that."""

import base64
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from witty_insight.model.exchange import Headers, header
from witty_insight.model.json_text import Json, as_str
from witty_insight.wire.encoding import decode
from witty_insight.wire.headers import header_tokens
from witty_insight.wire.limits import ParserLimits

BodyReader = Callable[[Json, Headers, str, list[str]], bytes]
"""Takes a `content` or `postData`, its headers, "request" or "response", and the losses to add to."""

_DECODED = re.compile(rb'\s*(?:[{\[]\s*["{\]}]|data:|event:|id:|: |\xef\xbb\xbf)|\0')
_UNDECODABLE = "The body of its {} could not be decoded from the HAR."
# mitmproxy takes a body of any other media type for Latin-1.
_MITMPROXY_KNOWS_CHARSET = re.compile("(?i:charset=)|json|html|xml|javascript|ecmascript|text/css")


def whole_text(value: Any) -> str:
    """JavaScript writes half a pair whenever it cuts a string inside an emoji."""
    text = as_str(value)
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def is_mitmproxy(creator: str) -> bool:
    return creator.startswith("mitmproxy")


def read_standard(content: Json, headers: Headers, which: str, losses: list[str]) -> bytes:
    """The ids of imported calls are made from this, so what it returns must not change."""
    text = whole_text(content.get("text"))
    if not _is_base64(content):
        return text.encode()
    try:
        body = base64.b64decode(text)
    except ValueError:
        losses.append(_UNDECODABLE.format(which))
        return b""
    if _DECODED.match(body) or body.isascii():
        return body
    # A HAR should hold bodies decoded, but some proxies save them as they came.
    codings = ["gzip"] if body.startswith(b"\x1f\x8b") else header_tokens(headers, "content-encoding")
    return _decompressed(body, codings, which, losses)


def read_saved_by(creator: str, content: Json, headers: Headers, which: str, losses: list[str]) -> bytes:
    text = as_str(content.get("text"))
    is_hex = content.get("_isBinary") is True  # Polly.js before version 6.
    from_text = bytes.fromhex if is_hex else base64.b64decode
    try:
        if (is_hex or _is_base64(content)) and text.startswith("["):
            # Polly.js keeps a compressed body as a JSON list of the chunks in which it came.
            body = b"".join(map(from_text, msgspec.json.decode(text, type=list[str])))
            return _decompressed(body, header_tokens(headers, "content-encoding"), which, losses)
        if is_hex:
            return from_text(text)
    except (ValueError, msgspec.DecodeError):
        losses.append(_UNDECODABLE.format(which))
        return b""
    if is_mitmproxy(creator) and not _is_base64(content):
        charset = "utf-8" if _MITMPROXY_KNOWS_CHARSET.search(header(headers, "content-type")) else "latin-1"
        # Text that the charset cannot hold did not come from it: mitmproxy also heeds a byte order mark.
        with suppress(UnicodeEncodeError):
            return text.encode(charset, "surrogateescape")
    return read_standard(content, headers, which, losses)


def _is_base64(content: Json) -> bool:
    return as_str(content.get("encoding")).lower() == "base64"


def _decompressed(body: bytes, codings: list[str], which: str, losses: list[str]) -> bytes:
    body, fault = decode(
        body, [coding for coding in codings if coding != "identity"], ParserLimits().body_bytes
    )
    losses += [f"The {which} {fault}."] if fault else []
    return body

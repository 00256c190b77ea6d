"""Takes secrets out of JSON, whole or cut off, and leaves every other byte as it is."""

import re
from dataclasses import replace

import msgspec

from witty_insight.model.json_text import loads
from witty_insight.redact.secrets import Finder

# Unrolled, since `re` is slow at an alternation inside a repeat.
CONTENT = rb'([^"\\\n]*+(?:\\.[^"\\\n]*+)*+)'
_STRING = re.compile(rb'"' + CONTENT + rb'("?)')
_IS_JSON = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:[{\[":]|(?:data|event|id|retry):)')
# Only these escapes can make a secret read differently in the JSON than in the decoded text.
_MAY_HIDE_SECRET = re.compile(rb"\\(?:u00[2-7]|/)")


def text_of(content: bytes) -> bytes:
    if b"\\" not in content:
        return content
    try:
        return str(loads(b'"%b"' % content)).encode()
    except ValueError:
        return content


def content_of(text: bytes) -> bytes:
    return msgspec.json.encode(text.decode("utf-8", "replace"))[1:-1]


def hide_in_json(data: bytes, finder: Finder) -> bytes:
    def needs_decoding(text: bytes) -> bool:
        return bool(finder.patterns or b"PRIVATE KEY" in text or _MAY_HIDE_SECRET.search(text))

    def in_string(match: re.Match[bytes]) -> bytes:
        if match[0] not in done and needs_decoding(match[1]):
            hidden = finder.hide(text := text_of(match[1]))
            done[match[0]] = match[0] if hidden == text else b'"' + content_of(hidden) + match[2]
        return done.get(match[0], match[0])

    done: dict[bytes, bytes] = {}
    if needs_decoding(data):
        data = b"\n".join(
            _STRING.sub(in_string, one) if needs_decoding(one) else one for one in data.split(b"\n")
        )
    # This pass sees each value beside its name. No secret that it finds spans a closing quote, so the JSON stays valid.
    return replace(finder, patterns=()).hide(data)


def hide_in_body(body: bytes, finder: Finder) -> bytes:
    return hide_in_json(body, finder) if _IS_JSON.match(body) else finder.hide(body)

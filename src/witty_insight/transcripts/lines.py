"""Reads the lines of a transcript as agents leave them: after a crash, two records may share one, or one be cut."""

import json
import re
from collections.abc import Iterator
from itertools import islice

import msgspec

from witty_insight.model.json_text import DEEPEST, Json, depth_of, loads

# An object that is no value inside another.
_START = re.compile(r'(?<![:,\[])(?<![:,] )\{"')
_MOST_STARTS = 50

_decode = msgspec.json.Decoder(Json).decode
_decode_lines = msgspec.json.Decoder(Json).decode_lines


def records_of(line: bytes) -> tuple[list[Json], bool]:
    """The records in a line, and whether anything else was in it."""
    try:
        return [_decode(line)], False
    except (ValueError, RecursionError):
        found = list(_salvaged(line.decode("utf-8-sig", "replace").strip("\0 \t\r\n")))
    return [record for record in found if record is not None], None in found


def _salvaged(text: str) -> Iterator[Json | None]:
    """Gives None for a stretch that is no record."""
    done = 0
    for start in (0, *(found.start() for found in islice(_START.finditer(text, 1), _MOST_STARTS))):
        if start < done or not text.startswith("{", start):
            continue
        try:
            end = json.JSONDecoder(strict=False).raw_decode(text, start)[1]
            record = loads(text[start:end].encode())
        except (ValueError, RecursionError):
            continue
        yield from [None, record] if text[done:start].strip("\0 ") else [record]
        done = end
    if text[done:]:
        yield None


def line_of(record: Json) -> bytes | None:
    """None if it is nested so deep that code which recurses into it could overflow the stack."""
    line = msgspec.json.encode(record)
    is_deep = line.count(b"[") + line.count(b"{") > DEEPEST and depth_of(record) > DEEPEST
    return None if is_deep else line


def records_in(stored: bytes) -> list[Json]:
    try:
        return _decode_lines(stored)
    except ValueError:
        # A user's pattern for secrets may have taken out a part of JSON's syntax.
        return [record for line in stored.splitlines() for record in records_of(line)[0]]

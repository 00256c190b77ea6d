"""Reads recorded JSON that a strict parser refuses, and looks safely into values of unknown shape."""

import json
import re
from typing import Any

import msgspec

Json = dict[str, Any]
DEEPEST = 128
"""The deepest nesting that is accepted, so that code which recurses into a value cannot overflow the stack."""

# An escaped backslash and a whole surrogate pair are matched so that they are passed over.
_SURROGATE_ESCAPES = re.compile(
    rb"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(?P<lone>\\u[dD][89a-fA-F]\w\w)",
)


def without_lone_surrogates(data: bytes) -> bytes:
    """Replaces each half of a surrogate pair, as JavaScript leaves in a cut emoji, and keeps the length."""
    return _SURROGATE_ESCAPES.sub(lambda match: rb"\ufffd" if match["lone"] else match[0], data)


class TooDeep(ValueError):
    def __init__(self, deepest: int) -> None:
        super().__init__(f"is nested more than {deepest} deep")


def loads(data: bytes, deepest: int = DEEPEST) -> Any:
    """Parses JSON, allowing NaN, raw control characters and bad UTF-8. Raises ValueError for anything worse."""
    try:
        try:
            value = msgspec.json.decode(data)
        except ValueError:
            text = without_lone_surrogates(data).decode("utf-8-sig", "replace")
            value = json.loads(text, strict=False, parse_constant=str)
    except RecursionError:
        raise TooDeep(deepest) from None
    if (
        len(data) > 2 * deepest
        and data.count(b"[") + data.count(b"{") > deepest
        and depth_of(value) > deepest
    ):
        raise TooDeep(deepest)
    return value


def depth_of(value: Any) -> int:
    depth, level = 0, [value]
    while level := [found for found in level if isinstance(found, dict | list)]:
        depth += 1
        level = [item for found in level for item in (found.values() if isinstance(found, dict) else found)]
    return depth


def loads_start(data: bytes) -> Any:
    """As much as can be read of JSON that was cut off, or None."""
    import jiter

    repaired = without_lone_surrogates(data).decode("utf-8-sig", "replace").encode()
    try:
        return jiter.from_json(repaired, partial_mode="trailing-strings")
    except ValueError:
        return None


def dumps(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def as_dict(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_dicts(value: Any) -> list[Json]:
    """The objects in a list."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_str(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: Any) -> int | None:
    """A value as a token count, or None if it is not one. Some servers write a count as 12.0 or "12"."""
    if value is None or (type(value) is int and 0 <= value < 10**12):
        return value
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 13:
        return int(value)
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 10**12:
        return int(value)
    return None

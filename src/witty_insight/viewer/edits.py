"""Finds the edit in a tool's arguments, and what a long one changes."""

import re
from difflib import SequenceMatcher
from itertools import groupby
from os.path import commonprefix
from typing import NamedTuple

from witty_insight.model.json_text import Json

_NEW_FOR_OLD = {"old": "new", "Old": "New", "search": "replace", "find": "replace"}
_OLD = re.compile("|".join(_NEW_FOR_OLD))
_PATCH = re.compile(r"\*\*\* Begin Patch\n|diff --git |--- .*\n\+\+\+ ")
_HEADER = re.compile(r"^diff --git .*?(?=^@@ |\Z)", re.MULTILINE | re.DOTALL)
_MODE = re.compile(r"^(?:old|new) mode .*\n", re.MULTILINE)
# Matching takes time with the square of the length.
_MOST_LINES_MATCHED = 1000
_LINES_AROUND = 2
_LONGEST_LINE = 200


class Edit(NamedTuple):
    old_name: str
    new_name: str
    diff: str
    """Every line of both texts, after its sign."""


def edit_in(arguments: Json) -> Edit | None:
    """Two texts whose names differ as `old_string` and `new_string` do."""
    for name, old in arguments.items():
        partner = _OLD.sub(lambda found: _NEW_FOR_OLD[found[0]], name, count=1)
        if partner != name and isinstance(old, str) and isinstance(new := arguments.get(partner), str):
            return Edit(name, partner, _diff(*(text.split("\n") if text else [] for text in (old, new))))
    return None


def is_patch(text: str) -> bool:
    return bool(_PATCH.match(text))


def hunks_of(patch: str) -> str:
    """A patch of git's without its headers and binary data. One with a redacted secret comes as a comment."""
    patch = re.sub("(?m)^# ", "", patch) if patch.startswith("#") else patch
    return _HEADER.sub(lambda header: "".join(_MODE.findall(header[0])), patch)


def changes_in(diff: str) -> str:
    """The changed lines and those next to them. A long line is cut to where it starts to differ from the old one."""
    shown: list[str] = []
    for is_same, run in groupby(diff.split("\n"), lambda line: line[:1] in ("", " ")):
        some = list(run)
        if is_same and len(some) > 2 * _LINES_AROUND + 1:
            some[_LINES_AROUND:-_LINES_AROUND] = [f"⋯ {len(some) - 2 * _LINES_AROUND:,} unchanged lines"]
        old, new = ([line[1:] for line in some if line[:1] == sign] for sign in "-+")
        equal = {text: len(commonprefix(pair)) for pair in zip(old, new, strict=False) for text in pair}  # noqa: RUF071
        shown += (_clipped(line, equal.get(line[1:], 0)) for line in some)
    return "\n".join(shown)


def _clipped(line: str, at: int) -> str:
    if len(line) <= _LONGEST_LINE:
        return line
    start = max(1, at - _LONGEST_LINE // 4)
    end = start + _LONGEST_LINE
    return line[0] + "…" * (start > 1) + line[start:end] + "…" * (end < len(line))


def _diff(old: list[str], new: list[str]) -> str:
    matcher = SequenceMatcher(None, old[:_MOST_LINES_MATCHED], new[:_MOST_LINES_MATCHED])
    lines, old_done, new_done = [], 0, 0
    for old_at, new_at, size in [*matcher.get_matching_blocks()[:-1], (len(old), len(new), 0)]:
        lines += [f"-{line}" for line in old[old_done:old_at]] + [f"+{line}" for line in new[new_done:new_at]]
        lines += [f" {line}" for line in old[old_at : old_at + size]]
        old_done, new_done = old_at + size, new_at + size
    return "\n".join(lines)

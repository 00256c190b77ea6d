"""Finding text in a trajectory, and the words by which an index finds the sessions to look in."""

import re
from collections.abc import Iterable, Iterator
from itertools import filterfalse
from typing import Any

from msgspec import Struct

from witty_insight.model.anchors import anchors_of
from witty_insight.model.step import Step, text_of
from witty_insight.model.trajectory import Trajectory

_AROUND = 60
_LONGEST_WORD = 32
# These scripts have no spaces between words, so each character counts as one.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
    "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"
)
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W_{_UNSPACED}]+")
_ASCII_BREAKS = bytes(code if code > 127 or chr(code).isalnum() else 32 for code in range(256))
_ADDED_LINE = re.compile(r"^(?:# )?\+(.*)", re.MULTILINE)
_HAS_HUMP = re.compile(r"[a-z][A-Z]")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


class Hit(Struct, frozen=True, kw_only=True):
    session_id: str
    step_id: int
    timestamp: str
    agent: str
    field: str
    """message, reasoning, arguments, result, effect, file (a line that the step wrote) or shared_file (it may have)."""
    snippet: str
    anchor: str
    """Names the step in a link to the viewer."""


def texts(step: Step) -> Iterator[tuple[str, str]]:
    yield "message", text_of(step.message)
    yield "reasoning", step.reasoning
    for use in step.uses:
        yield "arguments", "\n".join([use.name, *_lines(use.arguments)])
        yield "result", text_of(use.result)
    for effects in step.effects.values():
        yield "effect", "\n".join(one.text for one in effects)
    for file in step.changes:
        field = "shared_file" if file.doubt or file.step_ids[1:] else "file"
        yield field, "\n".join([file.path, *_ADDED_LINE.findall(file.patch.partition("@@ -")[2])])


def searched(steps: Iterable[Step]) -> set[str]:
    return {text for step in steps for _, text in texts(step) if text}


def _lines(value: Any, name: str = "") -> Iterator[str]:
    """Arguments as they were meant, without JSON's escapes."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _lines(item, f"{key}: ")
    elif isinstance(value, list):
        for item in value:
            yield from _lines(item, name)
    else:
        yield f"{name}{value}"


def index_words(text: str) -> set[str]:
    """With the tails of camelCase words, so that `config` finds `loadConfig`."""
    # Splitting bytes is several times as fast as the pattern, which is then needed only outside ASCII.
    words = set(text.encode(errors="replace").translate(_ASCII_BREAKS).decode().split())
    if not text.isascii():
        words = {part for word in words for part in ((word,) if word.isascii() else _WORD.findall(word))}
    mixed = [
        word
        for word in filterfalse(str.islower, words)
        if len(word) <= _LONGEST_WORD and _HAS_HUMP.search(word)
    ]
    words.update([word[hump.start() :] for word in mixed for hump in _HUMP.finditer(word)])
    return {word[:_LONGEST_WORD] for word in " ".join(words).casefold().split()}


def query_words(query: str) -> list[str]:
    """A text that holds the query from a word's start has a word that starts with each of these."""
    return [word.casefold()[:_LONGEST_WORD] for word in _WORD.findall(query)]


def pattern_of(query: str) -> re.Pattern[str]:
    return re.compile("(" + r"\s+".join(map(re.escape, query.split())) + ")", re.IGNORECASE)


def hits(trajectory: Trajectory, query: str) -> Iterator[Hit]:
    """One for each step that has the text, whatever its case and spacing."""
    pattern = pattern_of(query)
    for step, anchor in zip(trajectory.steps, anchors_of(trajectory.steps), strict=True):
        for field, text in texts(step):
            if found := pattern.search(text):
                start, end = max(0, found.start() - _AROUND), found.end() + _AROUND
                snippet = "…" * (start > 0) + " ".join(text[start:end].split()) + "…" * (end < len(text))
                yield Hit(
                    session_id=trajectory.id,
                    step_id=step.number,
                    timestamp=step.timestamp,
                    agent=trajectory.agent,
                    field=field,
                    snippet=snippet,
                    anchor=anchor,
                )
                break

"""The pieces of a text by which it is recognised inside another."""

import re
from collections.abc import Iterator
from typing import Any

from witty_insight.model.fingerprint import Argument
from witty_insight.model.message import Message, digest

# A shorter text turns up in unrelated calls by chance.
DISTINCT_TEXT, DISTINCT_TASK, DISTINCT_QUERY = 24, 12, 8
PHRASE_LENGTH = 60
_MOST_PHRASES, _MOST_ARGUMENTS, _LONGEST_READ = 8, 4, 4000

# Agents indent what they quote, escape it, and cut off its tags and its numbering.
_BREAK = re.compile(r"""\s*\n[\s#>*-]*(?:\d+[.)] )?|^[\s#>*-]*(?:\d+[.)] )?|</?[\w-]+>|["\\]""")
_HEADING = re.compile(r"\A[^\n]{1,20}:\n\s*(?=\S)")
_CODE = re.compile(r"<code>|```|^Action|^[A-Z_]{3,}: *\{", re.MULTILINE)
_STRING = re.compile(r'"""(.+?)"""|"([^"\n]+)"|(?<!\w)\'([^\'\n]+)\'', re.DOTALL)
_OPENERS, _CLOSERS = "\n:>\"'`([{*-.!?：。“「", "\n<\"'`)]}*.!?\\。”」"


def is_distinct(text: str, length: int) -> bool:
    """Counted in bytes, since a Chinese character says as much as a short word."""
    return len(text) >= length or len(text.encode("utf-8", "replace")) >= length


def phrases_of(answer: str) -> tuple[str, ...]:
    """The starts of an answer's first lines and of its last one."""
    read = answer if len(answer) <= _LONGEST_READ else f"{answer[:2000]}\n{answer[-2000:]}"
    lines = [line[:PHRASE_LENGTH].strip() for line in _BREAK.split(read) if is_distinct(line, DISTINCT_TEXT)]
    lines = lines or [answer[:PHRASE_LENGTH].strip()] * is_distinct(answer, DISTINCT_TEXT)
    return tuple(dict.fromkeys(lines[: _MOST_PHRASES - 1] + lines[-1:]))


def first_phrase(text: str) -> str:
    """Passes over a heading such as "New task:"."""
    return _HEADING.sub("", text[: 4 * PHRASE_LENGTH].lstrip())[:PHRASE_LENGTH].partition("\n")[0].strip()


def stands_in(phrase: str, text: str) -> bool:
    """Whether a text has a phrase as a line, a sentence or a quotation, and not in the middle of a sentence."""
    at = text.find(phrase) if phrase else -1
    while at >= 0:
        before, after = (
            text[max(0, at - 8) : at].rstrip(" ")[-1:],
            text[at + len(phrase) :][:8].lstrip(" ")[:1],
        )
        is_open_ended = len(phrase) >= PHRASE_LENGTH - 1 or phrase[-1] in _CLOSERS
        if before in _OPENERS and (is_open_ended or after in _CLOSERS):
            return True
        at = text.find(phrase, at + 1)
    return False


def is_sentence(phrase: str) -> bool:
    """A path or a name turns up in many prompts."""
    return is_distinct(phrase, DISTINCT_TASK) and (" " in phrase or not phrase.isascii())


def arguments_of(reply: Message) -> Iterator[Argument]:
    """The longest strings of each tool call, or else of the code in the reply."""
    for index, call in enumerate(reply.tool_calls):
        for text in _longest(set(_strings(call.arguments))):
            yield Argument(index, digest(text), first_phrase(text))
    if not reply.tool_calls and (code := _CODE.search(reply.text)):
        found = _STRING.finditer(reply.text, code.start())
        for text in _longest({literal[literal.lastindex or 0].strip() for literal in found}):
            # What follows an escape reads differently once the code has run.
            if is_distinct(start := text.partition("\\")[0], DISTINCT_TASK):
                yield Argument(None, digest(text), first_phrase(start))


def _longest(texts: set[str]) -> list[str]:
    return sorted(texts - {""}, key=lambda text: (-len(text), text))[:_MOST_ARGUMENTS]


def _strings(value: Any, depth: int = 0) -> Iterator[str]:
    if isinstance(value, str):
        yield value.strip()
    elif isinstance(value, dict | list) and depth < 4:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item, depth + 1)

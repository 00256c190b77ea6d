"""Reads from a tool's result whether it failed. docs/findings.md gives the rule and how often it is wrong.

A result is a frame that the agent wrote, around output that may say anything. So the frame is read from the
outside in, and the output's own words count only if the frame says nothing.
"""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import lru_cache
from itertools import chain, takewhile
from typing import Any, NamedTuple

from witty_insight.insights.findings import outcome_words as words
from witty_insight.model.json_text import loads, loads_start

_DEEPEST = 8
_EDGE_LINES = 12
_LONGEST_LINE = 400
_LONGEST_REPR = 200_000

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_QUOTED = re.compile(r"""(?<![^\s=:(\[,])b?(?!["'`][\w-]{1,20}["'`])(["'`])(?:\\.|(?!\1)[^\\])*+\1""")
_FIELD = re.compile(r"""(?<!\w)(\w+)["'*]*\s?[:=>][\s"'*]*([\w-]+)["'*]*(?=\s*(?:$|[,;|<>)\]}]|\w+=))""")
# A label, a tag, a remark in brackets, a heading or a rule.
FRAME = re.compile(r"""[\s*"{-]*[^\W\d][\w ()-]{0,30}["*]*(?::(?!\d)|=)|<.*>$|[\[(【].*[\])】]$|#+ |\W*$""")
_OUTPUT_BEGINS = re.compile(
    r"(?i)[\W_]{0,4}(?:[a-z]+ ){0,3}(?:output|stdout|stderr|logs|observation|(?:标准)?输出)\b"
    r"[^\n:>]{0,30}?(?::\**|>|\]|\W*$)"
)
_OUTPUT_ENDS = re.compile(r"(?i)</(?:output|stdout|stderr|content)>$")
_OPENING = re.compile(
    r"(?i)(?:<[\w-]+(?: [^<>]*)?>|```\w*"
    r"|[^\n:]{0,40}(?:result|response|returned|结果)[^\n:]{0,40}:)\s*"
)
_CLOSING = re.compile(r"(?:\s*(?:</[\w-]+>|```))+\Z")
_ERROR_TAG = re.compile(r"<(?:\w+[_-])?error(?: [^<>]*)?>\s*[^<\s]")
# What comes before a status that is only cited: a time, a line number, a hash, a comment, a statement or a command.
_CITES = re.compile(
    r"\d:\d|^\W?\d|^\S+:\d|^[\da-f]{7,} |^(?:#(?!#)|//|\+|[$>] )|[;{]\s*$|\w\.\w*$|\w\([\"']|^(?i:command|cmd):"
    r"|\b(?i:if|when|unless|assert|should|expects?|expected|returns|echo|def|let|var|const)\b"
)


class Evidence(IntEnum):
    WORDS = 1
    FLAG = 2
    STATUS = 3


class Outcome(NamedTuple):
    evidence: Evidence
    failed: bool
    source: str = ""
    """The innermost text that says so. It may be a file's."""


def outcome_of(value: Any, depth: int = 0) -> Outcome | None:
    """None if the value does not say."""
    if depth > _DEEPEST:
        return None
    if isinstance(value, dict):
        return _of_fields({_name(key): item for key, item in value.items()}, depth + 1)
    if isinstance(value, list):
        # A list of results, as against one of records that have a state, such as jobs or orders.
        results = (item for item in value if len(value) == 1 or _is_result(item))
        stated = list(filter(None, (outcome_of(item, depth + 1) for item in results)))
        return max(stated, key=lambda one: (one.failed, one.evidence), default=None)
    if not isinstance(value, str):
        return None
    text = _COLOUR.sub("", value).replace("：", ":").strip()
    found = _of_text(text, depth + 1)
    return found and found._replace(source=found.source or text)


def structure_of(text: str) -> Any:
    """The value that a text spells in JSON or as Python prints it, or None."""
    if not re.match(r'[\[{("]|[A-Z]\w+\(', text):
        return None
    try:
        return loads(text.encode(errors="replace"))
    except ValueError:
        if len(text) > _LONGEST_REPR:
            return None
    try:
        with warnings.catch_warnings(action="ignore"):
            value = _literal(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return value if value and value != [None] else None


def _literal(node: ast.expr | None) -> Any:
    """Unlike `ast.literal_eval`, it reads `Result(code=1)` as its fields."""
    match node:
        case ast.Constant(value=value):
            return value.decode(errors="replace") if isinstance(value, bytes) else value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number))):
            return -number
        case ast.Name(id="true" | "false" as name):
            return name == "true"
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_literal(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {
                key.id if isinstance(key, ast.Name) else str(_literal(key)): _literal(item)
                for key, item in zip(keys, values, strict=True)
            }
        case ast.Call(func=ast.Name(id=name), args=[ast.Constant(value=str(message))]):
            return f"{name}: {message}"
        case ast.Call(keywords=fields):
            return {field.arg: _literal(field.value) for field in fields}
    return None


def _name(key: object) -> str:
    return re.sub(r"[\W_]", "", str(key)).lower()


def _is_result(item: Any) -> bool:
    names = [_name(key) for key in item] if isinstance(item, dict) else []
    return any(words.PAYLOAD.fullmatch(name) or words.ERROR.fullmatch(name) for name in names) and not (
        {"level", "timestamp", "title"} & set(names)
    )


def _of_fields(fields: dict[str, Any], depth: int) -> Outcome | None:
    is_process = any(map(words.STREAM.fullmatch, fields))
    for name, value in fields.items():
        is_status = words.EXIT_STATUS.fullmatch(name) or (is_process and name in ("code", "status"))
        if is_status and isinstance(value, int | str) and re.fullmatch(r"-?\d{1,10}", str(value)):
            return Outcome(Evidence.STATUS, int(value) != 0)
    is_result = len(fields) == 1 or _is_result(fields)
    flags = [
        _flag(name, value) for name, value in fields.items() if is_result or not words.STATE.fullmatch(name)
    ]
    inner = [
        found
        for name, value in fields.items()
        if isinstance(value, dict) or words.PAYLOAD.fullmatch(name)
        if (found := outcome_of(value, depth))
        and (found.evidence == Evidence.STATUS or words.PAYLOAD.fullmatch(name) or len(fields) == 1)
    ]
    if True in flags:
        return Outcome(Evidence.FLAG, True)
    if False in flags:
        # The tool may have succeeded in running a command that failed.
        statuses = (one for one in inner if one.evidence == Evidence.STATUS and not one.source)
        return next(statuses, Outcome(Evidence.FLAG, False))
    if any(words.ERROR.fullmatch(name) and _is_message(value) for name, value in fields.items()):
        return Outcome(Evidence.FLAG, True)
    return max(inner, key=lambda one: (not one.source, one.evidence, one.failed), default=None)


def _is_message(value: Any) -> bool:
    return (
        not words.NOTHING.fullmatch(value[:40].lower())
        if isinstance(value, str)
        else bool(isinstance(value, dict | list) and value)
    )


def _flag(name: str, value: Any) -> bool | None:
    """True for a failure. `is_error: false` is only a default, so it states no success."""
    said = str(value).lower() if isinstance(value, str | bool) else ""
    if words.SUCCESS.fullmatch(name):
        return True if words.NO.fullmatch(said) else False if words.YES.fullmatch(said) else None
    if words.STATE.fullmatch(name):
        return True if words.BAD.fullmatch(said) else False if words.GOOD.fullmatch(said) else None
    return True if words.ERROR.fullmatch(name) and words.YES.fullmatch(said) else None


def _of_text(text: str, depth: int) -> Outcome | None:
    if (value := structure_of(text)) is not None:
        return outcome_of(value, depth)
    lines = [line for line in map(str.strip, text.replace("><", ">\n<").splitlines()) if line]
    if not lines:
        return None
    begins = next((at for at, line in enumerate(lines[:_EDGE_LINES]) if _OUTPUT_BEGINS.match(line)), None)
    head = _stated(_frame(lines) if begins is None else lines[:begins])
    if head and begins is not None and head.evidence == Evidence.STATUS:
        return head._replace(source=lines[begins])
    tail = _stated(_frame(takewhile(lambda line: not _OUTPUT_ENDS.search(line), reversed(lines))))
    if tail and begins:
        tail = tail._replace(source="\n".join(lines[begins:]))
    if stated := max(
        filter(None, (head, tail)), key=lambda one: (one.evidence, not one.failed), default=None
    ):
        return stated
    if _ERROR_TAG.match(text) or words.ERROR_LINE.match(lines[0][:_LONGEST_LINE]):
        return Outcome(Evidence.WORDS, True)
    if opening := _OPENING.match(text):
        return outcome_of(_without_closing(text[opening.end() :]), depth)
    if begins is not None and (label := _OUTPUT_BEGINS.match(lines[begins])):
        output = "\n".join([lines[begins][label.end() :], *lines[begins + 1 :]])
        return outcome_of(_without_closing(output), depth)
    if text[0] in "[{" and (start := loads_start(text.encode(errors="replace"))):
        return outcome_of(start, depth)
    return Outcome(Evidence.WORDS, True) if _ends_in_error(lines) else None


def _without_closing(text: str) -> str:
    return text[:-100] + _CLOSING.sub("", text[-100:])


def _frame(lines: Iterable[str]) -> Iterator[str]:
    """From one end, as far as the first line that looks like none of a frame's."""
    for _, line in zip(range(_EDGE_LINES), lines, strict=False):
        yield line
        if not FRAME.match(line):
            return


def _stated(lines: Iterable[str]) -> Outcome | None:
    """The strongest evidence, and of that the outermost."""
    return max(filter(None, map(_of_line, lines)), key=lambda one: one.evidence, default=None)


@lru_cache(maxsize=1)  # The line of a short result is both its head and its tail.
def _of_line(line: str) -> Outcome | None:
    if line.isascii() and not words.ANY_SIGN.search(line.lower()):
        return None
    line = _QUOTED.sub("…", line)
    # Output that ends without a newline runs into the agent's closing remark.
    remark = re.search(r"(?<=\S)[\[(<][^\[(]{8,80}[\])>]$", line[-100:])
    for part in chain([line[:_LONGEST_LINE]], [remark[0]] if remark and " " in remark[0] else []):
        if (status := words.STATED_STATUS.search(part)) and not _CITES.search(part[: status.start()]):
            return Outcome(Evidence.STATUS, int(status[1]) != 0)
    line = line[:_LONGEST_LINE]
    flags = [
        _flag(_name(field[1]), field[2])
        for field in (_FIELD.finditer(line.partition("[{")[0]) if re.search("[:=>]", line) else ())
        if not _CITES.search(line[: field.start()])
    ]
    if True in flags or words.STATED_FAILURE.match(line):
        return Outcome(Evidence.FLAG, True)
    return Outcome(Evidence.FLAG, False) if False in flags or words.STATED_SUCCESS.match(line) else None


def _ends_in_error(lines: list[str]) -> bool:
    """A complaint that ordinary output follows did not stop the program."""
    ending = (line[:_LONGEST_LINE] for line in reversed(lines[-3 * _EDGE_LINES :]))
    last = next((line for line in ending if not words.AFTER_ERROR.match(line)), "")
    return any(kind.match(last) for kind in (words.ERROR_LINE, words.COMPLAINT, words.FAILED_TESTS))

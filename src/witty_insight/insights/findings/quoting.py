"""Tells a file that holds a failure from a failure to read it, by what the tool was asked to do."""

import re

from witty_insight.insights.findings import outcome_words as words
from witty_insight.insights.findings.outcome import FRAME, Evidence, Outcome, structure_of
from witty_insight.model.step import Step, ToolUse, text_of

_READING_TOOL = re.compile(r"(?i)(?:^|[_.-])(?:read|view|cat|grep|open)(?:$|[_-]|file)")
_PICKS_LINES = re.compile(r"head|tail|[ez]?grep|rg|sed|awk")
_READING_PROGRAM = re.compile(rf"{_PICKS_LINES.pattern}|cd|z?cat|nl|tac|jq|less|more|sort|uniq|cut|view")
_OF_READING = re.compile(
    r"(?i).{0,200}?(?:\b(?:file|path|directory|argument|parameter|tool)s?\b|文件|路径|参数)"
)
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_BLOCK = re.compile(r"(?s)```\w*\n(.*?)```")
_FILE = re.compile(r"[\w-]{1,80}\.[A-Za-z]\w*|(?<=/)[\w-]+$")
_LONGEST_COMMAND = 2000


def quotes_a_file(step: Step, use: ToolUse, outcome: Outcome) -> bool:
    """A failure to read is brief, or speaks of the file or the program. Anything else is what was read."""
    # An agent with no tools is given its command in a block of the reply.
    arguments = use.arguments if use.name else {"command": _BLOCK.findall(text_of(step.message))}
    asked = arguments.get("command") or arguments.get("cmd") or arguments.get("commands") or ""
    command = (";".join(map(str, asked)) if isinstance(asked, list) else str(asked))[:_LONGEST_COMMAND]
    command = re.sub(r"^(?:\S*/)?(?:ba|z)?sh;-l?c;", "", command)
    parts = re.split(r"&&|[|;\n]", _QUOTED.sub("", command))
    programs = [part.split()[0] for part in parts if part.strip()]
    if not (all(map(_READING_PROGRAM.fullmatch, programs)) if programs else _READING_TOOL.search(use.name)):
        return False
    files = [file for value in arguments.values() for file in _FILE.findall(str(value)[:_LONGEST_COMMAND])]
    if not programs and not files:
        return False
    result = outcome.source
    if any(name in result for name in [*files, *(f"{program}: " for program in programs)]):
        return False
    if isinstance(value := structure_of(result), dict):
        return not any(words.PAYLOAD.fullmatch(name) for name in map(str, value)) and len(value) > 2
    lines = [line for line in map(str.strip, result.splitlines()) if line]
    if outcome.evidence == Evidence.WORDS:
        return not _OF_READING.match(result) and (
            len(lines) > 1 or any(map(_PICKS_LINES.fullmatch, programs))
        )
    return len(lines) > 1 and any(not FRAME.match(line) and not _is_verdict(line) for line in lines)


def _is_verdict(line: str) -> bool:
    return bool(words.STATED_STATUS.search(line[:200]) or words.STATED_FAILURE.match(line))

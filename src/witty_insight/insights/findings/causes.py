"""Reduces a failed tool's result to one line, which is the same for errors of one sort."""

import re

from witty_insight.insights.findings import outcome_words as words
from witty_insight.model.printable import shortened

_EDGE, _LONGEST_LINE = 3000, 300
# A result in JSON has its output in one string.
_BREAK = re.compile(r'\n|\\n|"(?:\w*(?:output|error|message)|stdout|stderr)": ?"|"[,}]')
_MARGIN = re.compile(r"^(?:E {3,}|(?:Output|Stderr|Stdout): )|\x1b\[[\d;]*m|</?[a-z_]+>")
_PATH = re.compile(
    r"(?:[A-Za-z]:)?[\w.~@%+-]*(?:[/\\][\w.~@%+-]+)+/?|\b[\w-]+(?:\.[\w-]+)*\.[a-z]\w{0,4}\b(?![.(])"
)
# A bare name is known to be a path by what the system says of it.
_NAMED_FILE = re.compile(
    r"[^\s:'\"]+(?=['\"]?: (?:No such file|Is a directory|Not a directory|Permission denied))|(?<=directory: ')[^']+"
)
_SAYS_NOTHING = re.compile(r"Traceback.*|[\w ]+:|(?:[\w ]+: )?\((?:none|empty)\)")
_NUMBER = re.compile(r"\b(?:0x)?(?=[a-f-]*\d)[\da-f-]{7,}\b|\d+(?:[.,]\d+)*", re.IGNORECASE)


def cause_of(result: str) -> str:
    """An error's own line is taken before an exit status, which says the same of all errors."""
    text = result if len(result) < 2 * _EDGE else f"{result[:_EDGE]}\n{result[-_EDGE:]}"
    lines = [_MARGIN.sub("", line[:_LONGEST_LINE]).strip() for line in _BREAK.split(text)]
    lines = [line for line in lines if any(map(str.isalpha, line))]
    said = [line for line in lines if not (words.STATED_STATUS.search(line) or _SAYS_NOTHING.fullmatch(line))]
    errors = (line for line in reversed(said) if words.ERROR_LINE.match(line) or words.COMPLAINT.match(line))
    line = next(errors, (said or lines or [""])[-1])
    return shortened(_NUMBER.sub("N", _PATH.sub("PATH", _NAMED_FILE.sub("PATH", line))), 120)

"""Finds passwords in text of dotenv's shape, NAME=value, where the name is enough to show them."""

import re
import string
from collections.abc import Iterator

from witty_insight.redact.names import hint_of, is_setting, names_chosen_secret
from witty_insight.redact.patterns import Span, compiled

ASSIGNED = r"(?:(?i:pass|pwd|secret|psk)|TOKEN|KEY)\w*=[^=\s]"
_IN_NAMES = f"{string.ascii_letters}{string.digits}_.".encode()
_LONGEST_NAME, _LONGEST_VALUE, _SHORTEST_VALUE = 80, 256, 4

# The text may be JSON within JSON. At any depth, what follows the quote that ends a string is one of these.
_STRING_GOES_ON = r"(?![,:}\]\s]|\\+[nr]|\\*\"|\Z)"
_ESCAPE = r"\\++[^nrt\"\\]"
_QUOTED = re.compile(
    rf"""(\\*+["'])(?![\s,:+)}}\]])((?:[^\r\n"\\]|{_ESCAPE}|\\++"{_STRING_GOES_ON})+?)\1""".encode()
)
_WORD = re.compile(rf"""(?:[^\s"'`\\]|{_ESCAPE})++""".encode())
_REST_OF_LINE = re.compile(rf"""(?:[^\r\n"\\ ]|{_ESCAPE}| ++(?![#\\"\r\n]))++""".encode())
_NEXT_THING = re.compile(rb"(?:[&;,]|\\+u0026)\w{3,}=|;\Z|\Z")
_BREAK = r"(?:\n|\\+n)"
# Tools put the number of a line, its file or a sign of a diff before it.
_MARGIN = r"(?:[^\s\\]*:| *\d+(?:\t|\\+t|→|\\+u2192|[:|] ?)|[+-])?(?:export )?"
_STARTS_LINE = re.compile(rf'(?:{_BREAK}|"|\A){_MARGIN}\Z'.encode())
_AFTER_SETTING = re.compile(
    rf'(?:{_BREAK}|"|\A){_MARGIN}[A-Z_\d]+=(?:[^\n\\]|\\+[^n\\])*{_BREAK}{_MARGIN}\Z'.encode()
)
_BEFORE_SETTING = re.compile(rf"(?:\r|\\+r)?{_BREAK}{_MARGIN}[A-Z_\d]+=".encode())
_ENDS_LINE = re.compile(rb' *(?:[\r\n#]|\\+[rn]|\\*"|\Z)')

_TOKEN = re.compile(rb"(?=.*\d)(?=.*[A-Za-z]).{12}")
_STAND_IN = re.compile(
    r"(?i)(?:my|your|the|a)?[_ -]?(?:pass(?:word|wd)?|secret)|none|null|nil|true|false|undefined|todo|[*x.#_-]+"
    r"|.*(?:your[_ -]|[_ -]here$|change[_ -]?(?:me|this|it)|replace[_ -]?(?:me|this|with)|placeholder|example"
    r"|dummy|not[_ -](?:needed|required|used)|\[REDACTED).*"
)
_REFERENCE = re.compile(
    rb"\$(?:[{(@*]|\d\Z|[A-Z_][A-Z_\d]*\b|[a-z_]+\Z)|.*(?:\$\{|\$\(|\{\{|\{\w*\}|%\(\w+\)|%[sdv]\b)"
    rb"|[<{`]|\\++(?!u)|%\w+%|[.~]*/"
)
_CODE = re.compile(
    rb"[(\[]|[A-Za-z_][\w.]*(?:[(\[](?:.*[)\]],?|\w*)|[,)]+:?)\Z|[A-Za-z_]+(?:\.[A-Za-z_]+)+\Z|[A-Z]+(?:_[A-Z]+)+\Z"
    rb"|[bfru]{1,2}\Z"
)


def is_stand_in(value: str) -> bool:
    """Whether a value only shows where a secret would go, as `changeme` does."""
    return bool(_STAND_IN.fullmatch(value))


def assigned_spans(text: bytes, at: int) -> Iterator[Span]:
    while match := compiled(ASSIGNED).search(text, at):
        at = text.index(b"=", match.start()) + 1
        before = text[max(0, match.start() - _LONGEST_NAME) : at - 1]
        outside = before.rstrip(_IN_NAMES)
        # The letter of an escape such as \n is no part of the name.
        escape = re.match(rb"u[\da-f]{4}|.", before[len(outside) :]) if outside.endswith(b"\\") else None
        name = before[len(outside) + (escape.end() if escape else 0) :]
        is_chosen = names_chosen_secret(label := name.decode())
        is_issued = name.isupper() and hint_of(label) == "secret" and not is_setting(label)
        span = _value(text, at - 1 - len(name), at, name) if is_chosen or is_issued else None
        if span and (is_chosen or _TOKEN.match(text, *span)):
            at = span[1]
            yield span


def _value(text: bytes, begin: int, at: int, name: bytes) -> Span | None:
    """The name is from `begin`, and what is assigned to it from `at`."""
    before, limit = text[max(0, begin - _LONGEST_VALUE) : begin], at + _LONGEST_VALUE
    starts_line = _STARTS_LINE.search(before)
    if quoted := _QUOTED.match(text, at, limit):
        (start, end), after = quoted.span(2), quoted.end()
    elif word := _WORD.match(text, at, limit):
        cut = _NEXT_THING.search(word[0])
        start, end = at, at + (cut.start() if cut else 0)
        # Among other settings a value fills its line, whereas in a command it ends at a space.
        line = _REST_OF_LINE.match(text, at, limit)
        if (
            starts_line
            and line
            and (_AFTER_SETTING.search(before) or _BEFORE_SETTING.match(text, line.end()))
        ):
            end = line.end()
        after = end
        if _CODE.match(text[start:end]):
            return None
    else:
        return None
    value = text[start:end]
    # A name in lower case is usually a parameter in code, unless the assignment has a line to itself.
    is_variable = name.isupper() or (starts_line and _ENDS_LINE.match(text, after))
    is_count = name.upper() == b"PASS" and (value.isdigit() or value.isalpha())
    if not is_variable or is_count or len(value) < _SHORTEST_VALUE or _REFERENCE.match(value):
        return None
    return None if is_stand_in(value.decode(errors="replace")) else (start, end)

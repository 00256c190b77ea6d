"""Finds passwords where the name is enough to show them: in dotenv's shape, YAML and connection strings."""

import re
import string
from collections.abc import Iterator

from witty_insight.redact.names import hint_of, is_setting, names_chosen_secret, repeats_name
from witty_insight.redact.patterns import Span, compiled

ASSIGNED = r"(?:(?i:pass|pwd|_pw|secret|psk)|_CRED|TOKEN|KEY)\w*(?:=|: |:[-=])[^=\s]"
_TIE = re.compile(rb"=|:.")
_IN_NAMES = f"{string.ascii_letters}{string.digits}_.".encode()
_LONGEST_NAME, _LONGEST_VALUE, _SHORTEST_VALUE = 80, 256, 4

# The text may be JSON within JSON. At any depth, what follows the quote that ends a string is one of these.
_STRING_GOES_ON = r"(?![,:}\]\s]|\\+[nr]|\\*\"|\Z)"
_ESCAPE = r"\\++[^nrt\"\\]"
_QUOTED = re.compile(
    rf"""(\\*+["'])(?![\s,:+)}}\]])((?:[^\r\n"\\]|{_ESCAPE}|\\++"{_STRING_GOES_ON})+?)\1""".encode()
)
_WORD = re.compile(rf"""(?:[^\s"'`\\]|{_ESCAPE})++""".encode())
_SHELL_WORD = re.compile(rf"""(?![\d.]+:\d)(?:[^\s"'`;&|)\\]|{_ESCAPE})++""".encode())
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
_STARTS_ENTRY = re.compile(rf'(?:{_BREAK}|"|\A){_MARGIN} *(?:- )?\Z'.encode())
_DEFAULT = re.compile(rb"""(?:\\*["'])?\$\{\w+:?[-=]""")
_UP_TO_BRACE = re.compile(rf"""(?:\\*["'])?((?:[^\r\n"'\\}}]|{_ESCAPE})++)(?:\\*["'])?\}}""".encode())
_CONNECTION_KEY = (
    r"(?i:\b(?:host|server|data source|port|user(?: ?id|name)?|uid|dbname|database|initial catalog))="
)
_AFTER_CONNECTION_KEY = re.compile(
    rf"{_CONNECTION_KEY}(?:[^\n\\(]|\\+[^n\\])*(?:[^,] |[;&]|u0026)\Z".encode()
)
_BEFORE_CONNECTION_KEY = re.compile(rf"[; ]+{_CONNECTION_KEY}".encode())

_TOKEN = re.compile(rb"(?=.*\d)(?=.*[A-Za-z]).{12}")
_STAND_IN = re.compile(
    r"(?i)(?:my|your|the|a)?[_ -]?(?:pass(?:word|wd)?|secret)|none|null|nil|true|false|undefined|todo|[*x.#_-]+"
    r"|.*(?:your[_ -]|[_ -]here$|change[_ -]?(?:me|this|it)|replace[_ -]?(?:me|this|with)|placeholder|example"
    r"|dummy|not[_ -](?:needed|required|used)|\[REDACTED).*"
)
_REFERENCE = re.compile(
    rb"\$(?:[{(@*]|\d\Z|[A-Z_][A-Z_\d]*\b|[a-z_]+\Z)|.*(?:\$\{|\$\(|\{\{|\{\w*\}|%\(\w+\)|%[sdv]\b)"
    rb"|[<{`]|\\++(?!u)|%\w+%|[.~]*/|[\w./-]+\.(?:json|pem|txt|ya?ml)\Z"
)
_CODE = re.compile(
    rb"[(\[]|[A-Za-z_][\w.]*(?:[(\[](?:.*[)\]],?|\w*)|[,)]+:?)\Z|[A-Za-z_]+(?:\.[A-Za-z_]+)+\Z|[A-Z]+(?:_[A-Z]+)+\Z"
    rb"|[bfru]{1,2}\Z"
)
_TYPE = re.compile(rb"(?i)(?:secret)?(?:str(?:ing)?|bytes)\W*|bool(?:ean)?|number|[&*!|>].*|.*[;,]")


def is_stand_in(value: str) -> bool:
    """Whether a value only shows where a secret would go, as `changeme` does."""
    return bool(_STAND_IN.fullmatch(value))


def assigned_spans(text: bytes, at: int) -> Iterator[Span]:
    while match := compiled(ASSIGNED).search(text, at):
        tie = _TIE.search(text, match.start())
        assert tie
        before, at = text[max(0, match.start() - _LONGEST_NAME) : tie.start()], tie.end()
        outside = before.rstrip(_IN_NAMES)
        # The letter of an escape such as \n is no part of the name.
        escape = re.match(rb"u[\da-f]{4}|.", before[len(outside) :]) if outside.endswith(b"\\") else None
        name = before[len(outside) + (escape.end() if escape else 0) :]
        is_chosen = names_chosen_secret(label := name.decode())
        is_issued = name.isupper() and hint_of(label) == "secret" and not is_setting(label)
        span = _value(text, name, tie) if is_chosen or is_issued else None
        if (
            span
            and _may_be_secret(label, text[span[0] : span[1]])
            and (is_chosen or _TOKEN.match(text, *span))
        ):
            at = span[1]
            yield span


def password_in_command(text: bytes, at: int) -> Span | None:
    """Takes the place of a password in a shell's text, where a reference or a stand-in may be instead."""
    quoted = _QUOTED.match(text, at, at + _LONGEST_VALUE)
    found = quoted or _SHELL_WORD.match(text, at, at + _LONGEST_VALUE)
    span = found.span(2 if quoted else 0) if found else (at, at)
    return span if _may_be_secret("", text[span[0] : span[1]]) else None


def _may_be_secret(name: str, value: bytes) -> bool:
    is_count = name.upper() == "PASS" and (value.isdigit() or value.isalpha())
    if is_count or len(value) < _SHORTEST_VALUE or _REFERENCE.match(value):
        return False
    return not (is_stand_in(plain := value.decode(errors="replace")) or repeats_name(name, plain))


def _value(text: bytes, name: bytes, tie: re.Match[bytes]) -> Span | None:
    """What follows the sign after a name, unless that is code."""
    begin, at = tie.start() - len(name), tie.end()
    before, limit = text[max(0, begin - _LONGEST_VALUE) : begin], at + _LONGEST_VALUE
    default = _DEFAULT.match(text, at, limit)
    if default or before.endswith(b"${"):
        found = _UP_TO_BRACE.match(text, default.end() if default else at, limit)
        return found.span(1) if found else None
    if tie[0] == b"=":
        return _assigned(text, name, before, at)
    return _in_yaml(text, name, at) if tie[0] == b": " and _STARTS_ENTRY.search(before) else None


def _in_yaml(text: bytes, name: bytes, at: int) -> Span | None:
    quoted = _QUOTED.match(text, at, at + _LONGEST_VALUE)
    found = quoted or _WORD.match(text, at, at + _LONGEST_VALUE)
    # Test runners begin their lines with PASS.
    if not found or not _ENDS_LINE.match(text, found.end()) or name.upper() == b"PASS":
        return None
    is_code = not quoted and (_CODE.match(found[0]) or _TYPE.fullmatch(found[0]))
    # Under a name in lower case, mere words are usually a variable or a label.
    is_setting = name.isupper() or re.search(rb"\d", re.sub(rb"\\u\w{4}", b"", found[0]))
    return found.span(2 if quoted else 0) if is_setting and not is_code else None


def _assigned(text: bytes, name: bytes, before: bytes, at: int) -> Span | None:
    starts_line, limit = _STARTS_LINE.search(before), at + _LONGEST_VALUE
    in_connection = name.isalpha() and _AFTER_CONNECTION_KEY.search(before)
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
        elif key := _BEFORE_CONNECTION_KEY.search(text, at, end + 20):
            end = min(end, key.start())
        after = end
        if _CODE.match(text[start:end]):
            return None
    else:
        return None
    # A name in lower case is usually a parameter in code, unless the assignment has a line to itself.
    is_variable = name.isupper() or (starts_line and _ENDS_LINE.match(text, after))
    is_option = before.endswith(b"--") or (before.endswith(b"-") and name.startswith(b"D"))
    in_connection = in_connection or (name.isalpha() and _BEFORE_CONNECTION_KEY.match(text, after))
    return (start, end) if is_variable or is_option or in_connection else None

"""Finds random-looking values that a name, a header or a command shows to be secrets."""

import re
import string
from collections.abc import Iterator

from witty_insight.redact.assignments import password_in_command
from witty_insight.redact.names import CHINESE_WORDS, WORDS, Hint, hint_of
from witty_insight.redact.patterns import BLANK, GAP, QUOTE, SPACE, Span, compiled
from witty_insight.redact.randomness import looks_random, oddness

_CHINESE = "|".join(
    f"{word}|" + "".join(rf"\\+u{ord(character):04x}" for character in word) for word in CHINESE_WORDS
)
_OPERATOR = r"(?:[:?]=|:-|=>|<-|={1,3}|:|\|\|=?|\?\?=?|\x{ff1a}|\\+u(?i:ff1a))"
_CLOSING = rf"{QUOTE}?[\])*]{{0,2}}"
_LITERAL = rf"(?:[\w.:]+\(|\[\]byte\()?[bruL@]?{QUOTE}"
_TIES = (
    # name: str = "…", and name string = "…"
    rf"(?::? [\w&\[][\w\[\]|.<>?' ]*|:\w+|\[\d*\]) ?= ?{_LITERAL}",
    # name = "…", also on the next line or as a default
    rf"{_CLOSING}{BLANK}*(?:{_OPERATOR}| or ){SPACE}*(?:\({SPACE}*)?{_LITERAL}(?:{QUOTE}{QUOTE})?",
    # name=…, **name:** …, and a block in YAML
    rf"{_CLOSING}{BLANK}*{_OPERATOR}(?:\*\* )?{BLANK}*(?:[|>]-?{SPACE}+)?{QUOTE}?",
    # - name: NAME, then value: …
    rf"{QUOTE}?,?{SPACE}*{QUOTE}?(?i:value|default){QUOTE}? ?[:=] ?{QUOTE}?",
    # set("name", "…"), setName("…") and <name>…
    rf"(?:{QUOTE},{SPACE}*|\(){QUOTE}|{QUOTE}?>",
    # --name …, ENV NAME … and "the name is …"
    rf"(?: is:?)?{BLANK}+{QUOTE}?",
)
_ESCAPED = r"\\+(?:u00[2-7][0-9a-fA-F]|[!#-\[\]-ac-eg-mo-qsv-~])"
_CHARACTERS = rf"[!#-\[\]-~]++|{_ESCAPED}"
_SHORTEST: dict[Hint, int] = {"password": 8, "secret": 12, "key": 16}
# Only this many bytes of a value are judged. Otherwise a text full of names would take quadratic time.
_LONGEST = 256
_SOME = r"[!#-~][!-~]{7}"
NAME = rf"(?i:{WORDS})[\w-]*|{_CHINESE}"
NAMED = rf"({NAME})({'|'.join(_TIES)}){_SOME}"
PLACED = "|".join(
    (
        r"(?:Bearer|(?i:authorization)\W+[A-Za-z-]+) ()[\w+/.~%|:\\-]{12}",
        rf"(?:-u|--user|--proxy-user)(?:{GAP}|=)?{QUOTE}?[\w.@+-]*:(){_SOME}",
        rf"(?:mysql\w*|mariadb|sshpass|login|mongo\w*)(?:{GAP}{QUOTE}?[\w.@:/=-]+){{0,8}}?"
        rf"{GAP}{QUOTE}?-p{GAP}?{QUOTE}?(){_SOME}",
        rf"redis-cli(?:{GAP}[!-\[\]-~]+){{0,8}}?{GAP}-a{GAP}{QUOTE}?(){_SOME}",
        rf"(?i:cookie){QUOTE}?: ?{QUOTE}?()[\w.-]+=",
    )
)
_COOKIES = 5
_COUNT = re.compile(rb'tokens":(?=\d)')
# After these, a password need not look random. To mysql, a word apart from -p is the database.
_SURELY_PASSWORD = re.compile(
    rb"""(?:\bcurl .* (?:-u|--user)\W*[\w.@+-]+:|\b(?:sshpass|mongo\w*|login) (?:.* )?-p ?|\bredis-cli (?:.* )?-a """
    rb"""|\b(?:mysql\w*|mariadb) (?:.* )?-p)(?P<quote>\\*["'])?\Z"""
)

# In JSON of any depth, what follows the quote that ends a string is one of these.
_AFTER_STRING = r"[,:}\]\s\\]|\Z"
_VALUE = re.compile(rf'(?:{_CHARACTERS}|\\*+"(?!{_AFTER_STRING}))++'.encode())
_STRUCTURE = re.compile(rb"[,:}\]](?:[\d\[\]{},.eE+-]|true|false|null)*")
_TOKEN = re.compile(rb"(?:[\w+/.~%|-]++|\\+/|:(?=\w{20}))++=*")
_NEXT_THING = re.compile(rb"""(?:[&;,]|\\+u0026)[A-Za-z_]{3,}=|</\w+>|\\*["'`]?[.,;)\]}]*\Z""")
_IN_NAMES = f"{string.ascii_letters}{string.digits}_.-".encode()
_LINE_END = re.compile(rb'[\r\n]|\\+[rn]|\\*"|\Z')
_ID = re.compile(rb"[\da-fA-Fx-]+")
_COOKIE = re.compile(rb"(?:; ?)?[\w.-]+=((?:[\w+/.~%|:=-]|\\+/)*)")
_CODE = re.compile(rb"[-!&*(\[{<@$]*[\w$]+(?:(?:\??\.|::|->)[\w$]+)*(?:[(\[,;)}<?]|[=!]=|&&|\|\||\Z)")
_COLOUR = re.compile(rb"(?:033|x1[bB]|e|\x1b)\[[\d;]+m")
_NO_SECRET = re.compile(
    rb"\$\{[\w.]+[}:(\[/#%]|\$\(\w\w+\)|\{\{[\w.]+(?:\}|\Z)|%\(\w+\)s|\[REDACTED|\A(?:\w+://|[.~]*/(?:[a-z]{3,}|Users)/|\$\w+\Z|(?:sha\d+|arn)[:-])"
    # Patterns, alphabets and numbers
    rb"|\(\?[:P=]|\[\^.*\][+*]|\[.*(?:a-z|A-Z|0-9)|\(\.[+*]\)|%[sd]\W+%[sd]|ABCDEFGHIJKLMNOPQRSTUVWXYZ|\A0x[\da-fA-F]{,16}U?L*\Z"
    # Bytes that are written as escapes
    rb"|(?:x[\da-fA-F]{2}\W?){3}"
)


def named_spans(text: bytes, at: int) -> Iterator[Span]:
    # Every reply has several counts, and passing over each by itself would take most of the time.
    searched = _COUNT.sub(b'______":', text)
    while match := compiled(NAMED).search(searched, at):
        word, at = match.span(1)
        start = match.end(2)
        before = text[max(0, word - 40) : word]
        outside = before.rstrip(_IN_NAMES)
        # The letter of an escape such as \n is no part of the name.
        name = before[len(outside) + outside.endswith(b"\\") :] + text[word:at]
        hint = hint_of(name.decode()) if text[word] in _IN_NAMES else "password"
        if hint and (end := _end_of_secret(text, start, hint, name, text[at:start])):
            yield start, (at := end)


def placed_spans(text: bytes, at: int) -> Iterator[Span]:
    """Finds secrets after `Bearer`, in cookies, and in the password options of programs such as curl."""
    while match := compiled(PLACED).search(text, at):
        at = match.start(match.lastindex)
        if match.lastindex == _COOKIES:
            while cookie := _COOKIE.match(text, at):
                at = cookie.end()
                yield from [cookie.span(1)] if is_secret(cookie[1], "key") else []
        elif end := _end_of_secret(text, at, "password", b"-", text[at - 1 : at].strip(b"p ")):
            yield at, (at := end)
        elif (
            option := _SURELY_PASSWORD.search(text[max(0, at - _LONGEST) : at].replace(b"\\n", b"\n"))
        ) and (span := password_in_command(text, at - len(option["quote"] or b""))):
            yield span


def is_secret(value: bytes, hint: Hint) -> bool:
    value = _COLOUR.sub(b"", unescaped(value))
    return (
        len(value) >= _SHORTEST[hint]
        and (hint != "key" or bool(_TOKEN.fullmatch(value)) or len(value) >= 24)
        and looks_random(value)
        and not _NO_SECRET.search(value[:_LONGEST])
    )


def unescaped(value: bytes) -> bytes:
    """A value without its escapes, so that it reads the same however deeply it was nested in JSON."""
    if b"\\" not in value:
        return value
    plain = re.sub(
        rb"\\+u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)).encode(errors="replace"), value
    )
    return re.sub(rb"\\+[nrt]|\\", b"", plain)


def _end_of_secret(text: bytes, start: int, hint: Hint, name: bytes, tie: bytes) -> int | None:
    quote = tie[-1:] if tie.endswith((b'"', b"'", b"`")) else b""
    is_tag = tie.strip(b"\\\"'") == b">"
    # After a name in JSON, a value without quotes is a number or more JSON, and no secret.
    run = None if b'"' in tie and not quote and not is_tag else _VALUE.match(text, start, start + _LONGEST)
    if not run or (is_tag and b"</" not in run[0]):
        return None
    value = run[0].partition(quote)[0].rstrip(b"\\") if quote else _unquoted(run[0])
    end = start + len(value)
    if not is_secret(value, hint):
        return None
    is_setting, is_token = name.isupper() or name.startswith(b"-"), _TOKEN.fullmatch(value)
    if (
        hint == "key"
        and not is_setting
        and (not is_token or (name.lower() == b"key" and _ID.fullmatch(value)))
    ):
        return None
    if quote:
        is_value = not _STRUCTURE.fullmatch(value)
    elif is_setting and tie in (b"=", b" ", b":", b"", b": "):
        is_value = True
    elif not tie.strip():
        # A type such as KeyPtr is followed by the name that it declares.
        is_value = bool(is_token) and len(value) >= 16 and hint != "key"
    elif is_token:
        is_value = not text.startswith(b"(", end)
    else:
        # An unquoted value with punctuation may be code, unless it looks very random and ends its line.
        plain = unescaped(value)
        odd = oddness(plain)
        fills_line = tie.endswith(b" ") and _LINE_END.match(text, run.end())
        is_value = odd >= 8 and bool(not _CODE.match(plain) or (fills_line and odd > 0.7 * len(plain)))
    if is_value and len(value) > _LONGEST - 8 and (whole := _TOKEN.match(text, start)):
        return max(end, whole.end())
    return end if is_value else None


def _unquoted(run: bytes) -> bytes:
    """Cuts an unquoted value off from the code or punctuation that follows it without a space."""
    token = _TOKEN.match(run)
    if token and len(token[0]) >= 16 and run[token.end() :].lstrip(b"\\")[:1] in b"\"'`;,<)]}":
        return token[0].rstrip(b".")
    following = _NEXT_THING.search(run)
    assert following
    return run[: following.start()]

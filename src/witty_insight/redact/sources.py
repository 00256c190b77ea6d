"""Reads the secrets out of the places that keep them: variables, and files of credentials.

These values may then turn up anywhere, with no name beside them.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from urllib.parse import unquote

from witty_insight.redact.assignments import is_stand_in
from witty_insight.redact.named import is_secret
from witty_insight.redact.names import hint_of, is_harmless, is_setting, names_chosen_secret
from witty_insight.redact.randomness import looks_random
from witty_insight.redact.shaped import shaped_spans

_SHORTEST_PASSWORD, _SHORTEST_TOKEN = 6, 12
# Hiding these everywhere would damage code and the calls' own syntax, and anybody can guess them.
_COMMON_WORDS = re.compile(
    r"(?i)postgres(?:ql)?|mariadb|mongodb|rabbitmq|elastic|database|default|testing|develop(?:ment|er)?|localhost"
    r"|docker|public|private|disabled|enabled|required|optional|assistant|content|messages?|function|system"
    r"|openai|claude|gemini|anthropic|ollama|object|string|argon2\w{,2}|[bs]crypt|pbkdf2|sha-?\d{3}"
)
_REFERENCE = re.compile(r"[/~]|\.\.?/|\w+://|\$[{(]|\$[A-Z_]+\Z|[\w./-]+\.(?:json|pem|txt|ya?ml)\Z")
_ENTRY = re.compile(r"""([\w.-]++)["']?[ \t]*[=:][ \t]*("(?:[^"\\]|\\.)*+"|'[^']*+'|[^\s{\[].*)""")
_NETRC_ENTRY = re.compile(r'(?:^|\s)(password)\s+("[^"]*"|[^\s=:]\S*)')
_PGPASS_ENTRY = re.compile(r"[\w.*/-]+:(?:\d+|\*):[^:]*:[^:]*:(.+)")
_URL_PASSWORD = re.compile(r"://[^\s:/@]*:([^\s/]+)@")
_DSN_PASSWORD = re.compile(r"[\w.-]+:(?!//)(\S+)@(?:\w+\(|/|[\w.-]+(?::\d+)?/)")
# In a connection string, among options, or as a shell's default.
_INNER_ENTRY = re.compile(
    r"""(?<![\w.])(?=([\w.]++) ?(?:=|:[-=]) ?(?:'([^']*)'|"([^"]*)"|\{([^}]*)\}|([^;]*+)))"""
)
_DEFAULT = re.compile(r"\$\{\w+:?[-=](.+)\}")
_LONG_WORD = re.compile(r"[A-Za-z0-9]{20,}")
_TOKEN = re.compile(r"[\w+/.~-]{20,}=*")
_JUDGED = 4096
"""Characters of one value."""


def secrets_in_variables(variables: Iterable[tuple[str, str]]) -> set[str]:
    """A password that is also the value of an ordinary setting, such as the database's name, is no secret."""
    secrets, ordinary = set[str](), set[str]()
    for name, value in variables:
        secrets.update(_secrets(name, value[:_JUDGED]))
        ordinary.update([value] if value.isalpha() and not hint_of(name) else [])
    return secrets - ordinary


def secrets_in_file(text: str, path: str = "") -> set[str]:
    """Takes any file that holds credentials: dotenv, INI, YAML, JSON, netrc, pgpass, or a secret alone."""
    file, alone = PurePath(path), text.strip()
    is_alone = "\n" not in alone and (file.parent.name.endswith("secrets") or not any(_entries(alone)))
    entries = [(file.name.removesuffix(".txt"), alone)] if is_alone else []
    unnamed: list[str] = []
    for line in text.splitlines():
        named = list(_entries(line))
        entries += named
        unnamed += [value for name, value in named if not is_harmless(name)] if named else [line]
    tokens = (token for value in unnamed for token in _TOKEN.findall(value) if "//" not in token)
    return secrets_in_variables(entries) | {token for token in tokens if _has_random_word(token)}


def _entries(line: str) -> Iterator[tuple[str, str]]:
    """Programs differ on where a value ends, so each reading is given."""
    if row := _PGPASS_ENTRY.fullmatch(line):
        yield "password", re.sub(r"\\(.)", r"\1", row[1])
        return
    yield from (("url", url) for url in line.split() if "://" in url)
    for name, value in (*_ENTRY.findall(line), *_NETRC_ENTRY.findall(line)):
        if value[0] in "\"'" and value.endswith(value[0]):
            yield from ((name, value[1:-1]), (name, re.sub(r"\\(\W)", r"\1", value[1:-1])))
        elif value[0] != "#":
            yield name, re.split(r"\s+#", value)[0].strip()


def _secrets(name: str, value: str) -> Iterator[str]:
    value, hint = value.strip('"\\ \t\r\n'), name not in ("PWD", "OLDPWD") and hint_of(name)
    if "://" in value:
        data = value.encode("utf-8", "replace")
        yield from (data[start:end].decode() for start, end in shaped_spans(data, 0) if end - start >= 20)
        passwords = (spelling for one in _URL_PASSWORD.findall(value) for spelling in (one, unquote(one)))
        yield from filter(is_chosen_password, passwords)
    elif dsn := _DSN_PASSWORD.match(value):
        yield from filter(is_chosen_password, [dsn[1]])
    if "=" in value or ":-" in value:
        yield from filter(is_chosen_password, _inner_passwords(value))
    if default := _DEFAULT.fullmatch(value):
        value = default[1]
    if hint and value.startswith(('{"', "{\n", "{ ", '["')):
        yield from secrets_in_file(value)
    elif hint and (is_secret(value.encode("utf-8", "replace"), hint) or _is_chosen(name, value)):
        yield value


def _inner_passwords(value: str) -> Iterator[str]:
    """One without quotes may end at a semicolon, or already at another sign, so each reading is given."""
    for name, *quoted, bare in _INNER_ENTRY.findall(value):
        if names_chosen_secret(name):
            yield from quoted
            yield unquote(first := re.split(r"\s|&\w+=|,\w+=|\}", bare)[0])
            yield from (first, bare) if "=" not in bare and "}" not in bare else [first]


def _is_chosen(name: str, value: str) -> bool:
    if not is_chosen_password(value) or is_setting(name) or hint_of(name) == "key":
        return False
    return names_chosen_secret(name) or (len(value) >= _SHORTEST_TOKEN and not value.isdigit())


def is_chosen_password(value: str) -> bool:
    """Whether a password that a person made up is distinct enough to be hidden wherever it appears."""
    return (
        len(value) >= _SHORTEST_PASSWORD
        and sum(map(str.isalnum, value)) >= _SHORTEST_PASSWORD / 2
        and not (_COMMON_WORDS.fullmatch(value) or _REFERENCE.match(value) or is_stand_in(value))
    )


def _has_random_word(token: str) -> bool:
    return any(looks_random(word.encode()) for word in _LONG_WORD.findall(token))

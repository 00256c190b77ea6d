"""Which names suggest a secret."""

import re
from functools import lru_cache
from typing import Literal

Hint = Literal["password", "secret", "key"]
"""What a name suggests. A plain `key` is often a table's, so its value needs more evidence to count as a secret."""

WORDS = "secret|token|key|pass|pwd|_pw|credential|creds|auth|_pat\\b|psk"
CHINESE_WORDS = ("密码", "密钥", "秘钥", "令牌", "口令")

_PARTS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_HINTS: dict[Hint, re.Pattern[str]] = {
    "password": re.compile(
        r"pass ?(?:word|wd|phrase|code)s?\b|\b(?:db|my|pg|ssh|user)?pass\b|\w ?pwd\b|\w pw\b"
    ),
    "secret": re.compile(
        r"(?:secret|token|credentials?)\b|\b(?:creds|auth|authorization|psk|pwd)\b"
        r"|(?:api|access|account|app|auth|client|encryption|licen[sc]e|master|private|secret|signing) ?keys?\b"
    ),
    "key": re.compile(r"\bkey\b| pat$"),
}
# Names of facts about a secret, such as its path, and of keys and tokens that grant no access.
_HARMLESS = re.compile(
    r"(?:\b(?:ids?|name|path|file|dir|sock|url|uri|endpoint|host|arn|type|hash|sha|digest|fingerprint|checksum"
    r"|version|address|regexp?|re|pattern|chars|alphabet|format|prefix|oid|guid|uuid|size|len|length|error)$)"
    r"|\b(?:public|pub|publishable|cache|idempotency|primary|foreign|partition|sort|row|object|host|gpg|registry"
    r"|page|next|continuation|pagination|sync|cancellation) (?:key|token)$"
)
_SETTING = re.compile(
    r"\b(?:hashers?|algorithm|mode|provider|method|user|username|email|scheme|header|ttl|timeout|expiry|expires"
    r"|limit|policy|required|enabled|authentication|min|max|field|label|prompt|message|template|backend|domain"
    r"|issuer|audience|scopes?|region|command|cmd|helper|store|rate|count|stdin|days|hours|minutes|seconds"
    r"|encoder|encoding|hashing|cipher|rounds|validators?|strategy|strength|complexity|rotation|class)$"
    # A pass over something, and the text of a message
    r"|\b(?:first|second|third|last|next|final|single|multi|forward|backward|render|shader|shadow|llvm|compiler"
    r"|analysis|optimi[sz]ation|lint) pass$|^(?:err|error|warn|warning) .*pass ?word$"
)
_CHOSEN = re.compile(r"(?:secret|secret ?key|psk|\w credentials?|\w creds)$")


def _words(name: str) -> str:
    return " ".join(_PARTS.findall(name)).lower()


@lru_cache(maxsize=4096)
def hint_of(name: str) -> Hint | None:
    if is_harmless(name):
        return None
    return next((hint for hint, pattern in _HINTS.items() if pattern.search(_words(name))), None)


def is_harmless(name: str) -> bool:
    return bool(_HARMLESS.search(_words(name)))


def is_setting(name: str) -> bool:
    """Whether the name is that of a choice about secrets, such as PASSWORD_HASHER."""
    return bool(_SETTING.search(_words(name)))


def repeats_name(name: str, value: str) -> bool:
    """Whether a value only spells its name again, as that of a constant in code does."""
    return "_" in name and value.lower().replace("-", "_") == name.lower()


@lru_cache(maxsize=4096)
def names_chosen_secret(name: str) -> bool:
    """Whether the value is one that people make up, as they do a password, and so need not look random."""
    if name in ("PWD", "OLDPWD") or is_setting(name) or not (hint := hint_of(name)):
        return False
    return hint == "password" or bool(_CHOSEN.search(_words(name)))

"""Which names suggest a secret."""

import re
from functools import lru_cache
from typing import Literal

Hint = Literal["password", "secret", "key"]
"""What a name suggests. A plain `key` is often a table's, so its value needs more evidence to count as a secret."""

WORDS = "secret|token|key|pass|pwd|credential|creds|auth|_pat\\b|psk"
CHINESE_WORDS = ("密码", "密钥", "秘钥", "令牌", "口令")

_PARTS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_HINTS: dict[Hint, re.Pattern[str]] = {
    "password": re.compile(r"pass ?(?:word|wd|phrase|code)s?\b|\b(?:db|my|pg|ssh|user)?pass\b|\w ?pwd\b"),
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


@lru_cache(maxsize=4096)
def hint_of(name: str) -> Hint | None:
    words = " ".join(_PARTS.findall(name)).lower()
    if _HARMLESS.search(words):
        return None
    return next((hint for hint, pattern in _HINTS.items() if pattern.search(words)), None)

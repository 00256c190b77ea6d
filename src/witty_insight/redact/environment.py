"""The secrets in an environment, which may then turn up anywhere with no name beside them."""

import json
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote

from witty_insight.redact.named import is_secret
from witty_insight.redact.names import hint_of
from witty_insight.redact.secrets import Finder

# A password that a person made up, such as Winter-Garden-2031.
_CHOSEN = re.compile(r"(?=.*\d)(?=.*[^\W\d])(?![/~.$]|\w+://).{12,}")
_JSON_DEPTH = 3


def secrets_in(environment: Mapping[str, str]) -> list[bytes]:
    """The secret values in an environment, each as it is and as a URL or nested JSON would escape it."""
    values = (secret for name, value in environment.items() for secret in _secrets(name, value))
    return sorted({spelling.encode() for value in values for spelling in _spellings(value)})


def _secrets(name: str, value: str) -> Iterator[str]:
    # Quotes, numbers and whole objects never count as a secret, since they could match the syntax of JSON.
    data = value.encode("utf-8", "replace").strip(b'"\\ \t\r\n')
    value, hint = data.decode(), name != "PWD" and hint_of(name)
    if "://" in value or (hint and value.startswith(('{"', "{\n", "{ ", '["'))):
        inside = (data[start:end] for start, end in Finder().spans(data))
        yield from (one.decode("utf-8", "replace") for one in inside if is_secret(one, "secret"))
    elif hint and re.search(r"[^\d.eE+-]", value):
        is_chosen = hint != "key" and _CHOSEN.fullmatch(value)
        yield from [value] if is_chosen or is_secret(data, hint) else []


def _spellings(value: str) -> Iterator[str]:
    yield from (value, quote(value, safe=""))
    for is_ascii in (True, False):
        escaped = value
        for _ in range(_JSON_DEPTH):
            yield (escaped := json.dumps(escaped, ensure_ascii=is_ascii)[1:-1])

"""Credentials in headers, URLs and command lines, known by their names. Keys that are found go into `secrets`."""

import re
from urllib.parse import unquote, unquote_plus

from witty_insight.model.exchange import Headers
from witty_insight.redact.secrets import PLACEHOLDER

_CREDENTIAL_NAME = re.compile(
    r"auth(?!or$|ority|type)|cookie|credential|secret|passw|passphrase|signature|jwt|bearer|assertion"
    r"|(key|token)(?![a-z])|(?<![a-z])(sig|pwd?|pass|pat)(?![a-z])|^code$",
    re.IGNORECASE,
)
_CREDENTIAL_VALUE = re.compile(r"^(bearer|basic|token) \S|(?<![\w-])(sk-|AIza|eyJ)[\w.-]{12}|api-key", re.I)
_USER_INFO = re.compile(r"(?<=://)([^/?#\s]*)@")
_PARAMETER = re.compile(r"(?<=[?&#])([^=&#?\s]+)=([^&#\s]*)")
# A shorter value, or one with no digit, is a dummy key such as "ollama", which is also an ordinary word.
_SECRET_LIKE = re.compile(r"(?=[\w.~+/-]*\d)[\w.~+/-]{16,}")
_HAS_ONLY_KEY = re.compile(r"authorization$|api-?_?key$|^key$|token$|secret$", re.IGNORECASE)


def _hide(name: str, value: str, secrets: set[str]) -> str:
    if _HAS_ONLY_KEY.search(name) or _CREDENTIAL_VALUE.search(value):
        secrets.update(_SECRET_LIKE.findall(value))
    return PLACEHOLDER


def _is_credential(name: str, value: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(name) or _CREDENTIAL_VALUE.search(value))


def redact_headers(headers: Headers, secrets: set[str]) -> Headers:
    return tuple(
        (
            name,
            _hide(name, value, secrets)
            if _is_credential(name, value)
            else without_credentials(value, secrets),
        )
        for name, value in headers
    )


def without_credentials(url: str, secrets: set[str]) -> str:
    def parameter(match: re.Match[str]) -> str:
        name, value = unquote_plus(match[1]), unquote(match[2])
        return f"{match[1]}={_hide(name, value, secrets)}" if _is_credential(name, value) else match[0]

    return _PARAMETER.sub(parameter, _USER_INFO.sub("", url))


def redact_command(command: tuple[str, ...]) -> list[str]:
    """Hides the values of `--api-key VALUE`, `TOKEN=VALUE` and `-H 'Authorization: VALUE'`."""
    words: list[str] = []
    for before, word in zip(("", *command), command, strict=False):
        named = re.match(r"([\w.-]+)(=|: ?)", word)
        if re.fullmatch(r"-[\w-]+", before) and _CREDENTIAL_NAME.search(before) and not word.startswith("-"):
            words.append(PLACEHOLDER)
        elif named and _CREDENTIAL_NAME.search(named[1]):
            words.append(named[0] + PLACEHOLDER)
        else:
            words.append(without_credentials(word, set()))
    return words

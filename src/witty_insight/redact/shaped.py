"""Secrets that their own shape gives away: keys with a known start, private keys, and passwords in URLs."""

import re
from collections.abc import Iterator

from witty_insight.redact.patterns import Span, compiled
from witty_insight.redact.randomness import looks_random, oddness

# A text may hold JSON, a URL or terminal colours, so an escape also ends the word before.
_START = r"(?:^|[^A-Za-z0-9]|\\[nrt]|\\u[0-9a-fA-F]{4}|%[0-9A-F]{2}|[\[;]\d+m)"
_STARTS = (
    # Model providers
    r"(?:sk|xai|pplx|nvapi|tvly|csk)-|(?:gsk|hf|api_org|r8|lsv2_[a-z]{2})_",
    # Code, packages and builds
    r"(?:gh[pousr]|github_pat|npm|dckr_pat|rubygems|CLOJARS|sgp|sq[apu]|pnu|rdme)_|pypi-AgE|GR1348941|ATATT3"
    r"|gl(?:pat|cbt|dt|ffct|ft|imt|agent|oas|ptt|rt|soat)-|pul-|PMAK-|cmVmdGtu",
    # Clouds and databases
    r"AIza|GOCSPX-|ya29\.|(?:do[opr]_v1|fo1|pscale_(?:tkn|oauth|pw)|sbp|glsa|sntryu)_|HRKU-|hv[sb]\.|dp\.[ps]t\."
    r"|dt0c01\.|sha256~|NRAK-|tk-us-|AGE-SECRET-KEY-1",
    # Payments, messages and documents
    r"(?:[sr]k_(?:live|test|prod)|whsec|shp(?:at|ca|pa|ss)|(?:shippo|duffel)_(?:live|test)|lin_api|ntn)_|EZ[AT]K"
    r"|(?:xox[abeoprs]|xapp|xkeysib|sq0atp|sq0csp|p8e|fio-u|FLWSECK(?:_TEST)?)-|SG\.",
)
_TOKENS = (
    rf"(?:{'|'.join(_STARTS)})[\w-]{{20,}}(?:\.[\w-]{{9,}})*",
    r"(?:AKIA|ASIA|LTAI)[A-Za-z0-9]{12,26}\b|(?:ABIA|ACCA)[A-Z2-7]{16}\b",
    r"eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,}",
    r"(?:ABSK|bedrock-api-key-|ops_eyJ|glc_|sntrys_|fm[12][ar]?_|AKCp|eyJrIjoi)[\w+/]{32,}=*",
    r"(?:dapi|SK)[0-9a-f]{32}\b|pat\w{14}\.[0-9a-f]{64}|atlasv1\.[\w-]{60,}",
)
# JSON may escape an ampersand or a letter with an accent.
_IN_PASSWORD = r"""[^\s"'\\/<>{}\[\]:]|\\+u(?:0026|00[a-f]|0[1-9a-f])"""
_SHAPES = "|".join(
    (
        rf"{_START}({'|'.join(_TOKENS)})",
        rf"://[\w.%+-]*:((?:{_IN_PASSWORD}|:){{6,}})@",
        r"://([\w-]{16,})(?::|:x-oauth-basic)?@",
        r"(-----BEGIN[A-Z0-9 ]* PRIVATE KEY[A-Z ]*-----)",
        r"(?:hooks\.slack\.com/[a-z]+|discord\.com/api/webhooks|webhook\.office\.com/webhookb2)/([\w/@-]{30,})",
        rf":((?:{_IN_PASSWORD}){{4,}})@(?:tcp|unix)\(",
    )
)
_TOKEN, _URL_PASSWORD, _URL_USER, _PRIVATE_KEY, _WEBHOOK, _DSN_PASSWORD = range(1, 7)
SHAPES_ANYWHERE = _SHAPES.replace(_START, "").replace(r"\b", "")

_STAND_IN_PASSWORD = re.compile(
    rb"(?i:(my|your)?_?(pass(word|wd)?|secret)|[*x.]+|%\(\w+\)s|%[sv]:?)|\$([A-Z_\d]+|[a-z_]+|\(\w+\))"
)
_BLOB = re.compile(rb"[\w+/-]{300}")
_KEY_LINE = re.compile(rb"[A-Za-z0-9+/]{32,}=*")
_UNQUOTED = re.compile(rb"""(?:[^"'\\]|\\++[^"'\\])++""")
_KEY_PART = re.compile(rb"[A-Za-z0-9+/]{16}|[A-Za-z0-9+/]=")
_LONGEST_KEY = 20_000


def shaped_spans(text: bytes, at: int) -> Iterator[Span]:
    while match := compiled(_SHAPES).search(text, at):
        kind = match.lastindex
        start, at = match.span(kind)
        value = text[start:at]
        if kind == _PRIVATE_KEY:
            for span in _key_spans(text, at):
                at = span[1]
                yield span
        elif kind in (_URL_PASSWORD, _DSN_PASSWORD):
            yield from [] if _STAND_IN_PASSWORD.fullmatch(value) else [(start, at)]
        elif kind == _TOKEN:
            is_in_blob = text[start - 1 : start] in b"+/_-" and _BLOB.search(
                text, max(0, start - 299), start + 299
            )
            yield from [] if is_in_blob or _is_words(value) else [(start, at)]
        elif kind != _URL_USER or looks_random(value):
            yield start, at


def _is_words(token: bytes) -> bool:
    if re.fullmatch(rb"[a-z_.-]+|[A-Z_]+", token) and not token.startswith((b"AKIA", b"ASIA")):
        return not any(map(looks_random, re.findall(rb"[A-Za-z]{16,}", token)))
    is_odd = oddness(token) > 0 if re.search(rb"[a-z][A-Z]", token) else looks_random(token)
    return not (is_odd or re.search(rb"[A-Za-z0-9]{16}", token))


def _key_spans(text: bytes, start: int) -> Iterator[Span]:
    """Finds a private key's lines, even if numbered, indented, quoted or cut short. Quotes are left in place."""
    if not _KEY_LINE.search(text, start, start + 300):
        return
    end = text.find(b"-----END", start, start + _LONGEST_KEY)
    if end < 0:
        end = start + 250
        for line in _KEY_LINE.finditer(text, start, start + _LONGEST_KEY):
            if line.start() > end + 50:
                break
            end = line.end()
        # The line at which it was cut may be a short one.
        end += len(re.match(rb"(?:(?:\s|\\+[nr]){1,2}[A-Za-z0-9+/=]+(?![ \w]))?", text[end : end + 50])[0])  # type: ignore[index]
    yield from (part.span() for part in _UNQUOTED.finditer(text, start, end) if _KEY_PART.search(part[0]))

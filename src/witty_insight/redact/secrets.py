"""Finds the secrets in a text."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from witty_insight.errors import WittyError
from witty_insight.paths import read_patterns, settings_folder
from witty_insight.redact.assignments import ASSIGNED, assigned_spans
from witty_insight.redact.known import KnownSecrets
from witty_insight.redact.named import NAME, NAMED, PLACED, named_spans, placed_spans, unescaped
from witty_insight.redact.patterns import Span, compiled
from witty_insight.redact.shaped import SHAPES_ANYWHERE, shaped_spans
from witty_insight.redact.sources import is_chosen_password

PLACEHOLDER = "[REDACTED]"
# A shorter secret could be guessed from its hash.
_SHORTEST_NAMED = 20
# Most short texts hold nothing suspect, which this pattern shows in one pass.
_SUSPECT = f"{SHAPES_ANYWHERE}|{NAME}|{PLACED}"
_PLAIN_NAME = re.compile(r"[A-Za-z_]+|[\d.]+")


def placeholder(secret: bytes) -> bytes:
    """A secret's replacement. It ignores escapes, so that a reply still matches its copy in the next request."""
    bare = b"".join(unescaped(secret).split())
    if len(bare) < _SHORTEST_NAMED:
        return PLACEHOLDER.encode()
    return f"[REDACTED:{hashlib.sha256(bare).hexdigest()[:8]}]".encode()


def users_patterns() -> list[Any]:
    named = os.environ.get("WITTY_INSIGHT_SECRETS")
    path = Path(named).expanduser() if named else settings_folder() / "secrets.txt"
    return [_checked(line, where) for where, line in read_patterns(path, is_required=bool(named))]


def _checked(line: str, where: str) -> Any:
    import re2

    try:
        pattern = compiled(line)
    except re2.error:
        raise WittyError(f"{where} is not a pattern in RE2's syntax, which has no look-around") from None
    if pattern.search(b""):
        raise WittyError(f"{where} also matches an empty text; make it need a character")
    return pattern


@dataclass(frozen=True)
class Finder:
    patterns: Sequence[Any] = ()
    """The user's own. If one has groups, only the first that took part in the match is the secret."""
    known: KnownSecrets = field(default_factory=KnownSecrets)
    """It gains the passwords that are found in text of dotenv's shape."""
    literals: Sequence[bytes] = ()
    """The keys of the call at hand."""
    reads_assignments: bool = True

    def spans(self, text: bytes) -> list[Span]:
        """Where the secrets in a text are, in order, and merged where they overlap."""
        found: list[Span] = []
        if suspect := compiled(_SUSPECT).search(text):
            # Earlier lines hold nothing. In a stream the first suspect is often the count of tokens at its end.
            at = max(0, text.rfind(b"\n", 0, suspect.start()))
            found = [*shaped_spans(text, at), *named_spans(text, at), *placed_spans(text, at)]
            found += self.assigned(text, at) if self.reads_assignments else ()
        found += self.known.spans(text)
        for pattern in self.patterns:
            found += map(_secret_of, pattern.finditer(text))
        for literal in self.literals:
            found += (
                (match.span() for match in re.finditer(re.escape(literal), text)) if literal in text else ()
            )
        merged: list[Span] = []
        for start, end in sorted(found):
            if merged and start < merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1])
            elif start < end and not _is_placeholder(text, start, end):
                merged.append((start, end))
        return merged

    def assigned(self, text: bytes, at: int = 0) -> list[Span]:
        """Finds the passwords in text of dotenv's shape, and learns those that cannot be mistaken for code."""
        spans = list(assigned_spans(text, at))
        values = (unescaped(text[start:end]).decode(errors="replace") for start, end in spans)
        self.known.add(one for one in values if is_chosen_password(one) and not _PLAIN_NAME.fullmatch(one))
        return spans

    def may_find(self, text: bytes) -> bool:
        """A quick test. If it is false, neither the text nor any part of it holds a secret."""
        return bool(
            self.patterns
            or any(literal in text for literal in self.literals)
            or any(compiled(pattern).search(text) for pattern in (SHAPES_ANYWHERE, NAMED, PLACED, ASSIGNED))
            or self.known.may_be_in(text)
        )

    def hide(self, text: bytes) -> bytes:
        return replaced(text, ((start, end, placeholder(text[start:end])) for start, end in self.spans(text)))


def replaced(text: bytes, changes: Iterable[tuple[int, int, bytes]]) -> bytes:
    parts, done = [], 0
    for start, end, new in changes:
        parts += [text[done:start], new]
        done = end
    return b"".join([*parts, text[done:]]) if parts else text


def _secret_of(match: Any) -> Span:
    group = next((number for number, text in enumerate(match.groups(), 1) if text is not None), 0)
    return match.start(group), match.end(group)


def _is_placeholder(text: bytes, start: int, end: int) -> bool:
    at = text.rfind(b"[REDACTED", max(0, start - 18), start + 9)
    return at >= 0 and end <= text.find(b"]", at, at + 19) + 1

"""A recorder knows secrets from its agent's environment, and an import does not. This lets each use the other's."""

import re
from collections.abc import Iterable, Iterator

from witty_insight.model.transcript import StoredLines
from witty_insight.redact import Redactor
from witty_insight.store.blobs import Blobs
from witty_insight.store.transcripts import Transcripts, lines_in

_MARK = re.compile(rb"\[REDACTED(?::\w+)?\]")
_LONGEST_SECRET = 500


def hidden_as_before(
    new: list[StoredLines], stored: list[StoredLines], redactor: Redactor
) -> list[StoredLines]:
    """A line that is read again shows what its stored copy hides, and that is then hidden in all new lines."""
    known = set(lines_in(stored))
    if marked := [_MARK.split(line) for line in known if b"[REDACTED" in line]:
        unstored = [line for line in lines_in(new) if line not in known]
        redactor.known.add(
            value for pieces in marked for line in unstored for value in _between(pieces, line)
        )
    return [_redacted(chunk, redactor) for chunk in new] if marked else new


def _between(pieces: list[bytes], line: bytes) -> Iterator[str]:
    if not (pieces[1:] and line.startswith(pieces[0]) and line.endswith(pieces[-1])):
        return
    at = len(pieces[0])
    for number, piece in enumerate(pieces[1:], 2):
        end = len(line) - len(piece) if number == len(pieces) else line.find(piece, at + 1)
        if not 0 < end - at <= _LONGEST_SECRET:
            return
        if not _MARK.search(value := line[at:end]):
            yield value.decode("utf-8", "replace")
        at = end + len(piece)


def hide_in_stored(transcripts: Transcripts, ids: Iterable[str], redactor: Redactor) -> bool:
    """For what an import has stored while the agent ran. Returns whether anything changed."""
    stored = [(id, old) for id in ids for old in transcripts.chunks(id)]
    changed = [(id, old, new) for id, old in stored if (new := _redacted(old, redactor)) != old]
    for id, old, new in changed:
        transcripts.replace(id, old, new)
    return bool(changed)


def _redacted(chunk: StoredLines, redactor: Redactor) -> StoredLines:
    text = b"\n".join(lines_in([chunk]))
    if not redactor.known.may_be_in(text) or (hidden := redactor.json(text)) == text:
        return chunk
    return chunk._replace(data=Blobs().pack(hidden))

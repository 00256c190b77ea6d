"""Opening what a user names for import: a file, gzipped or not, stdin, or a folder of them."""

import gzip
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from witty_insight.errors import WittyError
from witty_insight.interchange.json_stream import JsonStream, ValueTooLarge
from witty_insight.model.json_text import TooDeep, depth_of, loads

STDIN = Path("-")
DEEPEST = 200

_IMPORTABLE = re.compile(r"[^.].*\.(har|json|jsonl|ndjson)(\.gz)?", re.IGNORECASE)
_MAY_BE_TRANSCRIPT = re.compile(
    r"[^.].*\.(json|jsonl|ndjson)(\.gz|\.zst|\.record)?|opencode.*\.db|state_\d+\.sqlite", re.IGNORECASE
)
_LOGIN = re.compile(r"(auth|oauth_creds|credentials|google_accounts|mcp-(auth|oauth-tokens.*))\.json")
_HAR = re.compile(r'\{\s*(?:"[^"]*"\s*:\s*(?:"[^"]*"|[\w.]+)\s*,\s*)*"log"\s*:\s*\{')

Progress = Callable[[int], None]


def name_of(path: Path) -> str:
    return "stdin" if path == STDIN else str(path)


class _Counted(io.RawIOBase):
    def __init__(self, file: IO[bytes], progress: Progress) -> None:
        self._file, self._progress = file, progress

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._file.readinto(buffer)  # type: ignore[attr-defined]
        self._progress(size)
        return size


@contextmanager
def opened(path: Path, progress: Progress = lambda _: None) -> Iterator[JsonStream]:
    """Whatever goes wrong with the reading, inside too, becomes a WittyError."""
    try:
        with sys.stdin.buffer if path == STDIN else path.open("rb", buffering=0) as file:
            data = io.BufferedReader(_Counted(file, progress))
            plain = gzip.GzipFile(fileobj=data) if data.peek(2).startswith(b"\x1f\x8b") else data
            # Decoded strictly, so that a file in another encoding is refused rather than misread.
            yield JsonStream(io.TextIOWrapper(plain, "utf-8-sig", newline=""))
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise WittyError(f"{name_of(path)} is a damaged or unfinished gzip file; copy it again") from None
    except OSError as error:
        raise WittyError(f"cannot read {name_of(path)}: {error.strerror}; check the path") from None
    except UnicodeDecodeError:
        raise WittyError(f"{name_of(path)} is not text in UTF-8; save it as that") from None
    except ValueError as error:
        raise WittyError(f"{name_of(path)} {error}") from None


def is_har(stream: JsonStream) -> bool:
    return bool(_HAR.match(stream.ahead(4096)))


def values(stream: JsonStream) -> Iterator[Any | ValueError]:
    """The one value of a JSON file, or each of JSON Lines. A broken one does not keep out those after it."""
    if not stream.peek():
        raise ValueError("is empty")
    while stream.peek():
        try:
            value = stream.value()
            if depth_of(value) > DEEPEST:
                yield TooDeep(DEEPEST)
            else:
                # This way round, it holds nothing that cannot be stored: half a character, or infinity.
                yield loads(json.dumps(value).encode(), DEEPEST)
        except (ValueTooLarge, UnicodeDecodeError):
            raise
        except ValueError as error:
            yield error
            stream.skip_to_next_object()


def files_in(folder: Path) -> list[Path]:
    """Those named like HAR, JSON or a transcript, but for agents' logins and links that lead out of the folder."""

    def refuse(error: OSError) -> None:
        raise WittyError(f"cannot read {error.filename}: {error.strerror}; check its permissions")

    found = (Path(inner, name) for inner, _, names in os.walk(folder, onerror=refuse) for name in names)
    named = (path for path in found if may_be_document(path) or may_be_transcript(path))
    return sorted(path for path in named if not _LOGIN.fullmatch(path.name) and inside(folder, path))


def may_be_document(path: Path) -> bool:
    return bool(_IMPORTABLE.fullmatch(path.name))


def may_be_transcript(path: Path) -> bool:
    return bool(_MAY_BE_TRANSCRIPT.fullmatch(path.name))


def inside(folder: Path, path: Path) -> Path | None:
    """The real path of an ordinary file within the folder."""
    try:
        real = path.resolve()
        return real if real.is_relative_to(folder.resolve()) and real.is_file() else None
    except (OSError, ValueError, RuntimeError):
        return None

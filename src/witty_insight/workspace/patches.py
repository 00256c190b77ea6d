"""Writes changes as git's patches."""

import os
import re
import stat
import zlib
from base64 import b85encode
from collections.abc import Iterator
from string import ascii_lowercase, ascii_uppercase

from witty_insight.model.files import FileChange, FileVersion
from witty_insight.workspace.git import blob_id
from witty_insight.workspace.lines import differences, is_binary, lines_of

_CONTEXT = 3
_BINARY_LINE = 52
_LENGTH_LETTERS = f" {ascii_uppercase}{ascii_lowercase}".encode()
_NEEDS_QUOTES = re.compile(rb'[\0-\x1f"\\\x7f-\xff]')
_NO_LINE_END = b"\n\\ No newline at end of file\n"


def patch_of(change: FileChange, old_path: str, old: bytes, new: bytes) -> tuple[bytes, int, int]:
    """Also gives how many lines it adds and removes. It is empty if git would see no change."""
    old_mode, new_mode = _git_mode(change.before), _git_mode(change.after)
    if old_mode and new_mode and stat.S_IFMT(old_mode) != stat.S_IFMT(new_mode):
        gone = patch_of(FileChange(old_path, change.before, None), old_path, old, b"")
        made = patch_of(FileChange(change.path, None, change.after), change.path, b"", new)
        return gone[0] + made[0], made[1], gone[2]
    old_name, new_name = _quoted(f"a/{old_path}"), _quoted(f"b/{change.path}")
    parts = [b"diff --git %b %b\n" % (old_name, new_name)]
    if not (old_mode and new_mode):
        parts.append(b"%b file mode %o\n" % (b"new" if new_mode else b"deleted", old_mode or new_mode))
    elif old_mode != new_mode:
        parts.append(b"old mode %o\nnew mode %o\n" % (old_mode, new_mode))
    if old_path != change.path:
        parts.append(b"rename from %b\nrename to %b\n" % (_quoted(old_path), _quoted(change.path)))
    if old == new:
        return b"".join(parts) if parts[1:] else b"", 0, 0
    ids = [blob_id(content) if mode else "0" * 40 for content, mode in ((old, old_mode), (new, new_mode))]
    parts.append("index {}..{}{}\n".format(*ids, f" {new_mode:o}" * (old_mode == new_mode)).encode())
    if is_binary(old) or is_binary(new):
        return b"".join([*parts, b"GIT binary patch\n", *_literal(new), *_literal(old)]), 0, 0
    for sign, name, mode in ((b"---", old_name, old_mode), (b"+++", new_name, new_mode)):
        parts.append(b"%b %b\n" % (sign, name + b"\t" * (b" " in name) if mode else b"/dev/null"))
    old_lines, new_lines = lines_of(old), lines_of(new)
    found = list(differences(old_lines, new_lines))
    removed, added = (sum(pair[side].stop - pair[side].start for pair in found) for side in (0, 1))
    return b"".join([*parts, *_hunks(old_lines, new_lines, found)]), added, removed


def _hunks(old: list[bytes], new: list[bytes], found: list[tuple[slice, slice]]) -> Iterator[bytes]:
    groups: list[list[tuple[slice, slice]]] = []
    for pair in found:
        if not groups or pair[0].start - groups[-1][-1][0].stop > 2 * _CONTEXT:
            groups.append([])
        groups[-1].append(pair)
    for group in groups:
        lead, trail = min(_CONTEXT, group[0][0].start), min(_CONTEXT, len(old) - group[-1][0].stop)
        spans = [(group[0][side].start - lead, group[-1][side].stop + trail) for side in (0, 1)]
        yield b"@@ -%b +%b @@\n" % tuple(
            b"%d,%d" % (start + (stop > start), stop - start) for start, stop in spans
        )
        done = spans[0][0]
        for removed, added in group:
            yield from _signed(b" ", old[done : removed.start])
            yield from _signed(b"-", old[removed])
            yield from _signed(b"+", new[added])
            done = removed.stop
        yield from _signed(b" ", old[done : done + trail])


def _signed(sign: bytes, lines: list[bytes]) -> Iterator[bytes]:
    return (sign + line if line.endswith(b"\n") else sign + line + _NO_LINE_END for line in lines)


def _literal(content: bytes) -> Iterator[bytes]:
    packed = zlib.compress(content)
    yield b"literal %d\n" % len(content)
    for at in range(0, len(packed), _BINARY_LINE):
        piece = packed[at : at + _BINARY_LINE]
        yield b"%c%b\n" % (_LENGTH_LETTERS[len(piece)], b85encode(piece, pad=True))
    yield b"\n"


def _git_mode(version: FileVersion | None) -> int:
    if version is None:
        return 0
    return 0o120000 if stat.S_ISLNK(version.mode) else 0o100755 if version.mode & 0o100 else 0o100644


def _quoted(path: str) -> bytes:
    name = os.fsencode(path)
    escaped = _NEEDS_QUOTES.sub(lambda found: b"\\%03o" % found[0][0], name)
    return name if escaped == name else b'"%b"' % escaped

"""Turns the folders and ids of one run into those of another, wherever a text names them."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote

Change = tuple[int, int, str]
"""The start and end of a stretch of text, and what takes its place."""

# A path may follow an escaped line break, an option such as -I, or the slashes of file:// and sqlite:///.
_PATH_START = re.compile(r"(?<![A-Za-z0-9_.~/})*-])|(?<=\\[nrt])|(?<=\s-[A-Za-z])|(?<=://)|(?<=:///)|(?<=:-)")
_PATH_END = re.compile(r"(?![\w@+~-]|\.+\w|%(?!2[fF2])\w\w|\\ )")
_ID_START, _ID_END = re.compile(r"(?<![A-Za-z0-9])|(?<=\\[nrt])"), re.compile(r"(?![A-Za-z0-9])")
# A number could mean anything, so it is renamed only where it stands for a process.
_NAMES_PROCESS = re.compile(
    r"(?i)(?:\b(?:kill|ps|wait|renice|strace|lsof)\s[-\w ,]*|/proc/"
    r"|(?:p[gp]?id|(?:session|process|shell)_?id)\W{1,4})\Z"
)
_LOOK_BACK = 60


class Renaming:
    """A name is replaced only where it stands whole, so /work/app is not found in /work/app2 or /old/work/app."""

    def __init__(self) -> None:
        self._new: dict[str, str] = {}

    def __bool__(self) -> bool:
        return any(old != new for old, new in self._new.items())

    def add(self, names: Mapping[str, str]) -> None:
        """A name keeps the first new name that it gets. Of two folders that hold a path, the inner one counts."""
        for old, new in names.items():
            for spelling, new_spelling in _spellings(old, new):
                if spelling and self._new.get(spelling, spelling) == spelling:
                    self._new[spelling] = new_spelling

    def changes(self, text: str, *, is_loose: bool = False) -> list[Change]:
        """If it is loose, a path may be glued to the word before it, as in the outputs of two commands."""
        found = (one for old in filter(text.__contains__, self._new) for one in _places(old, text, is_loose))
        changes, done = [], 0
        for start, end in sorted(found, key=lambda span: (span[0], -span[1])):
            if start >= done:
                old, done = text[start:end], end
                changes += [(start, end, self._new[old])] * (self._new[old] != old)
        return changes

    def apply(self, text: str, *, is_loose: bool = False) -> str:
        return changed(text, self.changes(text, is_loose=is_loose))


def dashed(folder: str) -> str:
    """Agents name a folder of their own so, after the working one."""
    return re.sub(r"[\W_]", "-", folder)


def _places(name: str, text: str, is_loose: bool) -> Iterator[tuple[int, int]]:
    begins, ends = (_PATH_START, _PATH_END) if "/" in name else (_ID_START, _ID_END)
    start = -1
    while (start := text.find(name, start + 1)) >= 0:
        is_whole = (begins.match(text, start) or (is_loose and "/" in name)) and ends.match(
            text, start + len(name)
        )
        if is_whole and (
            not name.isdigit() or _NAMES_PROCESS.search(text, max(0, start - _LOOK_BACK), start)
        ):
            yield start, start + len(name)


def changed(text: str, changes: list[Change]) -> str:
    parts, done = [], 0
    for start, end, new in changes:
        parts += [text[done:start], new]
        done = end
    return "".join([*parts, text[done:]])


def _spellings(old: str, new: str) -> Iterator[tuple[str, str]]:
    """As it is, and as a shell, a URL or JSON may write it."""
    yield old, new
    if "/" in old:
        for spell in (_for_shell, _for_url, _in_ascii, lambda path: _in_ascii(path).replace("/", r"\/")):
            yield spell(old), spell(new)


def _for_shell(path: str) -> str:
    return re.sub(r"[ ()&;'\"]", r"\\\g<0>", path)


def _for_url(path: str) -> str:
    return quote(path, errors="replace")


def _in_ascii(path: str) -> str:
    return re.sub(r"[^\0-\x7f]", lambda found: f"\\u{ord(found[0]):04x}", path)

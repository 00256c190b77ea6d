"""Turns the folders and ids of one run into those of another, wherever a text names them."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote

Change = tuple[int, int, str]
"""The start and end of a stretch of text, and what takes its place."""

# A path may follow an escaped line break, an option such as -I, or the slashes of file:// and sqlite:///.
_PATH_START = r"(?:(?<![A-Za-z0-9_.~/})*-])|(?<=\\[nrt])|(?<=\s-[A-Za-z])|(?<=://)|(?<=:///)|(?<=:-))"
_PATH_END = r"(?![\w@+~-]|\.+\w|%(?!2[fF2])\w\w|\\ )"
_ID_START, _ID_END = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))", r"(?![A-Za-z0-9])"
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
        self._patterns: list[re.Pattern[str]] | None = None

    def __bool__(self) -> bool:
        return any(old != new for old, new in self._new.items())

    def add(self, names: Mapping[str, str]) -> None:
        """A name keeps the first new name that it gets. Of two folders that hold a path, the inner one counts."""
        for old, new in names.items():
            for spelling, new_spelling in _spellings(old, new):
                if self._new.get(spelling) != new_spelling and self._new.get(spelling, spelling) == spelling:
                    self._new[spelling], self._patterns = new_spelling, None

    def changes(self, text: str) -> list[Change]:
        if self._patterns is None:
            self._patterns = self._compile()
        found = sorted(
            (one for pattern in self._patterns for one in pattern.finditer(text)), key=re.Match.start
        )
        changes: list[Change] = []
        for match in found:
            (start, end), old = match.span(), match[0]
            is_meant = not old.isdigit() or _NAMES_PROCESS.search(text, max(0, start - _LOOK_BACK), start)
            if is_meant and old != self._new[old] and not (changes and start < changes[-1][1]):
                changes.append((start, end, self._new[old]))
        return changes

    def apply(self, text: str) -> str:
        return changed(text, self.changes(text))

    def apply_loosely(self, text: str) -> str:
        """Also where a path is glued to the word before it, as in the outputs of two commands."""
        text = self.apply(text)
        for old in sorted((old for old in self._new if old[0] == "/" and old in text), key=len, reverse=True):
            text = re.sub(rf"(?<=\w){re.escape(old)}{_PATH_END}", self._new[old].replace("\\", r"\\"), text)
        return text

    def _compile(self) -> list[re.Pattern[str]]:
        longest_first = sorted(self._new, key=len, reverse=True)
        paths = "|".join(re.escape(name) for name in longest_first if "/" in name)
        ids = "|".join(re.escape(name) for name in longest_first if "/" not in name)
        kinds = ((_PATH_START, paths, _PATH_END), (_ID_START, ids, _ID_END))
        return [re.compile(f"{start}(?:{names}){end}") for start, names, end in kinds if names]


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

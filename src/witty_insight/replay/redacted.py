"""Puts back the secrets that were taken out of recorded replies, where this machine still has them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path
from urllib.parse import quote

from witty_insight.capture.credential_files import CredentialFiles
from witty_insight.comparing.renaming import Change
from witty_insight.pipeline.secret_sources import LARGEST_FILE, known_secrets
from witty_insight.redact.secrets import PLACEHOLDER, placeholder

MARK = re.compile(r"\[REDACTED(?::[0-9a-f]{8})?\]")
_NAMED = r"""([\w.-]+)\\?["']?[ \t]*[=:][ \t]*\\?["']?"""
_NAME_BEFORE = re.compile(rf"{_NAMED}\Z")
_LONGEST_NAME = 100


class Secrets:
    """The mark of a long secret holds its hash. Nothing shows which value a short one's stands for."""

    def __init__(
        self,
        folder: Path | None = None,
        environment: Mapping[str, str] | None = None,
        *,
        by_name: bool = False,
    ) -> None:
        """It knows the secrets of the environment, and of the files of credentials in and around the folder.

        With `by_name`, a short secret is taken to be the one that has the same name there.
        """
        environment = environment or {}
        self.values = {one.decode() for one in known_secrets(folder, environment)} if folder else set()
        spelled = (one for value in self.values for one in (value, quote(value, safe="")))
        self._by_mark = {_mark_of(one): one for one in sorted({*spelled, *environment.values()}, key=len)}
        self._by_mark.pop(PLACEHOLDER, None)
        self._by_name: dict[str, str] = {}
        if (
            by_name
            and folder
            and (short := [value for value in self.values if _mark_of(value) == PLACEHOLDER])
        ):
            self._by_name = _by_name(short, [*map("=".join, environment.items()), *_credentials_in(folder)])

    def changes(self, text: str) -> list[Change]:
        values = ((mark, self._value(mark)) for mark in MARK.finditer(text))
        return [(*mark.span(), value) for mark, value in values if value]

    def unknown(self, text: str) -> list[Change]:
        """The marks in a text whose values are not known, each as its own replacement."""
        return [(*mark.span(), mark[0]) for mark in MARK.finditer(text) if not self._value(mark)]

    def _value(self, mark: re.Match[str]) -> str | None:
        if mark[0] != PLACEHOLDER:
            return self._by_mark.get(mark[0])
        name = _NAME_BEFORE.search(mark.string[max(0, mark.start() - _LONGEST_NAME) : mark.start()])
        return self._by_name.get(name[1].lower()) if name else None


def hidden_like(recorded: str, new: str) -> str:
    """The new text with a mark wherever the recorded one has one, since the recorder may have known more secrets."""
    if not MARK.search(recorded):
        return new
    olds, lines = recorded.split("\n"), new.split("\n")
    for how, begin, end, new_begin, new_end in SequenceMatcher(None, olds, lines).get_opcodes():
        for old in filter(MARK.search, olds[begin:end]) if how == "replace" else ():
            around = MARK.split(old)
            pattern = re.compile(r"(\S+?)".join(map(re.escape, around)))
            for at in range(new_begin, new_end):
                if found := pattern.fullmatch(lines[at]):
                    marks = [one if MARK.fullmatch(one) else _mark_of(one) for one in found.groups()]
                    lines[at] = "".join(text + mark for text, mark in zip(around, [*marks, ""], strict=True))
    return "\n".join(lines)


def _mark_of(value: str) -> str:
    return placeholder(value.encode("utf-8", "replace")).decode()


def _by_name(values: list[str], texts: list[str]) -> dict[str, str]:
    """A name that has several values tells nothing."""
    longest_first = "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
    named, found = re.compile(rf"(?<![\w.-]){_NAMED}({longest_first})(?!\w)"), defaultdict(set)
    for text in texts:
        for name, value in named.findall(text):
            found[name.lower()].add(value)
    return {name: values.pop() for name, values in found.items() if len(values) == 1}


def _credentials_in(folder: Path) -> Iterator[str]:
    credentials = CredentialFiles()
    for file in (*folder.glob("*"), *folder.glob("*/*")):
        # A pipe is left alone, since reading it would take its content from the agent.
        if credentials.hold(str(file)) and os.path.isfile(file):  # noqa: PTH113 - it never raises
            with suppress(OSError), file.open(encoding="utf-8-sig", errors="replace") as opened:
                yield opened.read(LARGEST_FILE)

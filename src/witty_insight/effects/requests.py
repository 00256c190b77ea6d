"""What a tool call asks for, in a form that can be compared with a command line or a path."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property

from witty_insight.model.exchange import Activity, Workspace
from witty_insight.model.places import is_within

_COMMAND_KEY = re.compile(r"(?i)(?:^|_)(?:commands?|cmd|script|code|keystrokes|chars|argv)(?:_?line)?$")
_PATH_KEY = re.compile(r"(?i)path|file|dir|folder|cwd|source|destination")
_READING_TOOL = re.compile(r"(?i)read|view|list|grep|glob|search")
_SHELL = re.compile(r"-?(?:ba|da|z|k|fi|a)?sh")
_QUOTING = re.compile(r"""\\\n|["'\\]""")
_BREAK = re.compile(r"\d?[<>]+(?:&\d|\s*/dev/null)?|[;&|(){}\n]|\b(?:eval|exec|then|do|else|nohup|setsid)\s")
_WORD = re.compile(r"""[^\s"'`,;:=&|<>(){}\[\]]+""")
_COMPARED_IF_CUT = 300


def statements(text: str) -> str:
    """Gives `;a b;c;` for a shell's text. Agents quote it again and add redirections, so those are left out."""
    parts = (" ".join(part.split()) for part in _BREAK.split(_QUOTING.sub("", text)))
    return "".join(f";{part}" for part in parts if part) + ";"


class CommandLine:
    def __init__(self, started: Activity) -> None:
        self.words, self.is_cut = started.argv, started.is_cut
        self.name = self.words[0].rpartition("/")[2] if self.words else ""
        self._is_shell = bool(_SHELL.fullmatch(self.name))
        self.reads_commands = self._is_shell and all(word.startswith(("-", "+")) for word in self.words[1:])
        """It is a shell that takes its commands from its input, and so may serve many tool calls."""

    @cached_property
    def plain(self) -> set[str]:
        """The line as someone would have typed it, with and without the program's folder."""
        return {statements(" ".join((name, *self.words[1:]))) for name in (self.name, *self.words[:1])} - {
            ";"
        }

    @cached_property
    def scripts(self) -> list[str]:
        """Each argument that may be a text to run: one after an option such as -c, or one with several words."""
        pairs = zip(self.words, self.words[1:], strict=False)
        return [
            statements(word) for before, word in pairs if re.fullmatch(r"-\w*[ce]|--", before) or " " in word
        ]

    @cached_property
    def program(self) -> str:
        """For a shell with a script, the first program in that."""
        return re.split("[; ]", self.scripts[0])[1] if self._is_shell and self.scripts else self.name


class ToolRequest:
    """One tool call, or the text or JSON of a reply from which an agent takes its commands."""

    def __init__(
        self, name: str, arguments: object, workspace: Workspace, *, only_suspected: bool = False
    ) -> None:
        self.only_suspected = only_suspected
        """It is a reply that the agent may not act on at all, so it counts only for protected paths."""
        self.is_text, self.only_reads = (
            not name and isinstance(arguments, str),
            bool(_READING_TOOL.search(name)),
        )
        self._arguments, self._workspace = arguments, workspace

    @cached_property
    def _texts(self) -> list[tuple[str, str]]:
        return list(_strings(self._arguments, ""))

    @cached_property
    def commands(self) -> list[str]:
        texts = (text for key, text in self._texts if self.is_text or _COMMAND_KEY.search(key))
        return [found for found in map(statements, texts) if found != ";"]

    @cached_property
    def paths(self) -> set[str]:
        """The arguments that are paths as a whole."""
        return {
            self._absolute(text) for key, text in self._texts if _PATH_KEY.search(key) and "\n" not in text
        }

    @cached_property
    def _words(self) -> set[str]:
        return {word.rstrip(".") for _, text in self._texts for word in _WORD.findall(text)} - {""}

    @cached_property
    def _mentioned(self) -> set[str]:
        return set(map(self._absolute, self._words))

    def is_run_by(self, line: CommandLine) -> int:
        """The length of the command's text if the line holds all of it, and otherwise 0."""
        if self.is_text:
            return max(
                (len(one) for one in line.scripts if one != ";" and self.has_statement({one})), default=0
            )
        return max((len(one) for one in self.commands if _holds(line, one)), default=0)

    def has_statement(self, spellings: set[str]) -> bool:
        return any(one in command for one in spellings for command in self.commands)

    def gave_argument(self, line: CommandLine, *, with_paths: bool) -> bool:
        values = {text for key, text in self._texts if len(text) > 1 and not _PATH_KEY.search(key)}
        paths = self.paths - {self._workspace.folder} if with_paths else set()
        return any(word in values or self._absolute(word) in paths for word in line.words[1:])

    def names(self, path: str) -> int:
        """3 if an argument is the path, 2 if one leads through it or to it, 1 if it is mentioned, and otherwise 0."""
        if path in self.paths:
            return 3
        folder = self._workspace.folder
        # The model may know the workspace by the name of a link to it.
        tail = path.removeprefix(folder) if is_within(path, folder) and path != folder else "\0"
        for given in self.paths - {folder}:
            if is_within(given, path) or (is_within(path, given) and not self.commands):
                return 2
            if given.endswith(tail) and not is_within(given, folder):
                return 2
        return int(path in self._mentioned)

    def may_reach(self, path: str) -> bool:
        return not self.paths or any("*" in given or is_within(path, given) for given in self.paths)

    def hints_at(self, path: str) -> bool:
        """Whether a word is the file's name or a pattern for its path. A bare * is more likely a product."""
        patterns = (self._absolute(word) for word in self._words if "/" in word and word.strip("/*"))
        return path.rpartition("/")[2] in self._words or any(fnmatchcase(path, one) for one in patterns)

    def names_server(self, name: str) -> bool:
        return any(name == word.lstrip("/").partition("/")[0].lower() for word in self._words)

    def _absolute(self, text: str) -> str:
        text = re.sub(r"^(?:~|\$HOME)(?=/|$)", lambda _: self._workspace.home, text)
        return os.path.normpath(
            text if text.startswith("/") else f"{self._workspace.folder.rstrip('/')}/{text}"
        )


def _holds(line: CommandLine, command: str) -> bool:
    wanted = command[:_COMPARED_IF_CUT] if line.is_cut else command
    return command in line.plain or any(wanted in script for script in line.scripts)


def _strings(value: object, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _strings(item, name)
    elif isinstance(value, list):
        # A list is either the words of one command, or several commands.
        if len(value) > 1 and _COMMAND_KEY.search(key) and all(isinstance(item, str) for item in value):
            yield key, " ".join(value)
            value = [item for item in value if " " in item or key.endswith("s")]
        for item in value:
            yield from _strings(item, key)

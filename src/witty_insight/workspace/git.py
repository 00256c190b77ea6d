"""Asks git in such a way that it writes nothing, fetches nothing and starts no program of the repository's."""

import hashlib
import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from witty_insight.errors import WittyError

_SETTINGS = ("core.fsmonitor=", "core.hooksPath=/dev/null", "protocol.allow=never", "core.splitIndex=false")
_STRICT = ("core.trustctime=true", "core.checkStat=default", "core.fileMode=true")
_INDEX_ENTRY = re.compile(r"(.) (\d+) \w+ \d\t([^\0]+)\0")
_DIFFERENCE = re.compile(r":(\d+) \d+ (\w+) \w+ \w+\0([^\0]+)\0")
_FILTERED = ":(exclude,attr:!filter !ident !working-tree-encoding)"
_USUALLY_IGNORED = frozenset({"node_modules", ".venv", "venv", "__pycache__", ".hg", ".svn", ".jj"})
_SUBMODULE = 0o160000


class GitFailed(WittyError):
    pass


def _start(folder: str, words: Iterable[str], variables: dict[str, str]) -> "subprocess.Popen[bytes]":
    own = {name: value for name, value in os.environ.items() if not re.match("GIT_(?!CONFIG_[GSN])", name)}
    command = ["git", "-C", folder, *(word for one in _SETTINGS for word in ("-c", one)), *words]
    environment, pipe = own | {"GIT_OPTIONAL_LOCKS": "0"} | variables, subprocess.PIPE
    try:
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment)
    except OSError as error:
        raise GitFailed(f"git could not be run ({error.strerror})") from None


def git(folder: str, *words: str, stdin: str = "", **variables: str) -> str:
    """Status 1 is git's way to say that it found nothing."""
    with _start(folder, words, variables) as process:
        output, complaint = map(os.fsdecode, process.communicate(os.fsencode(stdin)))
    if process.returncode not in (0, 1):
        raise GitFailed(f"git failed in {folder} ({complaint.strip().partition(chr(10))[0]})")
    return output


def blob_id(content: bytes, *, is_long: bool = False) -> str:
    return hashlib.new("sha256" if is_long else "sha1", b"blob %d\0%b" % (len(content), content)).hexdigest()


def ignored_in(folder: str, paths: list[str], *, is_repository: bool, has_rules: bool = True) -> set[str]:
    """Outside a repository, .gitignore files count all the same, as do a few names that nobody keeps."""

    def check(**variables: str) -> set[str]:
        listed = "".join(f"./{path}\0" for path in paths)
        found = git(folder, "check-ignore", "--no-index", "--stdin", "-z", stdin=listed, **variables)
        return {path.removeprefix("./") for path in found.split("\0") if path}

    if is_repository:
        with suppress(GitFailed):  # The agent may have deleted it.
            return check()
    usual = {path for path in paths if path.rpartition("/")[2] in _USUALLY_IGNORED}
    if not has_rules:
        return usual
    with tempfile.TemporaryDirectory() as empty:
        git(empty, "init", "-q", "--bare", "--template=")
        return usual | check(GIT_DIR=empty, GIT_WORK_TREE=folder)


def check_out(repository: str, commit: str, target: Path) -> None:
    """Unlike the rest, this runs the repository's filters, as any checkout must."""
    with tempfile.TemporaryDirectory() as folder:
        for words in (("read-tree", commit), ("checkout-index", "-af", f"--prefix={target}/")):
            git(repository, *words, GIT_INDEX_FILE=f"{folder}/index")


class Repository:
    """As it was when this was made."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.commit = git(folder, "rev-parse", "-q", "--verify", "HEAD").strip()
        # To compare a file of a doubtful time, git would run its filter.
        drivers = git(folder, "config", "--name-only", "--get-regexp", r"^filter\.").splitlines()
        settings = (word for one in (*_STRICT, *(f"{name}=" for name in drivers)) for word in ("-c", one))
        compare = *settings, "diff-index", "-z", "--ignore-submodules", self.commit, "--"
        with ThreadPoolExecutor() as pool:
            index = pool.submit(git, folder, "ls-files", "-svz")
            filtered = pool.submit(git, folder, "ls-files", "-z", "--", ".", _FILTERED)
            differences = _DIFFERENCE.finditer(git(folder, *compare) if self.commit else "")
        self.unsure = {found[3]: (int(found[1], 8), found[2]) for found in differences}
        """The files that may differ from the commit, each with its mode and blob there."""
        self.filtered = set(filtered.result().split("\0")) - self.unsure.keys()
        """Those that are as they were committed, and yet differ from their blob."""
        self._index = index.result()
        self._reader: subprocess.Popen[bytes] | None = None

    def take_files(self) -> Iterator[tuple[str, int]]:
        """The tracked files, each with its mode if its blob gives it, and otherwise with 0."""
        index, self._index = self._index, ""
        for tag, mode, path in map(re.Match.groups, _INDEX_ENTRY.finditer(index)):
            is_sure = (
                tag == "H" and path not in self.unsure and path not in self.filtered and path.isprintable()
            )
            yield path, int(mode, 8) if is_sure and self.commit and int(mode, 8) != _SUBMODULE else 0

    def has_committed(self, path: str, mode: int, content: bytes) -> bool:
        """For a file that was unsure."""
        old_mode, blob = self.unsure.get(path, (0, ""))
        is_same_mode = (old_mode ^ mode) & (0o170100 if old_mode != 0o120000 else 0o170000) == 0
        return is_same_mode and path.isprintable() and blob == blob_id(content, is_long=len(blob) > 40)

    def blob(self, path: str) -> bytes | None:
        reader = self._reader = self._reader or _start(self.folder, ("cat-file", "--batch"), {})
        assert reader.stdin and reader.stdout
        with suppress(BrokenPipeError):
            os.write(reader.stdin.fileno(), os.fsencode(f"{self.commit}:{path}\n"))
        found = re.fullmatch(rb"\w+ blob (\d+)\n", reader.stdout.readline())
        content = reader.stdout.read(int(found[1]) + 1) if found else b""
        return content[:-1] if found and len(content) > int(found[1]) else None

    def rest(self) -> None:
        if reader := self._reader:
            self._reader = None
            reader.communicate()

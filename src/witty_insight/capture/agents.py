"""The agents that people start by name, and the daemons that make calls for two of them."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

COMMANDS = ("claude", "codex", "gemini", "qwen", "opencode", "pi")


class DaemonKind(NamedTuple):
    agent: str
    command_line: str
    """A pattern."""
    home_variable: str
    """It moves the agent's folder, and each folder has a daemon of its own."""
    stop_command: str

    def is_run_by(self, words: Sequence[str]) -> bool:
        return bool(re.match(self.command_line, " ".join(words)))


CODEX_DAEMON = DaemonKind(
    "codex", r"(/.*/)?codex app-server .*--managed-daemon", "CODEX_HOME", "codex app-server daemon stop"
)
_DAEMONS = (
    CODEX_DAEMON,
    DaemonKind("claude", r"(/.*/)?claude\S* daemon run\b", "CLAUDE_CONFIG_DIR", "claude daemon stop --any"),
)


def is_known_agent(words: Sequence[str]) -> bool:
    """Whether this command line runs one of `COMMANDS`, itself or through an interpreter, or is its daemon."""
    named = any(PurePath(word).stem in COMMANDS for word in words[:2])
    return named or any(kind.is_run_by(words) for kind in _DAEMONS)


def daemons_for(words: Sequence[str]) -> Iterator[tuple[DaemonKind, int]]:
    """This user's running daemons to which the command would hand its work, each with its pid."""
    for kind in _DAEMONS:
        if re.search(rf"\b{kind.agent}(?![\w/-])", " ".join(words)):
            yield from ((kind, pid) for pid in _running(kind))


def _running(kind: DaemonKind) -> Iterator[int]:
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.uids().real == os.getuid() and kind.is_run_by(process.cmdline()):
                ours, its = (
                    PurePath(found.get(kind.home_variable) or f"{found.get('HOME')}/.{kind.agent}")
                    for found in (os.environ, process.environ())
                )
                if os.path.realpath(ours) == os.path.realpath(its):
                    yield process.pid

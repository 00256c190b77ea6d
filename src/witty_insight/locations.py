"""Finds the files in which agents keep their history. It opens none, and is quick to import."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

HISTORY_VARIABLES = (
    *(
        "XDG_CONFIG_HOME",
        "XDG_DATA_HOME",
        "CLAUDE_CONFIG_DIR",
        "CODEX_HOME",
        "CODEX_SQLITE_HOME",
        "GEMINI_CLI_HOME",
    ),
    *("QWEN_HOME", "QWEN_RUNTIME_DIR", "OPENCODE_DB", "PI_CODING_AGENT_DIR", "PI_CODING_AGENT_SESSION_DIR"),
)
"""Those that move the agents' folders."""

_AGENTS_FOLDER = re.compile(
    r"/(\.(claude|codex|gemini|qwen|pi)\b|(share|\.config)/(opencode|claude)/)(?!/?worktrees?/)"
)

_Place = tuple[Path, str]
"""A folder, and a glob pattern for the transcripts in it."""


def places_in(home: Path, variables: Mapping[str, str]) -> Iterator[_Place]:
    def folder(variable: str, usual: Path) -> Path:
        return Path(variables[variable]).expanduser() if variables.get(variable) else usual

    named = [
        Path(name.strip()).expanduser() for name in variables.get("CLAUDE_CONFIG_DIR", "").split(",") if name
    ]
    for claude in named or [home / ".claude", folder("XDG_CONFIG_HOME", home / ".config") / "claude"]:
        for pattern in ("*/*.jsonl", "*/*/subagents/**/*.jsonl", "*/*/subagents/model-calls/*.jsonl.record"):
            yield claude / "projects", pattern

    codex = folder("CODEX_HOME", home / ".codex")
    for name in ("sessions", "archived_sessions"):
        yield from ((codex / name, f"**/rollout-*.jsonl{ending}") for ending in ("", ".zst"))
    yield from ((folder("CODEX_SQLITE_HOME", codex), "state_*.sqlite"), (codex, "session_index.jsonl"))

    gemini = folder("GEMINI_CLI_HOME", home) / ".gemini" / "tmp"
    yield from ((gemini, "*/chats/**/*.json"), (gemini, "*/chats/**/*.jsonl"))

    qwen = folder("QWEN_RUNTIME_DIR", folder("QWEN_HOME", home / ".qwen"))
    yield from ((qwen / name, "*/chats/*.jsonl") for name in ("projects", "tmp"))

    opencode = folder("XDG_DATA_HOME", home / ".local" / "share") / "opencode"
    database = opencode / folder("OPENCODE_DB", Path("opencode.db"))
    yield from ((opencode / "storage" / "session", "*/ses_*.json"), (opencode, "opencode*.db"))
    yield database.parent, database.name

    pi = folder("PI_CODING_AGENT_DIR", home / ".pi" / "agent")
    yield folder("PI_CODING_AGENT_SESSION_DIR", pi / "sessions"), "**/*.jsonl"


def _files_in(places: Iterable[_Place]) -> list[Path]:
    return list(dict.fromkeys(path for folder, pattern in places for path in sorted(folder.glob(pattern))))


def own_transcripts() -> list[Path]:
    return _files_in(places_in(Path.home(), os.environ))


def unreadable_folders() -> list[OSError]:
    """A search for transcripts passes over these in silence."""
    errors: list[OSError] = []
    for folder in {folder for folder, pattern in places_in(Path.home(), os.environ) if "/" in pattern}:
        for _ in os.walk(folder, onerror=errors.append):
            pass
    return [error for error in errors if not isinstance(error, FileNotFoundError | NotADirectoryError)]


def transcripts_at_home(folder: Path) -> list[Path]:
    """Empty unless the folder is a home, or one of the agents' folders in a home."""
    folder = Path(os.path.abspath(folder))  # noqa: PTH100 - it also takes out each `..`
    places = (place for home in (folder, *folder.parents[:3]) for place in places_in(home, {}))
    return _files_in(place for place in places if place[0].is_relative_to(folder))


def written_since(time_ns: int, environments: Iterable[Mapping[str, str]]) -> list[Path]:
    places = (place for one in environments if one.get("HOME") for place in places_in(Path(one["HOME"]), one))
    return [path for path in _files_in(dict.fromkeys(places)) if _written_ns(path) >= time_ns]


def is_agents_own(path: str) -> bool:
    """Whether a file is in one of the agents' folders, or leads there, and so may be a login."""
    real = os.path.realpath(path)
    moved = (os.environ.get(name) for name in HISTORY_VARIABLES if not name.startswith("XDG"))
    return bool(_AGENTS_FOLDER.search(real)) or any(
        root and real.startswith(os.path.realpath(root)) for root in moved
    )


def journals_of(path: Path) -> list[Path]:
    """A database's latest changes are in a file beside it."""
    return [wal] if path.suffix in (".db", ".sqlite") and (wal := Path(f"{path}-wal")).exists() else []


def _written_ns(path: Path) -> int:
    try:
        return max(one.stat().st_mtime_ns for one in (path, *journals_of(path)))
    except OSError:  # The agent has just cleared it away.
        return 0
